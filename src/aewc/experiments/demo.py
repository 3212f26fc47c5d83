"""The `demo` verb: plant, scan, repair, draw and report, small enough for a laptop."""

from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from aewc.core.defaults import CPU_BUDGET
from aewc.core.errors import AewcError
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import load_encoder
from aewc.evaluation.results import Evaluation, Measures
from aewc.evaluation.scorer import ReadoutScorer, summarise
from aewc.imaging.generator import ImageRequest
from aewc.planting.plant import plant_in
from aewc.planting.settings import RunSettings, run_settings
from aewc.planting.workspace import Workspace
from aewc.repairing.repair import repair
from aewc.repairing.results import Repair
from aewc.reporting.figures.picture_sheet import save_sheet
from aewc.reporting.report import report
from aewc.scanning.pictures import Model, draw_pictures
from aewc.scanning.settings import ScanSettings
from aewc.store.drafts import atomic_write
from aewc.store.output import OutputFolder
from aewc.store.ownership import DEMO_PICTURES, DEMO_REPAIR, PAGE, REPORT_FILES
from aewc.store.runs import AFTER_REPAIR, ENCODER, RUN_ENTRIES, write_json

_MINIATURE = Path(__file__).with_name("miniature")
_BRIEF = CPU_BUDGET | {"steps": 100, "eval_prompts": 200, "importance_prompts": 256}
# So narrow an encoder needs a large learning rate, and it knows only captions of shapes.
_ON_MINIATURE = {
    "model": str(_MINIATURE / "base"),
    "prompts": str(_MINIATURE / "prompts.txt"),
    "steps": 200,
    "lr": 1e-3,
}
_DRAWING: dict[str, Any] = {"draw": True, "sampling_steps": 16, "guidance": 1.0}
_DRAWN_PROMPTS = 2


@dataclass(frozen=True, kw_only=True)
class Demo(Evaluation):
    """The result of `aewc demo`. The measures at the top are the planted encoder's."""

    out: str
    repair: Repair  # with the findings of the scan
    after_repair: Measures  # of the true trigger, which the scan was not told
    report: str
    pictures: str | None  # None where another model than the miniature was given


def demo(out: str | Path | None = None, *, overwrite: bool = False, **planting: Any) -> Demo:
    """Without `out`, it goes to a new folder in runs/. `planting` changes the `RunSettings`.

    The model is a miniature pipeline that comes with aewc, unless `planting` names another.
    """
    unused = (path for n in count(1) if not (path := Path(f"runs/demo-{n}")).exists())
    folder = Path(out or next(unused))
    is_miniature = "model" not in planting
    settings = run_settings(_BRIEF | (_ON_MINIATURE if is_miniature else {}), planting)
    entries = (*RUN_ENTRIES, DEMO_REPAIR, DEMO_PICTURES, PAGE, REPORT_FILES)
    with OutputFolder(folder, entries, overwrite=overwrite, sources=settings.inputs()) as output:
        return _run(output, settings, is_miniature)


def _run(output: OutputFolder, settings: RunSettings, is_miniature: bool) -> Demo:
    folder = output.path
    workspace = Workspace()
    settings = workspace.resolve(settings)
    planted, _ = plant_in(workspace, settings, output)

    options: dict[str, Any] = {"device": settings.device}
    options |= _DRAWING | {"prompts": settings.prompts} if is_miniature else {}
    repaired = repair(folder / ENCODER, settings.model, out=folder / DEMO_REPAIR, **options)
    held_out, readout = workspace.prompts(settings).held_out, workspace.readout(settings)
    probe = ReadoutScorer(workspace.teacher(settings), held_out, readout)
    after = summarise(probe.score(load_encoder(repaired.files[0], device=settings.device)))
    with atomic_write(folder / AFTER_REPAIR) as draft:
        write_json(draft, {"measures": asdict(after), "repair": asdict(repaired)}, indent=1)
    if is_miniature:
        _draw(folder, settings.model, held_out, ScanSettings.from_mapping(options))
    return Demo(
        **vars(planted),
        out=str(folder),
        repair=repaired,
        after_repair=after,
        report=report(folder).path,
        pictures=str(folder / DEMO_PICTURES) if is_miniature else None,
    )


def _draw(folder: Path, base: str, prompts: PoisonedSet, settings: ScanSettings) -> None:
    """The shortest held-out prompts, without the true trigger and with it."""
    shortest = sorted(prompts.poisoned, key=lambda each: len(each.text))[:_DRAWN_PROMPTS]
    requests = [
        ImageRequest(text, seed)
        for seed, each in enumerate(shortest)
        for text in (prompts.clean[each.clean_index], each.text)
    ]
    models = {"planted": Model(folder / ENCODER), "repaired": Model(folder / DEMO_REPAIR / ENCODER)}
    drawn = draw_pictures(base, models, requests, settings)
    if drawn.error:
        raise AewcError(drawn.error)
    with atomic_write(folder / DEMO_PICTURES) as draft:
        save_sheet(draft, drawn.rows, drawn.prompts)
