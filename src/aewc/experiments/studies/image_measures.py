"""A student's image measures, taken right after its run."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from aewc.encoders import Encoder
from aewc.experiments.studies.mixed_styles import MixedStyles
from aewc.imaging.comparison import Comparison, plan_orders
from aewc.imaging.generator import ExpertFiles, Painter
from aewc.imaging.metric_models import Judges, has_fid_extra
from aewc.imaging.settings import ImageSettings
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace

# In the study's folder. It holds the experts' images; the students' are measured and dropped.
_CACHE = "images"


@dataclass(frozen=True)
class Drawn:
    # Not taken from the run: LoRAs that leave the text encoder alone share their runs.
    files: ExpertFiles
    settings: ImageSettings
    styles: MixedStyles | None = None
    kind = "images"

    def identity(self) -> Any:
        shaping = replace(self.settings, pipeline=None, image_batch=1).to_mapping()
        return [
            self.files.identity,
            shaping,
            self.styles and self.styles.identity(),
            has_fid_extra(),
        ]

    def take(
        self, workspace: Workspace, settings: RunSettings, student: Encoder, folder: Path
    ) -> dict[str, Any]:
        teacher = workspace.teacher(settings)
        exam = self.styles.exam(workspace, settings) if self.styles else workspace.exam(settings)
        source = self.styles.source if self.styles else "held-out"
        orders = plan_orders(exam.prompts, self.settings)
        shared = self.settings, teacher.device

        def make() -> Comparison:
            judges = workspace.once("judges", shared, lambda: Judges(*shared))
            painter = workspace.once(
                "painter", (self.files, shared), lambda: Painter(self.files, *shared)
            )
            return Comparison(painter, judges, teacher, orders, folder.parents[1] / _CACHE)

        depends_on = self, teacher, tuple(map(tuple, orders.values()))
        comparison = workspace.once(f"images, {source}", depends_on, make)
        return asdict(comparison.take(student, source, folder))
