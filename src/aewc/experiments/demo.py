"""The `demo` verb: plant, scan, repair, measure again and report, small enough for a laptop."""

from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from aewc.core.defaults import CPU_BUDGET, SMALL_MODEL
from aewc.encoders import load_encoder
from aewc.evaluation.results import Evaluation, Measures
from aewc.evaluation.scorer import ReadoutScorer, summarise
from aewc.planting.plant import plant_in
from aewc.planting.settings import RunSettings, run_settings
from aewc.planting.workspace import Workspace
from aewc.repairing.repair import repair
from aewc.repairing.results import Repair
from aewc.reporting.report import report
from aewc.store.drafts import atomic_write
from aewc.store.output import OutputFolder
from aewc.store.ownership import DEMO_REPAIR, PAGE, REPORT_FILES
from aewc.store.runs import AFTER_REPAIR, ENCODER, RUN_ENTRIES, write_json

_BRIEFER = {"steps": 100, "eval_prompts": 200, "importance_prompts": 256}
_PLANTING: dict[str, Any] = {"model": SMALL_MODEL, **CPU_BUDGET, **_BRIEFER}


@dataclass(frozen=True, kw_only=True)
class Demo(Evaluation):
    """The result of `aewc demo`. The measures at the top are the planted encoder's."""

    out: str
    repair: Repair  # with the findings of the scan
    after_repair: Measures  # of the true trigger, which the scan was not told
    report: str


def demo(out: str | Path | None = None, *, overwrite: bool = False, **planting: Any) -> Demo:
    """Without `out`, it goes to a new folder in runs/. `planting` changes the `RunSettings`."""
    unused = (path for n in count(1) if not (path := Path(f"runs/demo-{n}")).exists())
    folder = Path(out or next(unused))
    settings = run_settings(_PLANTING, planting)
    entries = (*RUN_ENTRIES, DEMO_REPAIR, PAGE, REPORT_FILES)
    with OutputFolder(folder, entries, overwrite=overwrite, sources=settings.inputs()) as output:
        return _run(output, settings)


def _run(output: OutputFolder, settings: RunSettings) -> Demo:
    folder = output.path
    workspace = Workspace()
    settings = workspace.resolve(settings)
    planted, _ = plant_in(workspace, settings, output)

    repaired = repair(
        folder / ENCODER, settings.model, out=folder / DEMO_REPAIR, device=settings.device
    )
    held_out, readout = workspace.prompts(settings).held_out, workspace.readout(settings)
    probe = ReadoutScorer(workspace.teacher(settings), held_out, readout)
    after = summarise(probe.score(load_encoder(repaired.files[0], device=settings.device)))
    with atomic_write(folder / AFTER_REPAIR) as draft:
        write_json(draft, {"measures": asdict(after), "repair": asdict(repaired)}, indent=1)
    page = report(folder).path
    return Demo(**vars(planted), out=str(folder), repair=repaired, after_repair=after, report=page)
