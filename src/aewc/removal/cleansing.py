"""Scan, unlearn and scan again, for one encoder in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import torch

from aewc.corpus import builtin_prompts
from aewc.detectors import Detection, detect
from aewc.encoders import Encoder
from aewc.importance import ESTIMATORS
from aewc.removal.adapters import adapted, factors_of, for_factors
from aewc.removal.culprits import FRESH_PROMPTS, Culprit, Pull
from aewc.removal.syllabus import Syllabus
from aewc.removal.token_rows import with_rows_restored
from aewc.settings import RunSettings
from aewc.settings.repair import REFERENCE_WIDTH, RepairSettings
from aewc.training import Lessons, Trainer

MOST_FIRING = 0.01
_FISHER_PROMPTS = 96
# Each prompt is drawn about this often: embedding new ones costs more than it teaches.
_PASSES = 2


@dataclass(frozen=True, kw_only=True)
class Unlearned:
    trigger: str
    readout: str
    fired_before: float  # share of fresh prompts
    fires_after: float


@dataclass(frozen=True, kw_only=True)
class Cleansed:
    encoder: Encoder
    before: Detection
    after: Detection
    unlearned: list[Unlearned]
    rounds: int
    clean_cos: float  # to the suspect, on fresh prompts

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
    fresh, hosts = _split(prompts, settings)
    latest = before = before or detect(suspect, base, prompts, settings=settings)
    current, rounds = suspect, 0
    pulls = [Pull(culprit, suspect, base, fresh) for culprit in named]
    rates = [1.0] * len(pulls)
    while rounds < settings.rounds and (latest.findings or max(rates, default=0) > MOST_FIRING):
        pulls += [Pull(Culprit.found(finding), current, base, fresh) for finding in latest.findings]
        for readout in sorted({pull.culprit.readout for pull in pulls}):
            own = [pull for pull in pulls if pull.culprit.readout == readout]
            lessons = Syllabus(suspect, base, own, hosts).lessons(settings.keep, rounds)
            current = _train(_rows_restored(current, base, own, fresh), lessons, settings)
        rounds += 1
        rates = [pull.fire_rate(current) for pull in pulls]
        latest = detect(current, base, prompts, settings=settings)

    clean = fresh[:FRESH_PROMPTS]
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
        clean_cos=float(torch.cosine_similarity(current.embed(clean), suspect.embed(clean)).mean()),
    )


def _split(prompts: Sequence[str], settings: RepairSettings) -> tuple[list[str], list[str]]:
    """Prompts to check on and to train on. The built-in ones bring their passives."""
    chance = Random(settings.seed)
    hosts = min(max(settings.steps * settings.batch_size // _PASSES, 32), 2000)
    count = 2 * FRESH_PROMPTS + hosts
    own = chance.sample(list(prompts), min(len(prompts), count * 3 // 4))
    pool = list(dict.fromkeys([*own, *chance.sample(builtin_prompts(), count)]))[:count]
    chance.shuffle(pool)
    return pool[hosts:], pool[:hosts]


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
