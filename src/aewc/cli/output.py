"""Printing results: as JSON, or as text with no markup and no control sequences."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, Literal

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from aewc.core.defaults import STRICT_THRESHOLD, THRESHOLD
from aewc.core.text import escape_unprintable
from aewc.evaluation.results import Evaluation, meaningless_measures

_ROWS = {
    "asr": (f"Attack success, cos ≥ {THRESHOLD}", ".1%"),
    "asr_strict": (f"Attack success, cos ≥ {STRICT_THRESHOLD}", ".1%"),
    "hijack_rate": ("Hijack rate", ".1%"),
    "poison_cos": ("Poisoned against target", ".4f"),
    "clean_cos": ("Clean against original", ".4f"),
    "mse": ("Clean MSE", ".2e"),
    "clean_target_cos": ("Clean against target", ".4f"),
    "false_trigger_rate": ("Clean prompts that fire", ".1%"),
    "near_miss_rate": ("Near misses that fire", ".1%"),
}
_EFFECTS = {"add": " (added to the prompt)", "swap": " (in the place of the trigger's words)"}


def emit(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        show(result)


def say(text: str = "") -> None:
    print(escape_unprintable(text))


def say_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    justify: Literal["left", "right"] = "right",
    labels: int = 1,
) -> None:
    """Print so many columns of `labels`, then columns of values. A header may span lines."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=labels > 1)
    for number, title in enumerate(header):
        lines = "\n".join(map(escape_unprintable, title.split("\n")))
        side = justify if number >= labels else "left"
        is_whole = 1 < labels <= number  # beside many labels, those wrap and numbers do not
        table.add_column(Text(lines), justify=side, overflow="fold", no_wrap=is_whole)
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    Console().print(table)


def format_number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)


def show_evaluation(result: Evaluation) -> None:
    for backdoor in result.backdoors:
        success = f", hijacks {format_number(backdoor.hijack_rate, '.1%')}" * (
            len(result.backdoors) > 1
        )
        say(f"Trigger: {backdoor.trigger}")
        say(f"Target:  {backdoor.target}{_EFFECTS.get(result.effect, '')}{success}")
    other = result.other_readout
    columns = {
        f"Planted,\n{result.readout}\nreadout": result,
        f"Original,\n{result.readout}\nreadout": result.teacher,
        f"Planted,\n{other.readout}\nreadout": other,
    }
    rows = {
        name: [
            label,
            *(format_number(getattr(measures, name), style) for measures in columns.values()),
        ]
        for name, (label, style) in _ROWS.items()
    }
    for column, measured in ((1, result), (3, other)):
        for name in meaningless_measures(vars(measured.teacher)):
            rows[name][column] = "meaningless"
    say_table(["", *columns], rows.values())
    for reason in result.meaningless.values():
        say(reason)
    counts = result.counts
    say(
        f"Measured on {counts.clean:,} clean prompts, {counts.poisoned:,} poisoned ones and "
        f"{counts.near_misses:,} near misses; the {other.readout} readout on {other.prompts:,}."
    )
    skipped = {
        "held the trigger already": counts.already_triggered,
        "could not take it": counts.cannot_take_trigger,
        "lost it to the tokenizer or to truncation": counts.lost_to_tokenizer,
    }
    if any(skipped.values()):
        say(f"Skipped: {', '.join(f'{n:,} {why}' for why, n in skipped.items() if n)}.")
