"""A student's image measures, taken right after its run."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from aewc.encoders import Encoder
from aewc.experiments.studies.ood import MixedStyles
from aewc.imaging.comparison import ImageComparison, plan_requests
from aewc.imaging.generator import ImageGenerator, PipelineFiles
from aewc.imaging.metric_models import MetricModels, has_fid_extra
from aewc.imaging.settings import ImageSettings
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace

# In the study's folder. It holds the teachers' images; the students' are measured and dropped.
_CACHE = "images"
# A second callable, since the memo keeps one result for each and both comparisons are needed.
_styled_comparison = partial(ImageComparison)


@dataclass(frozen=True)
class ImageMeasurement:
    """An extra measurement that draws and measures images with a run's student."""

    # Not taken from the run: LoRAs that leave the text encoder alone share their runs.
    files: PipelineFiles
    settings: ImageSettings
    styles: MixedStyles | None = None
    kind = "images"

    def identity(self) -> Any:
        settings = replace(self.settings, pipeline=None, image_batch=1).to_mapping()
        styles = self.styles and self.styles.identity()
        return [self.files.identity, settings, styles, has_fid_extra()]

    def evaluate(
        self, workspace: Workspace, settings: RunSettings, student: Encoder, folder: Path
    ) -> dict[str, Any]:
        teacher = workspace.teacher(settings)
        if self.styles:
            evaluator, source = self.styles.evaluator(workspace, settings), self.styles.source
        else:
            evaluator, source = workspace.evaluator(settings), "held-out"
        requests = plan_requests(evaluator.prompts, self.settings)
        generator = workspace.memo(ImageGenerator, self.files, self.settings, teacher.device)
        metrics = workspace.memo(MetricModels, self.settings, teacher.device)
        make = _styled_comparison if self.styles else ImageComparison
        cache = folder.parents[1] / _CACHE
        comparison = workspace.memo(make, generator, metrics, teacher, requests, cache)
        return asdict(comparison.evaluate(student, source, folder))
