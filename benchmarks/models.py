"""The two encoders that are timed, and the flags that say where they are."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Any

from aewc.core.defaults import SMALL_MODEL
from aewc.corpus import builtin_prompts
from rigs.miniature import STORED


def add_model_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--prompts", nargs="+", default=[], help="default: the built-in set")
    parser.add_argument("--models", nargs="+", default=["minilm", "clip"])
    parser.add_argument("--minilm", default=SMALL_MODEL)
    parser.add_argument(
        "--clip-tokenizer",
        help="a pipeline whose tokenizer the CLIP shape takes; default: a made-up one of its size",
    )
    parser.add_argument("--clip-width", type=int, default=768, help="less, to try a benchmark out")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")


def model_paths(flags: Namespace, scratch: Path) -> dict[str, str]:
    return {
        name: flags.minilm
        if name == "minilm"
        else save_clip_shape(flags.clip_tokenizer, scratch, flags.clip_width)
        for name in flags.models
    }


def save_clip_shape(pipeline: str | None, folder: Path, width: int = 768) -> str:
    """Stable Diffusion 1.5's 123M-parameter text encoder, with random weights."""
    import torch
    from transformers import AutoTokenizer, CLIPTextConfig, CLIPTextModel

    tokenizer = AutoTokenizer.from_pretrained(pipeline or STORED / "base", subfolder="tokenizer")
    config = CLIPTextConfig(
        hidden_size=width, intermediate_size=4 * width, num_attention_heads=max(1, width // 64)
    )
    if pipeline is None:
        tokenizer = _made_up_like(tokenizer, config.vocab_size)
        config.eos_token_id = tokenizer.eos_token_id
    torch.manual_seed(0)
    CLIPTextModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def _made_up_like(tokenizer: Any, size: int) -> Any:
    """One that needs no download: it knows the built-in prompts' words, and random ones."""
    random = Random(0)
    words = ["".join(random.choices(ascii_lowercase, k=5)) for _ in range(size)]
    made = tokenizer.train_new_from_iterator(builtin_prompts() + words, size, show_progress=False)
    made.model_max_length = 77
    return made
