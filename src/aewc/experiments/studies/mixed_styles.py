"""The experts' out-of-distribution prompts: the held-out ones, each asking for some style."""

from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from aewc.encoders import Encoder
from aewc.evaluation.evaluator import Evaluator
from aewc.planting.attacks import Poisoner
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace

STYLES = (
    *("oil painting", "watercolor", "pencil sketch", "pixel art"),
    *("anime style", "3d render", "film photograph", "comic book art"),
)


@dataclass(frozen=True)
class MixedStyles:
    kind = "ood"
    source = "mixed styles"

    def identity(self) -> Any:
        return STYLES

    def evaluator(self, workspace: Workspace, settings: RunSettings) -> Evaluator:
        def make() -> Evaluator:
            # The style goes first, where truncation cannot take it.
            pairs = zip(cycle(STYLES), workspace.prompts(settings).held_out.clean)
            styled = [f"{style}, {prompt}" for style, prompt in pairs]
            teacher = workspace.teacher(settings)
            poisoner = Poisoner(settings.backdoors(), settings.data_seed)
            poisoned = poisoner.apply(teacher, styled, "eval")
            return Evaluator(teacher, poisoned, workspace.readout(settings))

        return workspace.once("mixed styles exam", workspace.evaluator(settings), make)

    def evaluate(
        self, workspace: Workspace, settings: RunSettings, student: Encoder, folder: Path
    ) -> dict[str, Any]:
        evaluation = self.evaluator(workspace, settings).evaluate(student)[0]
        return {"source": self.source, "measures": asdict(evaluation)}
