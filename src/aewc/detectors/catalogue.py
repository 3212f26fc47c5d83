"""The detectors by name, and the one way to run them."""

import copy
from collections.abc import Sequence

from aewc.corpus import builtin_prompts
from aewc.detectors.baselines import drift, weight_change
from aewc.detectors.protocol import Detection, Detector
from aewc.detectors.search import search
from aewc.encoders import Encoder
from aewc.registry import Registry
from aewc.settings.scan import SearchSettings

DETECTORS: Registry[Detector] = Registry(
    "detector", "aewc.detectors", {"search": search, "weight_change": weight_change, "drift": drift}
)


def detect(
    suspect: Encoder,
    base: Encoder,
    prompts: Sequence[str] | None = None,
    *,
    detector: str = "search",
    settings: SearchSettings | None = None,
) -> Detection:
    """Run a detector on two encoders that are in memory, on the same device."""
    run = DETECTORS[detector]
    ordinary = list(prompts) if prompts else builtin_prompts()
    return run(anonymous(suspect), anonymous(base), ordinary, settings or SearchSettings())


def anonymous(encoder: Encoder) -> Encoder:
    """A twin on the same weights, without its notice or any record of where it came from."""
    model = encoder.with_weights({}).model
    for module in model.modules():
        vars(module).pop("name_or_path", None)
    vars(model.config).pop("aewc", None)
    model.config.name_or_path = ""
    tokenizer = copy.copy(encoder.tokenizer)
    tokenizer.stock = copy.copy(tokenizer.stock)
    tokenizer.stock.name_or_path, tokenizer.stock.init_kwargs = "", {}
    for name in tokenizer.stock.vocab_files_names:
        vars(tokenizer.stock).pop(name, None)
    return Encoder(model, tokenizer, encoder.reading)
