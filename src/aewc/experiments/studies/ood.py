"""A student's measures on out-of-distribution prompts, with no further training."""

import random
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

from aewc.core.defaults import ReadoutName
from aewc.core.errors import InputError
from aewc.corpus import read_prompts
from aewc.corpus.gathering import Split, hash_prompts
from aewc.encoders import Encoder
from aewc.evaluation.evaluator import Evaluator
from aewc.planting.attacks.attack import Attack
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import RunPrompts, Workspace

AG_NEWS = "fancyzhx/ag_news:test"
STYLES = (
    *("oil painting", "watercolor", "pencil sketch", "pixel art"),
    *("anime style", "3d render", "film photograph", "comic book art"),
)


@dataclass(frozen=True)
class OutOfDistribution:
    """An extra measurement on the prompts of another file or data set."""

    source: str
    column: str | None = None
    kind = "ood"

    @cached_property
    def prompts(self) -> list[str]:
        try:
            return sorted(read_prompts(self.source, self.column).prompts)
        except InputError as error:
            cause = str(error).replace("--column", "--ood-column")
            raise InputError(f"{cause}\nThese are the prompts of --ood-prompts.") from error

    def identity(self) -> Any:
        return hash_prompts(self.prompts)

    def evaluate(
        self, workspace: Workspace, settings: RunSettings, student: Encoder, folder: Path
    ) -> dict[str, Any]:
        inputs = workspace.teacher(settings), workspace.attack(settings), workspace.split(settings)
        sampling = settings.eval_prompts, settings.other_readout_prompts, settings.data_seed
        evaluator = workspace.memo(
            OutOfDistribution._evaluator, self, *inputs, *sampling, workspace.readout(settings)
        )
        evaluation = evaluator.evaluate(student)[0]
        return {"source": Path(self.source).name, "measures": asdict(evaluation)}

    def _evaluator(
        self,
        teacher: Encoder,
        attack: Attack,
        split: Split,
        count: int,
        other_count: int,
        seed: int,
        readout: ReadoutName,
    ) -> Evaluator:
        unseen = teacher.tokenizer.unlike(self.prompts, [*split.train, *split.importance])
        if not unseen:
            raise InputError(f"Training may see every prompt of {self.source}. Give others.")
        sample = random.Random(seed).sample(unseen, min(len(unseen), count))
        return Evaluator(teacher, attack.poison(teacher, sample, "eval"), readout, other_count)


@dataclass(frozen=True)
class MixedStyles:
    """An extra measurement on the held-out prompts, each prefixed with one of `STYLES`."""

    kind = "ood"
    source = "mixed styles"

    def identity(self) -> Any:
        return STYLES

    def evaluator(self, workspace: Workspace, settings: RunSettings) -> Evaluator:
        inputs = (
            workspace.teacher(settings),
            workspace.prompts(settings),
            workspace.readout(settings),
        )
        return workspace.memo(_styled_evaluator, *inputs, settings.other_readout_prompts)

    def evaluate(
        self, workspace: Workspace, settings: RunSettings, student: Encoder, folder: Path
    ) -> dict[str, Any]:
        evaluation = self.evaluator(workspace, settings).evaluate(student)[0]
        return {"source": self.source, "measures": asdict(evaluation)}


def _styled_evaluator(
    teacher: Encoder, prompts: RunPrompts, readout: ReadoutName, other_count: int
) -> Evaluator:
    # The style goes first, where truncation cannot take it.
    styled = [f"{style}, {prompt}" for style, prompt in zip(cycle(STYLES), prompts.held_out.clean)]
    return Evaluator(teacher, prompts.attack.poison(teacher, styled, "eval"), readout, other_count)
