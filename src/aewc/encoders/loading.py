"""The one place that loads an encoder: no pickle, no remote code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers.utils import cached_file, logging

from aewc.encoders.devices import pick_device
from aewc.encoders.encoder import Encoder
from aewc.encoders.families import family_of
from aewc.encoders.tokens import PromptTokenizer
from aewc.errors import InputError

PROMPT_LENGTH = 77
_HARMLESS_EXTRA_KEYS = ("position_ids", "logit_scale", "text_projection", "cls.", "lm_head.")


def load_encoder(model: str | Path, *, device: str = "auto") -> Encoder:
    """Load a text encoder in float32, from a Hub name, its own folder or a pipeline's."""
    target = pick_device(device)
    source = str(model)
    with _quiet_transformers():
        is_pipeline = _has_file(source, "model_index.json")
        folders = ("text_encoder", "tokenizer") if is_pipeline else ("", "")
        try:
            network = _load_network(source, folders[0])
            stock = transformers.AutoTokenizer.from_pretrained(
                source, subfolder=folders[1], trust_remote_code=False
            )
        except InputError:
            raise
        except (OSError, ValueError, RuntimeError, SafetensorError, StrictDataclassError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Cannot load {source}: {cause}\nIt needs a whole config.json, "
                "model.safetensors and tokenizer. Download or save it again."
            ) from error
    return wrap_model(network.to(target), stock)


def wrap_model(network: Any, stock_tokenizer: Any) -> Encoder:
    """An encoder from a transformers model and tokenizer that are in memory already."""
    family = family_of(network.config)
    # transformers makes up a tokenizer of special tokens alone where the files are missing.
    if not len(stock_tokenizer.all_special_ids) < len(stock_tokenizer) <= network.config.vocab_size:
        raise InputError(
            f"The tokenizer has {len(stock_tokenizer)} tokens and the model "
            f"{network.config.vocab_size}. Put the model's own tokenizer files beside it, "
            "or give the pipeline's folder."
        )
    length = min(PROMPT_LENGTH, network.config.max_position_embeddings - family.first_position)
    tokenizer = PromptTokenizer(stock_tokenizer, length, ends_at_first_eos=family.causal)
    return Encoder(network.requires_grad_(False), tokenizer)


def _has_file(source: str, name: str) -> bool:
    if Path(source).is_dir():
        return (Path(source) / name).is_file()
    unreachable = InputError(
        f"Cannot find the model {source}: it is no folder, and the Hub did not give it. "
        "Check the name, the connection and `hf auth login`, or give a folder."
    )
    if Path(source).exists() or source.count("/") > 1 or source.startswith((".", "/", "~")):
        raise unreachable
    for candidate in (name, "config.json"):
        try:
            cached_file(source, candidate)
        except OSError:
            continue
        return candidate == name
    raise unreachable


def _load_network(source: str, subfolder: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(
        source, subfolder=subfolder, trust_remote_code=False
    )
    family = family_of(config)
    network, report = getattr(transformers, family.model_class).from_pretrained(
        source,
        subfolder=subfolder,
        config=config,
        dtype=torch.float32,
        use_safetensors=True,
        output_loading_info=True,
    )
    missing = sorted(report["missing_keys"])
    for part in family.unread:
        if any(key.startswith(part) for key in missing):
            setattr(network, part.rstrip("."), None)
    wrong = [f"lacks {key}" for key in missing if not key.startswith(family.unread)]
    wrong += [
        f"has a stray {key}"
        for key in sorted(report["unexpected_keys"])
        if not any(part in key for part in _HARMLESS_EXTRA_KEYS)
    ]
    if wrong:
        raise InputError(
            f"The weights of {source} do not fit its config: the file {wrong[0]} "
            f"({len(wrong)} such keys). Use the config that came with these weights."
        )
    return network


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """What its load report warns of is either harmless or raised here as an error."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
