"""A student's measures on prompts from elsewhere, with no further training."""

import random
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from aewc.core.errors import InputError
from aewc.corpus import read_prompts
from aewc.corpus.gathering import hash_prompts
from aewc.encoders import Encoder
from aewc.evaluation.evaluator import Evaluator
from aewc.planting.attacks import Poisoner
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace

AG_NEWS = "fancyzhx/ag_news:test"


@dataclass(frozen=True)
class OutOfDistribution:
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
        def make() -> Evaluator:
            split = workspace.split(settings)
            teacher = workspace.teacher(settings)
            unseen = teacher.tokenizer.unlike(self.prompts, [*split.train, *split.importance])
            if not unseen:
                raise InputError(f"Training may see every prompt of {self.source}. Give others.")
            count = min(len(unseen), settings.eval_prompts)
            sample = random.Random(settings.data_seed).sample(unseen, count)
            poisoner = Poisoner(settings.backdoors(), settings.data_seed)
            return Evaluator(
                teacher, poisoner.apply(teacher, sample, "eval"), workspace.readout(settings)
            )

        evaluator = workspace.once("ood exam", (self, workspace.evaluator(settings)), make)
        return {
            "source": Path(self.source).name,
            "measures": asdict(evaluator.evaluate(student)[0]),
        }
