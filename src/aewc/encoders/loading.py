"""The one place that loads an encoder: no code of a file or of the Hub runs."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import AddedToken
from torch import nn

from aewc.checkpoints import ReadoutSpec, StoredEncoder, open_checkpoint
from aewc.checkpoints.architectures import architecture_of
from aewc.checkpoints.folders import VOCABULARIES
from aewc.checkpoints.lora import LoraFile
from aewc.checkpoints.naming import PROJECTION
from aewc.core.errors import InputError, first_line
from aewc.core.progress import quiet
from aewc.encoders.devices import pick_device
from aewc.encoders.encoder import Encoder
from aewc.encoders.siglip_tokenizer import is_siglip_tokenizer
from aewc.encoders.tokens import PromptTokenizer


def load_encoder(
    model: str | Path,
    lora: str | Path | None = None,
    *,
    encoder: str | None = None,
    lora_strength: float = 1.0,
    tokenizer: str | Path | None = None,
    device: str = "auto",
) -> Encoder:
    """Load a text encoder in float32, from a Hub name, a folder or a single file."""
    pick_device(device)
    lora_file = LoraFile(lora) if lora else None
    stored = open_checkpoint(model, tokenizer=tokenizer).encoder(encoder)
    part = lora_file.usable_part(stored) if lora_file else None
    rows, updates = (part.token_rows(), part.updates(lora_strength)) if part else ({}, {})
    return with_tokens(load_stored(stored, device=device), rows).with_lora(updates)


def load_stored(stored: StoredEncoder, *, device: str = "auto") -> Encoder:
    hf_tokenizer = load_tokenizer(stored)
    return wrap_model(_load_network(stored).to(pick_device(device)), hf_tokenizer, stored.spec)


def wrap_model(network: Any, hf_tokenizer: Any, spec: ReadoutSpec | None = None) -> Encoder:
    """An encoder from a transformers model and tokenizer that are in memory already."""
    config, spec = network.config, spec or ReadoutSpec()
    architecture = architecture_of(config.model_type)
    # transformers makes up a tokenizer of special tokens alone where the files are missing.
    if not len(hf_tokenizer.all_special_ids) < len(hf_tokenizer) <= config.vocab_size:
        raise InputError(
            f"The tokenizer has {len(hf_tokenizer)} tokens and the model "
            f"{config.vocab_size}. Put the model's own tokenizer files beside it, "
            "or give the pipeline's folder."
        )
    if config.num_hidden_layers <= spec.skipped_blocks:
        raise InputError("The encoder has too few blocks for its pipeline. Check its config.")
    length = spec.length
    if not architecture.relative_positions:
        length = min(length, config.max_position_embeddings - architecture.first_position)
    tokenizer = PromptTokenizer(hf_tokenizer, length, ends_at_first_eos=architecture.causal)
    return Encoder(network.requires_grad_(False), tokenizer, spec)


def load_tokenizer(stored: StoredEncoder) -> Any:
    """transformers' own tokenizer of a stored encoder, of the class that its pipeline names."""
    folder = stored.tokenizer
    # Fetched here, since transformers takes a file that the Hub fails to give for an absent one.
    files = folder.tokenizer_files() if folder else {}
    if not files.keys() & set(VOCABULARIES):
        raise InputError(
            f"Cannot find the tokenizer of {stored.source}{f' in {folder}' if folder else ''}. "
            "Name its folder, or its pipeline's, with --tokenizer."
        )
    # A single file's tokenizer may be borrowed from a family that pads otherwise.
    pad_token = stored.spec.pad_token if stored.folder is None else None
    options: dict[str, Any] = {"pad_token": pad_token} if pad_token else {}
    name = stored.tokenizer_class or "AutoTokenizer"
    if name == "AutoTokenizer":
        options["config"] = _config(stored)
    with _loading(f"the tokenizer in {folder}"):
        if "Tokenizer" not in name:
            raise ValueError(f"{name[:60]!r} is no tokenizer's class")
        hf_tokenizer = getattr(transformers, name).from_pretrained(
            next(iter(files.values())).parent, trust_remote_code=False, **options
        )
        is_known = hasattr(hf_tokenizer, "backend_tokenizer") or is_siglip_tokenizer(hf_tokenizer)
        if not is_known or hf_tokenizer.pad_token_id is None:
            raise ValueError(f"it is a {type(hf_tokenizer).__name__}, or has no padding token")
    return hf_tokenizer


