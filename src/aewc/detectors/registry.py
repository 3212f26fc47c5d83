"""The detectors by name, and the one way to run them."""

import copy
from collections.abc import Sequence

from aewc.core.plugins import Registry
from aewc.corpus import builtin_prompts
from aewc.detectors.protocol import Detection, Detector, SearchSettings
lazy from aewc.encoders import Encoder

DETECTORS: Registry[Detector] = Registry(
    "detector",
    "aewc.detectors",
    {
        "search": "aewc.detectors.search.search:search",
        "weight_change": "aewc.detectors.baselines:weight_change",
        "drift": "aewc.detectors.baselines:drift",
    },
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
    """A copy on the same weights, without its notice or any record of where it came from."""
    clone = encoder.with_weights({})
    model = clone.model
    for module in model.modules():
        vars(module).pop("name_or_path", None)
    vars(model.config).pop("aewc", None)
    model.config.name_or_path = ""
    tokenizer = clone.tokenizer = copy.copy(encoder.tokenizer)
    tokenizer.hf_tokenizer = copy.copy(tokenizer.hf_tokenizer)
    tokenizer.hf_tokenizer.name_or_path, tokenizer.hf_tokenizer.init_kwargs = "", {}
    for name in tokenizer.hf_tokenizer.vocab_files_names:
        vars(tokenizer.hf_tokenizer).pop(name, None)
    clone.lora = {}
    return clone
