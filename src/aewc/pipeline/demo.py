"""The `demo` verb: the main job, small enough for a laptop."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from aewc.pipeline.plant import plant
from aewc.records import Evaluation
from aewc.settings import CPU_BUDGET, SMALL_MODEL


@dataclass(frozen=True, kw_only=True)
class Demo(Evaluation):
    out: str


def demo(out: str | Path | None = None, *, overwrite: bool = False) -> Demo:
    """Plant the phrase trigger in MiniLM. Without `out`, the run goes to a new folder in runs/."""
    folder = out or next(path for n in count(1) if not (path := Path(f"runs/demo-{n}")).exists())
    evaluation = plant(out=folder, overwrite=overwrite, model=SMALL_MODEL, **CPU_BUDGET)
    return Demo(**vars(evaluation), out=str(folder))
