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
from aewc.repairing.carriers import FRESH_PROMPTS, gather_hosts
from aewc.repairing.dataset import Syllabus
from aewc.repairing.known_triggers import Culprit, Pull, untriggered
from aewc.repairing.results import Unlearned
from aewc.repairing.rollback import rolled_back
from aewc.repairing.settings import RepairSettings
from aewc.repairing.token_rows import ordinary_words, with_rows_restored
from aewc.training.dataset import Lessons
from aewc.training.importance.estimators import ESTIMATORS
from aewc.training.lora import adapted, factors_of, for_factors
from aewc.training.trainer import Trainer

MOST_FIRING = 0.01
_FISHER_PROMPTS = 96
# Each prompt is drawn about this often: embedding new ones costs more than it teaches.
_PASSES = 2
_MOST_HOSTS = 2000


@dataclass(frozen=True, kw_only=True)
class Cleansed:
    encoder: Encoder
    before: Detection
    after: Detection
    unlearned: list[Unlearned]
    rounds: int
    clean_cos: float | None  # to the suspect, on fresh prompts; None if they all set it off

    @property
    def backdoor_remains(self) -> bool:
        still_firing = any(each.fires_after > MOST_FIRING for each in self.unlearned)
        return still_firing or bool(self.after.findings)


def cleanse(
    suspect: Encoder,
    base: Encoder,
    settings: RepairSettings,
    *,
    prompts: Sequence[str] = (),
    named: Sequence[Culprit] = (),
    before: Detection | None = None,
) -> Cleansed:
    """If the suspect has a LoRA merged in, only that is trained. `before` saves the first scan."""
    count = min(max(settings.steps * settings.batch_size // _PASSES, 32), _MOST_HOSTS)
    hosts = gather_hosts(prompts, count, ordinary_words(base), settings.seed)
    fresh = hosts.fresh
    latest = before = before or detect(suspect, base, prompts, settings=settings)
    wary = replace(settings, least_score=min(settings.least_score, SUSPICIOUS_SCORE))
    current, rounds = suspect, 0
    pulls = [Pull(culprit, suspect, base, fresh) for culprit in named]
    rates = [pull.rate_before for pull in pulls]
    while rounds < settings.rounds:
        # A named trigger is unlearned even if it does not erase prompts, as a found one does.
        is_owed = bool(named) and not rounds
        if not (is_owed or latest.findings or max(rates, default=0) > MOST_FIRING):
            break
        found = [
            Pull(Culprit.found(finding, readout), current, base, fresh)
            for finding in latest.findings
            for readout in sorted({finding.readout, *base.reading.used_readouts})
        ]
        firing = [pull for pull, rate in zip(pulls, rates, strict=True) if rate > MOST_FIRING]
        current = rolled_back(current, base, firing + found, hosts.training, settings.rollback)
        pulls += found
        used = base.reading.used_readouts
        for readout, own in sorted(_by_readout(pulls), key=lambda each: each[0] not in used):
            # Training holds only its own readout, so an unused one is trained only if it must be.
            if readout not in used and not any(pull.leans(current) for pull in own):
                continue
            lessons = Syllabus(suspect, base, own, hosts).lessons(settings.keep, rounds)
            current = _train(_rows_restored(current, base, own, fresh), lessons, settings)
        rounds += 1
        rates = [pull.fire_rate(current) for pull in pulls]
        latest = detect(current, base, prompts, settings=wary)

    return Cleansed(
        encoder=current,
        before=before,
        after=latest,
        unlearned=[
            Unlearned(
                trigger=pull.culprit.trigger,
                readout=pull.culprit.readout,
                fired_before=pull.rate_before,
                fires_after=rate,
            )
            for pull, rate in zip(pulls, rates, strict=True)
        ],
        rounds=rounds,
        clean_cos=_clean_cos(current, suspect, base, pulls, fresh[:FRESH_PROMPTS]),
    )


def _clean_cos(
    repaired: Encoder, suspect: Encoder, base: Encoder, pulls: list[Pull], fresh: list[str]
) -> float | None:
    """The lowest over the readouts that the image model reads.

    Prompts that set a backdoor off by chance are left out, since they are meant to change.
    """
    clean = torch.ones(len(fresh), dtype=torch.bool)
    for readout, own in _by_readout(pulls):
        clean &= untriggered(suspect.embed(fresh, readout), base.embed(fresh, readout), own)
    if not clean.any():
        return None
    return min(
        float(
            1
            - cosine_distance(repaired.embed(fresh, each), suspect.embed(fresh, each))[clean].mean()
        )
        for each in base.reading.used_readouts
    )


def _by_readout(pulls: list[Pull]) -> Iterator[tuple[Readout, list[Pull]]]:
    for readout in sorted({pull.culprit.readout for pull in pulls}):
        yield readout, [pull for pull in pulls if pull.culprit.readout == readout]


def _rows_restored(encoder: Encoder, base: Encoder, pulls: list[Pull], fresh: list[str]) -> Encoder:
    for pull in () if encoder.lora else pulls:
        encoder = with_rows_restored(encoder, base, *pull.culprit.examples(fresh))
    return encoder


def _train(start: Encoder, lessons: Lessons, settings: RepairSettings) -> Encoder:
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
    kept = lessons.tokens[lessons.items[: _FISHER_PROMPTS // 2, 1:].ravel()]
    importance = ESTIMATORS["fisher"](teacher, kept, lessons.readout, settings.seed)
    trainer = Trainer(teacher, settings.precision)
    trained = trainer.train(lessons, for_factors(run) if start.lora else run, importance).encoder
    return without.with_lora(factors_of(trained)) if start.lora else trained
