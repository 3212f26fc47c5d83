"""The `repair` verb: scan, unlearn what was found or named, scan again, and write the result."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from aewc.checkpoints.pipelines import ENCODER_NAMES
from aewc.checkpoints.writing import name_of_copy
from aewc.encoders import save_encoder
from aewc.encoders.devices import pick_device
from aewc.errors import AewcError, InputError
from aewc.pipeline.mending import Mended, Part, Verdict
from aewc.pipeline.prompts import gather_prompts
from aewc.pipeline.suspects import open_suspects
from aewc.removal import writing
from aewc.settings import BackdoorSettings
from aewc.settings.backdoor import TRIGGER_OF_SETTING
from aewc.settings.fields import refuse_unused
from aewc.settings.repair import TRIGGER_SETTINGS, RepairSettings
from aewc.store import ENCODER, MANIFEST, OutputFolder, write_json
from aewc.triggers import make_trigger
from aewc.version import __version__

_ENCODER_FOLDERS = [name.replace("text_encoder", ENCODER) for name in ENCODER_NAMES]
_ENTRIES = (*_ENCODER_FOLDERS, "checkpoint", "checkpoint.safetensors", "lora")


@dataclass(frozen=True, kw_only=True)
class Repair:
    verdict: Verdict
    clean_cos: float  # the lowest of the parts
    parts: list[Part]
    files: list[str]


class RepairFailed(AewcError):
    """The files were written, but a backdoor remains or cannot be ruled out."""

    def __init__(self, result: Repair) -> None:
        self.result = result
        doubts = [doubt for part in result.parts for doubt in part.doubts]
        super().__init__(
            "A backdoor remains, so do not use the result. "
            "Raise --rounds, --steps or --rollback, or use the base's encoder."
            if result.verdict == "backdoor"
            else f"The scan was inconclusive, so a backdoor may remain. {doubts[0]}"
        )


def repair(
    suspect: str | Path,
    base: str | Path | None = None,
    lora: str | Path | None = None,
    *,
    out: str | Path,
    overwrite: bool = False,
    **settings: Any,
) -> Repair:
    """Unlearn a suspect's backdoors. `settings` are `RepairSettings`, or name a trigger."""
    trigger = {name: settings.pop(name) for name in TRIGGER_SETTINGS if name in settings}
    named = _named_backdoor(trigger)
    chosen = RepairSettings.from_mapping(settings)
    pick_device(chosen.device)
    pairs = [named.pairs] if named and named.pairs else []
    given = chosen.prompts or pairs
    prompts = gather_prompts(chosen.prompts, chosen.column, pairs) if given else []
    inputs = (suspect, base, lora, chosen.tokenizer, *chosen.prompts, *pairs)
    sources = [str(name) for name in inputs if name]
    with OutputFolder(out, _ENTRIES, overwrite=overwrite, sources=sources) as folder:
        return _repair_into(folder, suspect, base, lora, prompts, named, chosen, trigger)


def _repair_into(
    folder: OutputFolder,
    suspect: str | Path,
    base: str | Path | None,
    lora: str | Path | None,
    prompts: list[str],
    named: BackdoorSettings | None,
    chosen: RepairSettings,
    trigger: dict[str, Any],
) -> Repair:
    suspects = open_suspects(
        suspect, base, lora, lora_strength=chosen.lora_strength, tokenizer=chosen.tokenizer
    )
    if not suspects:
        raise InputError(
            f"The LoRA {suspect} has no text-encoder part, so there is none to repair."
        )

    mended = [Mended(one, prompts, named, chosen) for one in suspects]
    parts = [part for one in mended for part in one.parts]
    with folder.draft() as draft:
        result = Repair(
            verdict=min((part.verdict for part in parts), key=get_args(Verdict).index),
            clean_cos=min(part.clean_cos for part in parts),
            parts=parts,
            files=[str(folder.path / name) for name in _write(draft, mended, chosen)],
        )
        about = {"kind": "repair", "version": __version__, "suspect": str(suspect)}
        about |= {"base": suspects[0].base.source}
        used = {"settings": chosen.to_mapping() | trigger}
        write_json(draft / MANIFEST, about | used | asdict(result), indent=1)
    if result.verdict in ("backdoor", "inconclusive"):
        raise RepairFailed(result)
    return result


def _named_backdoor(given: dict[str, Any]) -> BackdoorSettings | None:
    if not given:
        return None
    families = {TRIGGER_OF_SETTING[name]: name for name in given if name != "trigger"}
    if len(families) > 1 and "trigger" not in given:
        raise InputError(
            f"--{' and --'.join(families.values())} name different triggers. "
            "Repair one of them, and then repair the result with the next."
        )
    values = {"trigger": next(iter(families), "phrase")} | given
    backdoor = BackdoorSettings.from_mapping(values)
    refuse_unused(values, backdoor)
    make_trigger(backdoor)
    return backdoor


def _write(draft: Path, mended: list[Mended], settings: RepairSettings) -> Iterator[str]:
    """Yields the name of each thing that it has written."""
    done = {
        "version": __version__,
        "parts": [
            {name: asdict(part)[name] for name in ("encoder", "part", "verdict", "unlearned")}
            for one in mended
            for part in one.parts
        ],
    }
    lora = mended[0].suspect.lora
    of_lora = writing.notice_in(lora.path) if lora else {}
    copies: dict[str, list[writing.Replacement]] = {"weights": [], "lora": []}
    for name, one in zip(_ENCODER_FOLDERS, mended, strict=False):
        earlier = {"weights": writing.earlier_notice(one.suspect.stored), "lora": of_lora}
        for part, encoder in one.trained.items():
            notice = writing.with_repair(earlier[part], done)
            copies[part].append(writing.Replacement(one.suspect.stored, encoder, notice))
        if one.trained or name == ENCODER:
            notice = writing.with_repair(of_lora | earlier["weights"], done)
            save_encoder(one.whole(), draft / name, notice)
            yield name
    stored = mended[0].suspect.stored
    if copies["weights"] and (stored.folder is None or stored.folder.is_local):
        writing.write_checkpoint_copy(draft / name_of_copy(stored), copies["weights"])
        yield name_of_copy(stored)
    if copies["lora"] and lora:
        name = f"lora/{lora.path.name}"
        writing.write_lora_copy(draft / name, lora, settings.lora_strength, copies["lora"])
        yield name
