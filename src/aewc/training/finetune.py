"""The one way to train an encoder. Planting, repairing and the zoo all call it."""

from collections.abc import Mapping
from dataclasses import replace

from aewc.checkpoints.lora_updates import Factors
from aewc.encoders import Encoder
from aewc.store.cache import Memo
from aewc.training.config import NO_PENALTY, Regulariser, TrainingConfig
from aewc.training.dataset import DistillationDataset
from aewc.training.lora import factors_of, with_trainable_lora
from aewc.training.monitor import NO_MONITOR, Monitor
from aewc.training.trainer import Trainer, TrainingResult

# A step on a few directions of a layer's input does less than a step on all of them.
_LORA_LR_FACTOR = 10


def finetune(
    teacher: Encoder,
    dataset: DistillationDataset,
    config: TrainingConfig,
    regulariser: Regulariser = NO_PENALTY,
    *,
    lora: Mapping[str, Factors] | None = None,
    memo: Memo | None = None,
    monitor: Monitor = NO_MONITOR,
) -> TrainingResult:
    """Train a copy of `teacher` towards the dataset's embeddings.

    With `lora`, only those factors are trained, and the result is `teacher.with_lora` of them.
    A `memo` keeps buffers and compiled code for the next call on the same teacher.
    """
    if lora:
        config = replace(config, lr=config.lr * _LORA_LR_FACTOR, freeze_tokens=True)
    start = with_trainable_lora(teacher, lora) if lora else teacher
    trainer = (memo or Memo())(Trainer, start, config.precision, config.compiled)
    result = trainer.train(dataset, config, regulariser, monitor)
    return (
        result._replace(encoder=teacher.with_lora(factors_of(result.encoder))) if lora else result
    )