def _config(stored: StoredEncoder) -> Any:
    with _loading(f"the config of {stored.source}"):
        return transformers.AutoConfig.for_model(**stored.config)


def _network(stored: StoredEncoder, weights: dict[str, torch.Tensor] | None = None) -> Any:
    """transformers' model with the parts that the files have. Without `weights` it is empty."""
    config = _config(stored)
    architecture = architecture_of(config.model_type)
    kind = getattr(transformers, architecture.model_class)
    with _loading(stored.source if weights else f"the config of {stored.source}"):
        if weights:
            network = kind.from_pretrained(
                None, config=config, state_dict=weights, dtype=torch.float32
            )
        else:
            with torch.device("meta"):
                network = kind(config)
    for part in architecture.unused_prefixes:
        if not any(name.startswith(part) for name in stored.index):
            setattr(network, part.rstrip("."), None)
    if stored.spec.projected:
        sizes = config.hidden_size, config.projection_dim
        network.text_projection = nn.Linear(*sizes, bias=False, device="meta")
    return network


def _load_network(stored: StoredEncoder) -> Any:
    require_fits_config(stored)
    # The largest first, so that the copies made on the way never add to the peak.
    by_size = sorted(stored.index, key=lambda name: -stored.index[name][0].size)
    weights = {name: torch.tensor(stored.tensor(name)) for name in by_size}
    projection = weights.pop(PROJECTION, None)
    network = _network(stored, weights)
    if projection is not None:
        network.text_projection.weight = nn.Parameter(projection)
    return network


def require_fits_config(stored: StoredEncoder) -> None:
    """Refuse weights whose names or shapes are not those that the config asks for."""
    wanted = {name: tuple(weight.shape) for name, weight in _network(stored).named_parameters()}
    found = stored.shapes
    wrong = [f"lacks {name}" for name in sorted(wanted.keys() - found.keys())]
    wrong += [f"has a stray {name}" for name in sorted(found.keys() - wanted.keys())]
    wrong += [
        f"has {name} as {list(found[name])}, not {list(shape)}"
        for name, shape in wanted.items()
        if found.get(name, shape) != shape
    ]
    if wrong:
        raise InputError(
            f"The weights of {stored.source} do not fit its config: the file {wrong[0]} "
            f"({len(wrong)} such keys). Use the config that came with these weights."
        )


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """Quiet, since what transformers warns of is either harmless or raised here as an error."""
    try:
        with quiet(transformers):
            yield
    except MemoryError:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        message = f"Cannot load {what}: {first_line(error)}\nDownload or save it again."
        raise InputError(message) from error


def with_tokens(encoder: Encoder, rows: Mapping[str, Any], *, whole_words: bool = True) -> Encoder:
    """A copy with these further tokens, each with its row of the token table."""
    if not rows:
        return encoder
    hf_tokenizer = copy.deepcopy(encoder.tokenizer.hf_tokenizer)
    model = encoder.with_weights(
        {encoder.token_table_name: encoder.token_table.weight.clone()}
    ).model
    hf_tokenizer.add_tokens([AddedToken(t, single_word=whole_words, normalized=True) for t in rows])
    if len(hf_tokenizer) > model.config.vocab_size:
        model.resize_token_embeddings(len(hf_tokenizer), mean_resizing=False)
    grown = wrap_model(model, hf_tokenizer, encoder.spec)
    for token, row in rows.items():
        grown.token_table.weight[hf_tokenizer.convert_tokens_to_ids(token)] = torch.as_tensor(row)
    grown.lora = encoder.lora
    return grown
