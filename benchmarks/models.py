"""The two encoders that are timed, and the flags that say where they are."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from aewc.core.defaults import DEFAULT_MODEL, SMALL_MODEL


def add_model_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--prompts", nargs="+", default=[], help="default: the built-in set")
    parser.add_argument("--models", nargs="+", default=["minilm", "clip"])
    parser.add_argument("--minilm", default=SMALL_MODEL)
    parser.add_argument(
        "--clip-tokenizer",
        default=DEFAULT_MODEL,
        help="a pipeline whose tokenizer the CLIP shape takes; its weights are random",
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")


def model_paths(flags: Namespace, scratch: Path) -> dict[str, str]:
    return {
        name: flags.minilm if name == "minilm" else save_clip_shape(flags.clip_tokenizer, scratch)
        for name in flags.models
    }


def save_clip_shape(pipeline: str, folder: Path) -> str:
    """Stable Diffusion 1.5's 123M-parameter text encoder, with random weights."""
    import torch
    from transformers import AutoTokenizer, CLIPTextConfig, CLIPTextModel

    config = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    torch.manual_seed(0)
    CLIPTextModel(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(pipeline, subfolder="tokenizer").save_pretrained(folder)
    return str(folder)
