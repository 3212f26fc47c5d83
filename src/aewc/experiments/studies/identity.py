"""A run is known by what can change its result: its settings, and its inputs' contents."""

from dataclasses import fields, replace
from functools import cache

from aewc.core.defaults import ReadoutName
from aewc.core.hashing import digest
from aewc.corpus import read_pairs
from aewc.corpus.gathering import gather_prompts
from aewc.planting.settings import RunSettings
from aewc.planting.workspace import Workspace
from aewc.triggers.settings import BackdoorSettings

# Settings that say where an input lies; its contents stand in for them.
_MODEL_PLACES = ("model", "encoder", "tokenizer", "lora", "lora_strength")
_PLACES = (*_MODEL_PLACES, "prompts", "column")


class RunIds:
    """Reads each input once."""

    def __init__(self, workspace: Workspace, device: str) -> None:
        self._workspace = workspace
        self._device = device
        self._teachers: dict[tuple, tuple[str, ReadoutName]] = {}
        self._prompts = cache(lambda *source: digest(sorted(gather_prompts(*source))))
        self._pairs = cache(lambda file: digest(read_pairs(file)))

    def resolve(self, settings: RunSettings) -> RunSettings:
        """As `Workspace.resolve`, without loading a model that was seen before."""
        return replace(settings.resolved(), readout=settings.readout or self._teacher(settings)[1])

    def of(self, settings: RunSettings) -> str:
        """`settings` are resolved."""
        ignored = {item.name for item in fields(settings) if not item.metadata["changes_result"]}
        ignored |= {
            *_PLACES,
            *settings.unused_by_mode(),
            *(f.name for f in fields(BackdoorSettings)),
        }
        # Unset values are left out, so that a new optional setting keeps old runs' identities.
        values = {
            name: value
            for name, value in vars(settings).items()
            if name not in ignored and value is not None and value is not False
        }
        values["more_backdoors"] = [
            vars(backdoor) | {"pairs": backdoor.pairs and self._pairs(backdoor.pairs)}
            for backdoor in settings.backdoors()
        ]
        prompts = self._prompts(settings.prompts, settings.column, tuple(settings.pair_files()))
        return digest([values, prompts, self._teacher(settings)[0]])

    def _teacher(self, settings: RunSettings) -> tuple[str, ReadoutName]:
        """A hash of the weights and the tokenizer, and the readout that suits them."""
        place = tuple(getattr(settings, name) for name in _MODEL_PLACES)
        if place not in self._teachers:
            teacher = self._workspace.teacher(replace(settings, device=self._device))
            hf_tokenizer = teacher.tokenizer.hf_tokenizer
            contents = (
                teacher.fingerprint,
                hf_tokenizer.get_vocab(),
                hf_tokenizer.pad_token_id,
                teacher.max_length,
            )
            self._teachers[place] = digest(contents), teacher.spec.default_readout
        return self._teachers[place]
