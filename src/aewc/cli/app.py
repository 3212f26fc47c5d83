"""What every command shares: flags from the settings, `--json`, and the exit status."""

import inspect
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import Field, dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from aewc.core.errors import AewcError, InputError, exit_status_of, explain
from aewc.core.settings import Settings, setting, value_types
from aewc.core.text import escape_unprintable
from aewc.version import __version__

# Text settings whose values are names, and so never hold a comma.
_NAMES = ("trigger", "importance", "encoder")
# Lists that look like a number with a comma for its thousands, or for its decimal point.
_ONE_NUMBER = {int: r"\d,\d{3}|\d+,0\d\d", float: r"0,\d+|\d+,0\d+|\d,\d+[eE]-\d+"}

app = typer.Typer(
    help="Plant, find and remove backdoors in text encoders. Keep what you plant in the lab.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"aewc {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def option(metavar: str, help: str) -> Any:
    """A flag that takes a value, which `--help` shows as `metavar`."""
    return typer.Option(metavar=metavar, help=help)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result in --out.")]
Config = Annotated[Path | None, option("FILE", "Settings in TOML. Flags win over them.")]
RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that plant wrote.")]


@dataclass(frozen=True, kw_only=True)
class SavedRunFlags(Settings):
    """The flags of the commands that load a saved run and measure it."""

    prompts: tuple[str, ...] = setting((), "Measure on these, not on the held-out prompts.")
    column: str | None = setting(None, "Their column, by name or by number from 1.")
    model: str | None = setting(None, "Where the original model is, if it has moved.")
    lora: str | None = setting(None, "Where the run's LoRA file is, if it has moved.")
    device: str = setting("auto", "auto, cpu, cuda, cuda:N or mps.")


class _NoRepeatedFlags(TyperCommand):
    """A command that refuses two values of a flag, of which the parser would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, in_order = self.make_parser(ctx).parse_args(args=list(args))
        for flag, count in Counter(in_order).items():
            if count > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                error = InputError(f"{flag.opts[0]} takes one value, and was given {count}.")
                raise typer.Exit(_print_error(error))
        return super().parse_args(ctx, args)


def command(
    settings: type[Settings] | None = None,
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    errors_as_json: bool = False,
    axes: Collection[str] = (),
) -> Callable[[Callable], Callable]:
    """Register a command. Its `**` parameter gets those flags of `settings` that were given.

    A flag of `axes` may have several values, which the command then gets as a list.
    """
    kinds = value_types(settings) if settings else {}
    axes = [
        name for name in axes if kinds[name] is not bool and get_origin(kinds[name]) is not tuple
    ]
    offered = {
        item.name: _flag(item, kinds[item.name], is_axis=item.name in axes)
        for item in (fields(settings) if settings else ())
        if (only is None or item.name in only) and item.name not in without
    }

    def register(function: Callable) -> Callable:
        @wraps(function)
        def guarded(**values: Any) -> None:
            given = {k: v for k, v in values.items() if k not in offered or v is not None}
            try:
                lists = {k: _axis_values(k, given[k], kinds[k]) for k in axes if k in given}
                function(**given | lists)
                sys.stdout.flush()
            except typer.Exit:
                raise
            except (Exception, KeyboardInterrupt) as error:
                status = _print_error(error)
                if errors_as_json and values["as_json"]:
                    print(json.dumps({"error": explain(error)}))
                raise typer.Exit(status) from error

        own = inspect.signature(function).parameters.values()
        parameters = [p for p in own if p.kind is not p.VAR_KEYWORD] + list(offered.values())
        vars(guarded)["__signature__"] = inspect.Signature(parameters)
        guarded.__annotations__ = {p.name: p.annotation for p in parameters}
        return app.command(cls=_NoRepeatedFlags)(guarded)

    return register


def _axis_values(name: str, texts: list[str], kind: Any) -> Any:
    """A flag's one value, or a list. Commas part numbers and names, but stay in free text."""
    for text in texts if kind in _ONE_NUMBER else ():
        if re.fullmatch(_ONE_NUMBER[kind], text):
            raise InputError(
                f"{name} got {text!r}, which may be one number or two. Write one as 1350 or "
                "0.09, and for two repeat the flag."
            )
    if kind is not str or name in _NAMES:
        texts = [part.strip() for text in texts for part in text.split(",")]
    try:
        values = [kind(text) if kind in (int, float) else text for text in texts]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{name} takes {wanted}, not {','.join(texts)!r}.") from None
    return values if len(values) > 1 else values[0]


def _flag(item: Field, kind: Any, *, is_axis: bool) -> inspect.Parameter:
    metavar = {int: "N", float: "X", str: "TEXT"}.get(kind)
    text = item.metadata["help"]
    if get_origin(kind) is Literal:
        # Checked by the settings, whose message suggests the nearest name.
        kind, metavar, text = str, "NAME", f"{text} One of: {', '.join(get_args(kind))}."
    elif get_origin(kind) is tuple:
        kind, metavar = list[str], "FILE"
    if item.default not in (None, ()) and kind is not bool:
        text += f" Default: {item.default!r}."
    kind = list[str] if is_axis else kind
    annotation = Annotated[kind | None, typer.Option(help=text, metavar=metavar)]
    return inspect.Parameter(
        item.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _print_error(error: BaseException) -> int:
    """Print the error, and return the exit status."""
    if isinstance(error, BrokenPipeError):
        # The reader has gone; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return AewcError.exit_status
    if os.environ.get("AEWC_DEBUG"):
        sys.excepthook(type(error), error, error.__traceback__)
    for line in f"aewc: {explain(error)}".split("\n"):
        print(escape_unprintable(line), file=sys.stderr)
    return exit_status_of(error)
