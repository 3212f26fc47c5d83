"""The search of one candidate: a suspect's weights and adapters, against the base's encoder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from aewc.checkpoints import StoredEncoder
from aewc.detectors import Finding
from aewc.scanning.bases import Base
from aewc.scanning.inventory import Candidate, EncoderInventory, Inventory, Unread
from aewc.scanning.inventory.records import UnetCandidate
from aewc.scanning.results import SearchOutcome
from aewc.scanning.settings import ScanSettings
lazy from aewc.detectors.search.prompts import require_enough_prompts
lazy from aewc.encoders import Encoder
lazy from aewc.encoders.devices import pick_device
lazy from aewc.encoders.loading import load_stored, with_tokens
lazy from aewc.scanning.encoder_scan import scan_encoder
lazy from aewc.scanning.unet_scan import encoders_with, scan_unet

MAX_SEARCHES = 8  # for one encoder
_TOO_MANY = f"can be loaded in over {MAX_SEARCHES} ways. Scan its files one by one."

# Each candidate that was searched, the usual one first.
Outcomes = dict[Candidate, SearchOutcome]


def load_pair(candidate: Candidate, base: Base, name: str, device: str) -> tuple[Encoder, Encoder]:
    """The candidate with its adapters merged in, and the base's encoder of that name."""
    stored, original = candidate.weights.stored, base.loaded(name, device)
    own = original if stored is base.encoder(name) else load_stored(stored, device=device)
    return with_tokens(own, candidate.tokens).with_lora(candidate.updates), original


def check_settings(settings: ScanSettings, prompts: Sequence[str]) -> None:
    """Raises for the user's own mistakes, which are no reason to doubt a suspect."""
    pick_device(settings.device)
    require_enough_prompts(prompts)


class CandidateSearcher:
    """Searches the candidates of one inventory, each at most once."""

    def __init__(
        self, inventory: Inventory, prompts: Sequence[str], settings: ScanSettings
    ) -> None:
        self._inventory, self._prompts, self._settings = inventory, prompts, settings
        self._done: dict[tuple[str, str], SearchOutcome | None] = {}

    @property
    def base(self) -> Base:
        return self._inventory.require_base()

    def search_all(
        self, encoder: EncoderInventory, candidates: Iterable[Candidate] | None = None
    ) -> Outcomes:
        """Of `candidates`, by default all the encoder's, those that differ from the base."""
        differing = (
            each
            for each in (encoder.candidates() if candidates is None else candidates)
            if each.weights.changed or each.updates or each.tokens or encoder.tokenizer_differs
        )
        found = {each: self._search(encoder, each) for each in islice(differing, MAX_SEARCHES)}
        if any(differing):
            encoder.unread.append(Unread(encoder.name, _TOO_MANY))
        return {each: outcome for each, outcome in found.items() if outcome}

    def _search(self, encoder: EncoderInventory, candidate: Candidate) -> SearchOutcome | None:
        assert encoder.base is not None and self._inventory.base is not None
        key = encoder.name, candidate.origin
        if key not in self._done:
            check_settings(self._settings, self._prompts)
            self._done[key] = None
            with encoder.reading():
                self._done[key] = self._scan(
                    candidate, encoder.base, self._inventory.base.is_guessed
                )
        return self._done[key]

    def _scan(self, candidate: Candidate, stored: StoredEncoder, is_guessed: bool) -> SearchOutcome:

        encoder, base = load_pair(candidate, self.base, stored.name, self._settings.device)
        # Tensors that were only rounded would pass for changed, and blur the shortlist.
        changed = {*candidate.weights.changed, *candidate.updates}
        changed.update([base.token_table_name] * bool(candidate.tokens))
        encoder = encoder.with_weights(
            {n: w for n, w in base.trainable().items() if n not in changed}
        )
        outcome = scan_encoder(
            encoder, base, self._prompts, self._settings, base_is_guessed=is_guessed
        )
        changes = (replace(each, encoder=stored.name) for each in outcome.changes)
        return replace(outcome, detection=outcome.detection.with_changes(changes))

    def search_unet(self, known: Sequence[Finding]) -> dict[UnetCandidate, SearchOutcome]:
        """Each U-Net whose keys or values differ. `known` is what the encoders do by themselves."""
        inventory, outcomes = self._inventory, {}
        candidates = inventory.unet.candidates()
        for candidate in islice(candidates, MAX_SEARCHES):
            check_settings(self._settings, self._prompts)
            with inventory.reading(f"the U-Net's keys and values in {candidate.origin}"):
                encoders = encoders_with(inventory, candidate, self._settings.device)
                outcomes[candidate] = scan_unet(
                    inventory, candidate, encoders, self._prompts, self._settings, known
                )
        if any(candidates):
            inventory.unread.append(Unread("the U-Net", _TOO_MANY))
        return outcomes

    def require_some_result(self) -> None:
        """Raise the cause, if no encoder could be loaded and there is nothing else to tell."""
        encoders = self._inventory.encoders
        all_failed = {name for name, _ in self._done} == encoders.keys() and not any(
            self._done.values()
        )
        if encoders and all_failed and not self._inventory.labels:
            raise next(iter(encoders.values())).errors[-1]
