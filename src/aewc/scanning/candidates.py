"""The search of one candidate: a suspect's weights and adapters, against the base's encoder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.naming import block_number
from aewc.detectors.settings import SUSPICIOUS_SCORE
from aewc.scanning.inventory import Candidate, EncoderInventory, Inventory, Unread, Weights
from aewc.scanning.settings import ScanSettings

if TYPE_CHECKING:
    from aewc.detectors import Detection
    from aewc.encoders import Encoder

MAX_SEARCHES = 8  # for one encoder
# Past these the suspect is unlikely to be a fine-tune of this base.
_MAX_WEIGHT_CHANGE = 0.5
_MAX_DRIFT = 0.5
# Less for a base that was only guessed: two MiniLMs of one ancestor differ by 0.29.
_MAX_CHANGE_FROM_GUESS = 0.15


@dataclass(frozen=True)
class CandidateScan:
    """`detection` is None if the candidate is too far from the base to be searched."""

    candidate: Candidate
    detection: "Detection | None"
    base_doubts: list[str]  # that this is the model it came from

    @property
    def doubts(self) -> list[str]:
        return [*(search_doubts(self.detection) if self.detection else ()), *self.base_doubts]


def load_pair(
    candidate: Candidate, base: StoredEncoder, device: str
) -> tuple["Encoder", "Encoder"]:
    """The candidate with its adapters merged in, and the base."""
    from aewc.encoders import load_stored

    stored = candidate.weights.stored
    original = load_stored(base, device=device)
    own = original if stored is base else load_stored(stored, device=device)
    return own.with_lora(candidate.updates), original


class Searcher:
    """Searches the candidates of one inventory, each at most once."""

    def __init__(
        self, inventory: Inventory, prompts: Sequence[str], settings: ScanSettings
    ) -> None:
        self._inventory, self._prompts, self._settings = inventory, prompts, settings
        self._done: dict[tuple[str, str], CandidateScan | None] = {}

    def search_all(
        self, encoder: EncoderInventory, candidates: Iterable[Candidate] | None = None
    ) -> list[CandidateScan]:
        """Of `candidates`, by default all the encoder's, those that differ from the base."""
        differing = (
            each
            for each in (encoder.candidates() if candidates is None else candidates)
            if each.weights.changed or each.updates or encoder.tokenizer_differs
        )
        found = [self._search(encoder, each) for each in islice(differing, MAX_SEARCHES)]
        if any(differing):
            reason = f"can be loaded in over {MAX_SEARCHES} ways. Scan its files one by one."
            encoder.unread.append(Unread(encoder.name, reason))
        return [each for each in found if each]

    def _search(self, encoder: EncoderInventory, candidate: Candidate) -> CandidateScan | None:
        from aewc.detectors.search.prompts import require_enough_prompts
        from aewc.encoders.devices import pick_device

        assert encoder.base is not None and self._inventory.base is not None
        key = encoder.name, candidate.origin
        if key not in self._done:
            # These are the user's mistakes, and no reason to doubt the suspect.
            pick_device(self._settings.device)
            require_enough_prompts(self._prompts)
            self._done[key] = None
            with encoder.reading():
                self._done[key] = _scan_candidate(
                    candidate,
                    encoder.base,
                    self._prompts,
                    self._settings,
                    base_is_guessed=self._inventory.base.is_guessed,
                )
        return self._done[key]

    def require_some_result(self) -> None:
        """Raise the cause, if no encoder could be loaded and there is nothing else to tell."""
        encoders = self._inventory.encoders
        all_failed = {name for name, _ in self._done} == encoders.keys() and not any(
            self._done.values()
        )
        if encoders and all_failed and not self._inventory.labels:
            raise next(iter(encoders.values())).errors[-1]


def _scan_candidate(
    candidate: Candidate,
    stored_base: StoredEncoder,
    prompts: Sequence[str],
    settings: ScanSettings,
    *,
    base_is_guessed: bool,
) -> CandidateScan:
    change = _typical_change(candidate.weights, stored_base)
    too_far = (
        f"Its weights differ from the base's by {change:.0%}, too much for a fine-tune. "
        "Name the model that it came from with --base."
    )
    if change > _MAX_WEIGHT_CHANGE:
        return CandidateScan(candidate, None, [too_far])

    from aewc.detectors import detect

    encoder, base = load_pair(candidate, stored_base, settings.device)
    # Tensors that were only rounded would pass for changed, and blur the shortlist.
    changed = {*candidate.weights.changed, *candidate.updates}
    encoder = encoder.with_weights(
        {name: weight for name, weight in base.trainable().items() if name not in changed}
    )
    detection = detect(encoder, base, prompts, settings=settings)
    doubts = [too_far] * (base_is_guessed and change > _MAX_CHANGE_FROM_GUESS)
    if (drift := detect(encoder, base, prompts, detector="drift").score) > _MAX_DRIFT:
        doubts.append(
            f"Ordinary prompts have a mean cosine of only {1 - drift:.2f} with the base's. "
            "Check that --base is the model that it came from."
        )
    findings = [replace(finding, encoder=stored_base.name) for finding in detection.findings]
    return CandidateScan(candidate, replace(detection, findings=findings), doubts)


def search_doubts(detection: "Detection") -> list[str]:
    doubts = []
    if not detection.finished:
        doubts.append("The search did not finish. Raise --time-limit or --effort.")
    if not detection.findings and detection.score >= SUSPICIOUS_SCORE:
        doubts.append(
            "Some text erases much of a prompt, as a weak backdoor or a strongly learned word "
            "would. Scan again with a higher --effort."
        )
    return doubts


def _typical_change(weights: Weights, base: StoredEncoder) -> float:
    """The median of ‖ΔW‖ / ‖W‖ over the blocks' matrices."""

    def change(name: str) -> float:
        new, old = weights.stored.tensor(name), base.tensor(name)
        return float(np.linalg.norm(new - old) / (np.linalg.norm(old) + 1e-12))

    shapes = weights.stored.shapes
    names = (n for n, shape in shapes.items() if len(shape) == 2 and block_number(n) is not None)
    return float(np.median([change(name) if name in weights.changed else 0 for name in names]))
