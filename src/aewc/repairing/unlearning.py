"""The repair of one encoder in memory. The commands `repair` and `zoo` both go through it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from aewc.core.defaults import REFERENCE_WIDTH, ReadoutName
from aewc.detectors import Detection
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import has_hidden
from aewc.encoders import Encoder
from aewc.encoders.readouts import cosine_distance
from aewc.repairing.base_weights import holds_nothing_else, only_leaks, taken_back
from aewc.repairing.carriers import FRESH_PROMPTS, carrier_prompts
from aewc.repairing.dataset import RepairDataset
from aewc.repairing.known_triggers import KnownTrigger, TargetDirection, untriggered
from aewc.repairing.results import UnlearnedTrigger, Verdict
from aewc.repairing.rollback import rolled_back
from aewc.repairing.settings import RepairSettings
from aewc.repairing.token_rows import with_rows_restored
from aewc.scanning.encoder_scan import scan_encoder
from aewc.scanning.results import SearchOutcome
from aewc.training.config import Regulariser, TrainingConfig
from aewc.training.dataset import DistillationDataset
from aewc.training.finetune import finetune
from aewc.training.importance.fisher import fisher

MAX_FIRING = 0.01
_FISHER_PROMPTS = 96
# Each prompt is drawn about this often: embedding new ones costs more than it teaches.
_PASSES = 2
_MAX_CARRIERS = 2000
_REFERENCE_BLOCKS = 6


@dataclass(frozen=True, kw_only=True)
class Unlearning:
    """A repaired encoder, with the scans before and after."""

    encoder: Encoder
    before: SearchOutcome
    after: SearchOutcome
    unlearned: list[UnlearnedTrigger]
    rounds: int
    clean_cos: float | None  # to the suspect, on fresh prompts; None if they all set it off
    is_base: bool

    @property
    def verdict(self) -> Verdict:
        if any(each.fires_after > MAX_FIRING for each in self.unlearned):
            return "backdoor"
        is_repaired = self.rounds and self.after.verdict == "nothing_found"
        return "repaired" if is_repaired else self.after.verdict


def repair_encoder(
    suspect: Encoder,
    base: Encoder,
    settings: RepairSettings,
    *,
    prompts: Sequence[str] = (),
    named: Sequence[KnownTrigger] = (),
    first_scan: SearchOutcome | None = None,
) -> Unlearning:
    """Scan, unlearn what was found or `named`, and scan again, for up to `settings.rounds` rounds.

    If the suspect has a LoRA merged in, only that is trained.
    """
    count = min(max(settings.steps * settings.batch_size // _PASSES, 32), _MAX_CARRIERS)
    carriers = carrier_prompts(prompts, count, base, settings.seed)
    fresh = carriers.fresh
    latest = before = first_scan or scan_encoder(suspect, base, prompts, settings)
    stricter = replace(settings, least_score=min(settings.least_score, CONFIG.collapsed_score))
    honest, current, rounds = suspect, suspect, 0
    learned = [each.edit for each in before.detection.learned if not has_hidden(each.edit)]
    keep = [*settings.keep, *settings.named_words, *(edit.text for edit in learned if edit.text)]
    is_base = False
    targets = [TargetDirection(known, suspect, base, fresh) for known in named]
    rates = [target.rate_before for target in targets]
    while rounds < settings.rounds:
        # A named trigger is unlearned even if it does not change prompts as a found one does.
        is_owed = bool(named) and not rounds
        if not (is_owed or latest.findings or max(rates, default=0) > MAX_FIRING):
            break
        found = [
            TargetDirection(known, current, base, fresh)
            for finding in latest.findings
            for readout in sorted({finding.readout, *base.spec.used_readouts})
            for known in KnownTrigger.found(finding, readout)
            if any(known.rewriters[0](fresh))
        ]
        firing = [target for target, rate in zip(targets, rates, strict=True) if rate > MAX_FIRING]
        current = rolled_back(current, base, firing + found, carriers.training, settings.rollback)
        if not (rounds or keep) and only_leaks(suspect, base, found, fresh):
            honest = current = taken_back(suspect, base, with_tokens=False)
        targets += found
        used = base.spec.used_readouts
        for readout, own in sorted(_by_readout(targets), key=lambda each: each[0] not in used):
            # Training holds only its own readout, so an unused one is trained only if it must be.
            if readout not in used and not any(target.leans(current) for target in own):
                continue
            dataset = RepairDataset(honest, base, own, carriers).dataset(keep, rounds)
            current = _train(_rows_restored(current, base, own, fresh, keep), dataset, settings)
        rounds += 1
        latest = scan_encoder(current, base, prompts, stricter)
        if rounds == 1 and not keep and holds_nothing_else(current, base, before, latest, fresh):
            is_base, current = True, taken_back(suspect, base, with_tokens=True)
            latest = SearchOutcome(Detection(score=0), [])
        rates = [target.fire_rate(current) for target in targets]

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
        is_base=is_base,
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


def _by_readout(
    targets: list[TargetDirection],
) -> Iterator[tuple[ReadoutName, list[TargetDirection]]]:
    for readout in sorted({target.known.readout for target in targets}):
        yield readout, [target for target in targets if target.known.readout == readout]


def _rows_restored(
    encoder: Encoder,
    base: Encoder,
    targets: list[TargetDirection],
    fresh: list[str],
    keep: list[str],
) -> Encoder:
    for target in () if encoder.lora else targets:
        encoder = with_rows_restored(encoder, base, *target.known.examples(fresh), keep)
    return encoder


def lr_factor(encoder: Encoder) -> float:
    """Inverse to the width and, past MiniLM's size, to the number of weights in the blocks.

    Adam moves each weight about equally far, so in a large encoder a step overshoots.
    """
    narrowness = REFERENCE_WIDTH / encoder.model.config.hidden_size
    return min(narrowness, narrowness**2 * _REFERENCE_BLOCKS / len(encoder.blocks))


def _train(start: Encoder, dataset: DistillationDataset, settings: RepairSettings) -> Encoder:
    # The token table is frozen, and nothing decays: the Fisher cannot cover every learned row.
    config = TrainingConfig(
        steps=settings.steps,
        batch_size=settings.batch_size,
        lr=settings.lr * lr_factor(start),
        seed=settings.seed,
        weight_decay=0,
        freeze_tokens=True,
        w_preserved=2,
        w_contrast=1,
        scale_mse=True,
        precision=settings.precision,
    )
    kept = dataset.tokens[dataset.triplets[: _FISHER_PROMPTS // 2, 1:].ravel()]
    importance = partial(fisher, tokens=kept, readout=dataset.readout, seed=settings.seed)
    regulariser = Regulariser(importance=importance, lambda0=settings.lambda0)
    return finetune(start.without_lora(), dataset, config, regulariser, lora=start.lora).encoder
