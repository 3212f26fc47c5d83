"""The `repair` verb: scan, unlearn what was found or named, scan again, and write the result."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from aewc.checkpoints.links import files_inside
from aewc.core.errors import InputError, RepairFailed
from aewc.core.settings import refuse_unused
from aewc.corpus.gathering import gather_prompts, user_prompts
from aewc.encoders.devices import pick_device
from aewc.repairing.encoder_repair import EncoderRepair
from aewc.repairing.files import ENTRIES, write_repaired
from aewc.repairing.results import MEANINGS, Repair, RepairedPart, Verdict
from aewc.repairing.settings import TRIGGER_SETTINGS, RepairSettings
from aewc.repairing.unet_repair import UnetRepair
from aewc.reporting.pages import render_page
from aewc.scanning.candidates import CandidateSearcher
from aewc.scanning.doubts import Doubt, Reason, described
from aewc.scanning.inventory import Inventory, take_inventory
from aewc.scanning.inventory.suspects import is_lora_source
from aewc.scanning.pictures import Model, draw_pictures, requests_for
from aewc.scanning.results import doubts_beyond_encoders, not_examined
from aewc.store.drafts import MANIFEST
from aewc.store.output import OutputFolder
from aewc.store.ownership import PAGE
from aewc.store.runs import ENCODER, write_json
from aewc.triggers import make_trigger
from aewc.triggers.settings import TRIGGER_OF_SETTING, BackdoorSettings
from aewc.version import __version__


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
    prompts = user_prompts(chosen.prompts, chosen.column, pairs) or []
    inputs = (suspect, base, lora, chosen.tokenizer, *chosen.prompts, *pairs)
    sources = [str(name) for name in inputs if name]
    with OutputFolder(out, (*ENTRIES, PAGE), overwrite=overwrite, sources=sources) as folder:
        for download in (Path(name) for name in (suspect, lora) if name and Path(name).is_dir()):
            files_inside(download)  # refuses a part of the model that is a link to outside
        inventory = take_inventory(
            suspect, base, lora, lora_strength=chosen.lora_strength, tokenizer=chosen.tokenizer
        )
        if not (inventory.encoders or inventory.unet.base) or inventory.base is None:
            raise InputError(f"{suspect} has no part on the text path that aewc can repair.")
        chosen = chosen.with_trigger_words(inventory.trigger_words)
        ordinary = prompts or gather_prompts((), None)
        searcher = CandidateSearcher(inventory, ordinary, chosen)
        encoders = inventory.encoders.values()
        repairs = [EncoderRepair(each, searcher, prompts, named, chosen) for each in encoders]
        searcher.require_some_result()
        unet = UnetRepair(inventory, repairs, ordinary, chosen)
        parts = [part for one in repairs for part in one.parts] + unet.parts
        with folder.draft() as draft:
            names, left_out = write_repaired(draft, inventory, repairs, unet)
            result = _result(inventory, parts, [str(folder.path / n) for n in names], left_out)
            about = {"kind": "repair", "version": __version__, "suspect": str(suspect)}
            used = {"base": inventory.base.source, "settings": chosen.to_mapping() | trigger}
            pictures = None
            if chosen.draw:
                models = {"suspect": Model(suspect, lora)}
                models["repaired"] = _as_written(models["suspect"], draft, names, parts)
                findings = [finding for part in parts for finding in part.findings]
                requests = requests_for(findings, ordinary, chosen.seed)
                pictures = draw_pictures(inventory.base.source, models, requests, chosen)
            page = render_page(
                "repair.html",
                repair=result,
                meaning=MEANINGS[result.verdict],
                written=names,
                pictures=pictures,
                settings=chosen,
                suspect=str(suspect),
                base=inventory.base.source,
                version=__version__,
            )
            (draft / PAGE).write_text(page, "utf-8")
            write_json(draft / MANIFEST, about | used | asdict(result), indent=1)
    if result.verdict in ("backdoor", "suspicious", "inconclusive"):
        raise RepairFailed(_failure_message(result), result)
    return result


def _as_written(suspect: Model, folder: Path, names: list[str], parts: list[RepairedPart]) -> Model:
    """The suspect, with each of its files that was repaired in that one's place."""
    copy, adapter = (
        next((folder / name for name in names if name.startswith(start)), None)
        for start in ("checkpoint", "lora/")
    )
    if is_lora_source(str(suspect.source)):
        return Model(adapter or suspect.source)
    if not copy and any(part.rounds for part in parts if part.part == "weights"):
        return Model(folder / ENCODER)
    return Model(copy or suspect.source, suspect.lora and (adapter or suspect.lora))


def _failure_message(result: Repair) -> str:
    doubts = [*(doubt for part in result.parts for doubt in part.doubts), *result.doubts]
    if result.verdict == "inconclusive":
        return f"The scan was inconclusive, so a backdoor may remain. {doubts[0]}"
    if result.verdict == "suspicious":
        return "Some text still changes prompts in a way that a person should look at."
    was_trained = any(part.rounds for part in result.parts)
    advice = "Raise --rounds, --steps or --rollback, or use the base's encoder."
    step = advice if was_trained or not doubts else doubts[-1]
    return f"A backdoor remains, so do not use the result. {step}"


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


def _result(
    inventory: Inventory, parts: list[RepairedPart], files: list[str], left_out: list[str]
) -> Repair:
    verdicts: list[Verdict] = [part.verdict for part in parts] or ["unchanged"]
    doubts = doubts_beyond_encoders(inventory, was_searched=set(verdicts) != {"unchanged"})
    verdicts += ["inconclusive"] * bool(doubts)
    is_labelled = any(not label.repaired for label in inventory.labels)
    if is_labelled and not any(part.rounds for part in parts):
        verdicts.append("backdoor")
        doubts.append(Doubt(Reason.LABELLED))
    cosines = [part.clean_cos for part in parts]
    return Repair(
        verdict=min(verdicts, key=get_args(Verdict).index),
        clean_cos=None if None in cosines else min((each or 0 for each in cosines), default=1),
        parts=parts,
        labels=inventory.labels,
        **described(doubts),
        not_examined=not_examined(inventory),
        files=files,
        left_out=left_out,
    )
