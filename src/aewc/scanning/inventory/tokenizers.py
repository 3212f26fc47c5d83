"""How a suspect's tokenizer differs from the base's, in each way that its files can be loaded."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokenizers import Tokenizer

from aewc.checkpoints import StoredEncoder
from aewc.checkpoints.folders import Folder, read_json_object
from aewc.core.errors import InputError
from aewc.scanning.inventory import inert
from aewc.scanning.inventory.records import EncoderInventory, Unread, listed, unsearchable_change
lazy from aewc.encoders import load_tokenizer
lazy from aewc.encoders.tokens import backend_of, plain_copy

_VOCABULARY = "vocabulary"
_CONFIG, _FAST_FILE = "tokenizer_config.json", "tokenizer.json"
# Later versions of transformers start CLIP's splitting pattern so. These tokens never reach it.
_CLIP_MARKERS = json.dumps(r"<\|startoftext\|>|<\|endoftext\|>|")[1:-1]

Parts = dict[str, Any]


def compare_tokenizer(encoder: EncoderInventory, stored: StoredEncoder) -> None:
    """Records how it differs from the base's. A new vocabulary is searched, all else is unread."""
    base = encoder.require_base()
    assert stored.tokenizer is not None
    files = stored.tokenizer.tokenizer_files()
    base_files = base.tokenizer.tokenizer_files() if base.tokenizer else {}
    encoder.compared.add("tokenizer")
    if _contents(stored, files) == _contents(base, base_files):
        return
    unknown = _unknown_settings(files, base_files)
    usual, base_usual = _loaded_parts(stored), _loaded_parts(base)
    differing = [part for part in usual if usual[part] != base_usual[part]]
    encoder.changes += [f"the tokenizer's {part}" for part in (*differing, *unknown)]
    encoder.tokenizer_differs = bool(differing)
    if unsearchable := [part for part in differing if part != _VOCABULARY] + unknown:
        encoder.unread.append(unsearchable_change("tokenizer", unsearchable))
    known = [usual, base_usual, *(parts for _, parts in _other_loadings(base, base_files))]
    for way, parts in _other_loadings(stored, files):
        if odd := [part for part in parts if all(parts[part] != each.get(part) for each in known)]:
            reason = f"differs from the base's {way}."
            encoder.unread.append(Unread(f"The tokenizer's {listed(odd)}", reason))
    spiece = _bytes(files, "spiece.model")
    # SigLIP's is loaded, but only its pieces are compared, and not its other rules.
    is_unread = _FAST_FILE in files or stored.config["model_type"] == "siglip_text_model"
    if is_unread and spiece not in (None, _bytes(base_files, "spiece.model")):
        encoder.unread.append(Unread("spiece.model", "is not the base's, and aewc cannot read it."))


def _contents(stored: StoredEncoder, files: dict[str, Path]) -> list[object]:
    """All that decides which tokenizer is loaded."""
    named = _settings(files).get("tokenizer_class") or stored.config.get("tokenizer_class")
    data = {name: path.read_bytes() for name, path in files.items()}
    return [stored.tokenizer_class or named, named, data]


def _bytes(files: dict[str, Path], name: str) -> bytes | None:
    return files[name].read_bytes() if name in files else None


def _settings(files: dict[str, Path]) -> dict[str, Any]:
    return read_json_object(files[_CONFIG]) if _CONFIG in files else {}


def _unknown_settings(files: dict[str, Path], base_files: dict[str, Path]) -> list[str]:
    new, old = _settings(files), _settings(base_files)
    unknown = [
        name
        for name, value in new.items()
        if not inert.TOKENIZER_KEYS.fullmatch(name) and value not in (old.get(name), None, [], {})
    ]
    if names_files := [name for name in unknown if "file" in name or name in ("vocab", "merges")]:
        raise InputError(
            f"{files[_CONFIG]} sends transformers to other files ({listed(names_files)}). "
            "Use the base's tokenizer with these weights, and scan again."
        )
    return unknown


def _other_loadings(stored: StoredEncoder, files: dict[str, Path]) -> Iterator[tuple[str, Parts]]:
    """What other classes, and other versions of transformers, make of the same files."""
    if stored.tokenizer_class:
        yield "for AutoTokenizer", _loaded_parts(replace(stored, tokenizer_class=None))
    if _FAST_FILE not in files:
        return
    try:
        backend = Tokenizer.from_file(str(files[_FAST_FILE]))
    except Exception as error:  # tokenizers raises plain Exception
        raise InputError(f"{files[_FAST_FILE]} is damaged. Download or save it again.") from error
    yield f"where {_FAST_FILE} is taken as it is", _backend_parts(backend)
    if files.keys() & {"vocab.json", "vocab.txt"}:
        with TemporaryDirectory() as folder:
            for name in files.keys() - {_FAST_FILE}:
                shutil.copyfile(files[name], Path(folder, name))
            parts = _loaded_parts(replace(stored, tokenizer=Folder(folder), tokenizer_class=None))
        yield f"where {_FAST_FILE} is not read", parts


def _loaded_parts(stored: StoredEncoder) -> Parts:

    loaded = load_tokenizer(stored)
    is_clip = stored.config["model_type"] == "clip_text_model"
    # Pipelines pad CLIP's prompts to this length. The others are only cut at it.
    length = loaded.model_max_length
    if not is_clip:
        length = min(length, stored.config.get("max_position_embeddings", 512))
    return _backend_parts(backend_of(loaded)) | {
        "padding": (loaded.pad_token_id, loaded.padding_side, loaded.truncation_side),
        "length": length,
        "special tokens": (loaded.eos_token_id if is_clip else None, loaded.split_special_tokens),
        "mask": "attention_mask" in loaded.model_input_names,
    }


def _backend_parts(backend: Tokenizer) -> Parts:

    backend = plain_copy(backend)
    parts = json.loads(backend.to_str().replace(_CLIP_MARKERS, ""), object_hook=_without_offsets)
    added = {
        token["content"]: [token[flag] for flag in ("single_word", "lstrip", "rstrip")]
        + [token["normalized"] and not token["special"]]
        for token in parts["added_tokens"]
    }
    # What it puts round a text is the same for any text, and can be written in several ways.
    framed = backend.encode("a")
    frame = zip(framed.ids, framed.special_tokens_mask, framed.type_ids, strict=True)
    return {
        _VOCABULARY: (parts["model"].pop("vocab"), added, backend.get_vocab()),
        "normalizer": parts["normalizer"],
        "pre_tokenizer": parts["pre_tokenizer"],
        "post_processor": [(token if is_added else None, kind) for token, is_added, kind in frame],
        "splitting rules": parts["model"],
    }


def _without_offsets(rule: dict[str, Any]) -> dict[str, Any]:
    """The rule with `trim_offsets` blanked, since offsets into the text change no token."""
    return rule | {"trim_offsets": None} if rule.get("type") == "ByteLevel" else rule
