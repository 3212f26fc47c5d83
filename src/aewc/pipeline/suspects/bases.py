"""Which published model a suspect probably came from. Nothing that it says of itself is used."""

from pathlib import Path

from aewc.checkpoints import Checkpoint
from aewc.checkpoints.lora import PEFT_CONFIG
from aewc.checkpoints.lora_keys import OTHER_METHODS, parse_key
from aewc.checkpoints.pipelines import BASES
from aewc.checkpoints.tensor_files import TensorFile
from aewc.settings import SMALL_MODEL

_BY_SHAPE = {("bert", 384, 6): SMALL_MODEL}
_FLUX_MARKS = ("double_blocks", "single_blocks", "single_transformer_blocks")
_SD3_MARKS = ("joint_blocks", "transformer.transformer_blocks")
_FAMILY_BY_WIDTH = {1280: "sdxl", 1024: "sd21", 768: "sd15"}


def is_lora(source: str) -> bool:
    path = Path(source)
    if path.is_dir():
        is_model = any((path / name).is_file() for name in ("config.json", "model_index.json"))
        marks = (PEFT_CONFIG, "pytorch_lora_weights.safetensors")
        return not is_model and any((path / name).is_file() for name in marks)
    if not (path.is_file() and path.suffix == ".safetensors"):
        return False
    keys = list(TensorFile(path).spans)
    factors = [key for key in keys if parse_key(key).part or any(m in key for m in OTHER_METHODS)]
    return 2 * len(factors) > len(keys)


def has_text_part(lora: Path) -> bool:
    return any(parse_key(key).slot is not None for key in TensorFile(lora).spans)


def base_of_checkpoint(checkpoint: Checkpoint) -> str | None:
    if checkpoint.default_base:
        return checkpoint.default_base
    config = checkpoint.encoder(checkpoint.encoders[0]).config
    shape = config["model_type"], config.get("hidden_size", 0), config.get("num_hidden_layers", 0)
    return _BY_SHAPE.get(shape)


def base_of_lora(lora: Path) -> str | None:
    spans = TensorFile(lora).spans
    for family, marks in (("flux", _FLUX_MARKS), ("sd3", _SD3_MARKS)):
        if any(mark in key for key in spans for mark in marks):
            return BASES[family]
    widths = {
        span.shape[-1]
        for key, span in spans.items()
        if "self_attn" in key and span.shape and parse_key(key).part == "down"
    }
    return next((BASES[name] for width, name in _FAMILY_BY_WIDTH.items() if width in widths), None)
