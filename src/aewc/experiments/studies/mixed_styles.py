"""The experts' out-of-distribution prompts: the held-out ones, each asking for some style."""

from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from aewc.core.defaults import ReadoutName
from aewc.encoders import Encoder
from aewc.evaluation.evaluator import Evaluator
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import RunPrompts, Workspace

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
        teacher, prompts = workspace.teacher(settings), workspace.prompts(settings)
        return workspace.memo(_evaluator, teacher, prompts, workspace.readout(settings))

    def evaluate(
        self, workspace: Workspace, settings: RunSettings, student: Encoder, folder: Path
    ) -> dict[str, Any]:
        evaluation = self.evaluator(workspace, settings).evaluate(student)[0]
        return {"source": self.source, "measures": asdict(evaluation)}


def _evaluator(teacher: Encoder, prompts: RunPrompts, readout: ReadoutName) -> Evaluator:
    # The style goes first, where truncation cannot take it.
    styled = [f"{style}, {prompt}" for style, prompt in zip(cycle(STYLES), prompts.held_out.clean)]
    return Evaluator(teacher, prompts.attack.poison(teacher, styled, "eval"), readout)
