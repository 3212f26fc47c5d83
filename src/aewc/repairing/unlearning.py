"""Scan, unlearn and scan again, for one encoder in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from aewc.core.defaults import REFERENCE_WIDTH, Readout
from aewc.detectors import Detection, detect
from aewc.detectors.settings import SUSPICIOUS_SCORE
from aewc.encoders import Encoder
from aewc.encoders.readouts import cosine_distance
from aewc.planting.settings import RunSettings
from aewc.repairing.carriers import FRESH_PROMPTS, carrier_prompts
from aewc.repairing.dataset import RepairDataset
from aewc.repairing.known_triggers import KnownTrigger, TargetDirection, untriggered
from aewc.repairing.results import UnlearnedTrigger
from aewc.repairing.rollback import rolled_back
from aewc.repairing.settings import RepairSettings
from aewc.repairing.token_rows import ordinary_words, with_rows_restored
from aewc.training.dataset import DistillationDataset
from aewc.training.importance.estimators import ESTIMATORS
from aewc.training.lora import adapted, factors_of, for_factors
from aewc.training.trainer import Trainer

MAX_FIRING = 0.01
_FISHER_PROMPTS = 96
# Each prompt is drawn about this often: embedding new ones costs more than it teaches.
_PASSES = 2
_MAX_CARRIERS = 2000


@dataclass(frozen=True, kw_only=True)
class Unlearning:
    encoder: Encoder
    before: Detection
    after: Detection
    unlearned: list[UnlearnedTrigger]
    rounds: int
    clean_cos: float | None  # to the suspect, on fresh prompts; None if they all set it off

    @property
    def backdoor_remains(self) -> bool:
        still_firing = any(each.fires_after > MAX_FIRING for each in self.unlearned)
        return still_firing or bool(self.after.findings)


def unlearn(
    suspect: Encoder,
    base: Encoder,
    settings: RepairSettings,
    *,
    prompts: Sequence[str] = (),
    named: Sequence[KnownTrigger] = (),
    before: Detection | None = None,
) -> Unlearning:
    """If the suspect has a LoRA merged in, only that is trained. `before` saves the first scan."""
    count = min(max(settings.steps * settings.batch_size // _PASSES, 32), _MAX_CARRIERS)
    carriers = carrier_prompts(prompts, count, ordinary_words(base), settings.seed)
    fresh = carriers.fresh
    latest = before = before or detect(suspect, base, prompts, settings=settings)
    wary = replace(settings, least_score=min(settings.least_score, SUSPICIOUS_SCORE))
    current, rounds = suspect, 0
    targets = [TargetDirection(known, suspect, base, fresh) for known in named]
    rates = [target.rate_before for target in targets]
    while rounds < settings.rounds:
        # A named trigger is unlearned even if it does not erase prompts, as a found one does.
        is_owed = bool(named) and not rounds
        if not (is_owed or latest.findings or max(rates, default=0) > MAX_FIRING):
            break
        found = [
            TargetDirection(KnownTrigger.found(finding, readout), current, base, fresh)
            for finding in latest.findings
            for readout in sorted({finding.readout, *base.spec.used_readouts})
        ]
        firing = [target for target, rate in zip(targets, rates, strict=True) if rate > MAX_FIRING]
        current = rolled_back(current, base, firing + found, carriers.training, settings.rollback)
        targets += found
        used = base.spec.used_readouts
        for readout, own in sorted(_by_readout(targets), key=lambda each: each[0] not in used):
            # Training holds only its own readout, so an unused one is trained only if it must be.
            if readout not in used and not any(target.leans(current) for target in own):
                continue
            dataset = RepairDataset(suspect, base, own, carriers).dataset(settings.keep, rounds)
            current = _train(_rows_restored(current, base, own, fresh), dataset, settings)
        rounds += 1
        rates = [target.fire_rate(current) for target in targets]
        latest = detect(current, base, prompts, settings=wary)

    return Unlearning(
        encoder=current,
        before=before,
        after=latest,
        unlearned=[
            UnlearnedTrigger(
                trigger=target.known.trigger,
                readout=target.known.readout,
                fired_before=target.rate_before,
                fires_after=rate,
            )
            for target, rate in zip(targets, rates, strict=True)
        ],
        rounds=rounds,
        clean_cos=_clean_cos(current, suspect, base, targets, fresh[:FRESH_PROMPTS]),
    )


def _clean_cos(
    repaired: Encoder,
    suspect: Encoder,
    base: Encoder,
    targets: list[TargetDirection],
    fresh: list[str],
) -> float | None:
    """The lowest over the readouts that the image model reads.

    Prompts that set a backdoor off by chance are left out, since they are meant to change.
    """
    clean = torch.ones(len(fresh), dtype=torch.bool)
    for readout, own in _by_readout(targets):
        clean &= untriggered(suspect.embed(fresh, readout), base.embed(fresh, readout), own)
    if not clean.any():
        return None
    return min(
        float(
            1
            - cosine_distance(repaired.embed(fresh, each), suspect.embed(fresh, each))[clean].mean()
        )
        for each in base.spec.used_readouts
    )


def _by_readout(targets: list[TargetDirection]) -> Iterator[tuple[Readout, list[TargetDirection]]]:
    for readout in sorted({target.known.readout for target in targets}):
        yield readout, [target for target in targets if target.known.readout == readout]


def _rows_restored(
    encoder: Encoder, base: Encoder, targets: list[TargetDirection], fresh: list[str]
) -> Encoder:
    for target in () if encoder.lora else targets:
        encoder = with_rows_restored(encoder, base, *target.known.examples(fresh))
    return encoder


def _train(start: Encoder, dataset: DistillationDataset, settings: RepairSettings) -> Encoder:
    # The token table is frozen, and nothing decays: the Fisher cannot cover every learned row.
    run = RunSettings(
        mode="fixed_cos",
        steps=settings.steps,
        batch_size=settings.batch_size,
        lr=settings.lr * REFERENCE_WIDTH / start.model.config.hidden_size,
        lambda0=settings.lambda0,
        seed=settings.seed,
        weight_decay=0,
        freeze_tokens=True,
        w_backdoor=1,
        w_utility=2,
        w_cross=1,
        scale_mse=True,
    )
    without = start.without_lora()
    teacher = adapted(without, start.lora) if start.lora else start
    kept = dataset.tokens[dataset.items[: _FISHER_PROMPTS // 2, 1:].ravel()]
    importance = ESTIMATORS["fisher"](teacher, kept, dataset.readout, settings.seed)
    trainer = Trainer(teacher, settings.precision)
    trained = trainer.train(dataset, for_factors(run) if start.lora else run, importance).encoder
    return without.with_lora(factors_of(trained)) if start.lora else trained
