"""The notice by which a file says that a backdoor was planted in it, or removed."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aewc.checkpoints.tensor_files import TensorFile

_MAX_WORD_LENGTH = 200


def notice_in_config(config: Mapping[str, Any]) -> dict[str, Any]:
    notice = config.get("aewc")
    said_outright = {"backdoored": True} if config.get("backdoored") is True else {}
    return (notice if isinstance(notice, dict) else {}) | said_outright


def notice_in_file(file: TensorFile) -> dict[str, Any]:
    """The notice in a file's header. One that is no JSON object is kept as text."""
    text = file.metadata.get("aewc", "{}")
    with suppress(ValueError, RecursionError):
        if isinstance(notice := json.loads(text), dict):
            return notice
    return {"earlier_notice": text}


def with_repair(notice: Mapping[str, Any], repair: Mapping[str, Any]) -> dict[str, Any]:
    """The notice with one more repair. A planted model still says that it was planted."""
    return {**notice, "repairs": [*_objects(notice, "repairs"), repair]}


def says_repaired(notice: Mapping[str, Any]) -> bool:
    """Whether a repair unlearned a backdoor, and the last repair found none left."""
    repairs = [_objects(repair, "parts") for repair in _objects(notice, "repairs")]
    was_trained = any(part.get("unlearned") for parts in repairs for part in parts)
    return was_trained and all(part.get("verdict") != "backdoor" for part in repairs[-1])


def described_backdoors(notice: Mapping[str, Any]) -> list[dict[str, str]]:
    """Each backdoor's trigger and target, as the notice words them."""
    backdoors = _objects(notice, "backdoors")
    return [{key: str(each.get(key)) for key in ("trigger", "target")} for each in backdoors]


def _objects(content: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    """The JSON objects listed under `key`. The notice is untrusted, so it may be anything."""
    items = content.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def listed_trigger_words(metadata: Mapping[str, str]) -> list[str]:
    """The trigger words in a file's header, as ModelSpec and the usual trainers write them."""
    keys = "modelspec.trigger_phrase", "ss_trigger_words", "trigger_words", "trigger_word"
    words = [
        word.strip(" []\"'") for key in keys for word in metadata.get(key, "")[:2000].split(",")
    ]
    words += _commonest_tags(metadata.get("ss_tag_frequency", "{}"))
    return [word for word in dict.fromkeys(words) if 0 < len(word) <= _MAX_WORD_LENGTH][:20]


def _commonest_tags(frequencies: str) -> list[str]:
    """kohya counts the tags of each folder of pictures. A trigger word is in all their captions."""
    try:
        folders = json.loads(frequencies).values()
        return [max(counts, key=counts.get).strip() for counts in folders if counts]
    except ValueError, TypeError, AttributeError, RecursionError:  # the header is untrusted
        return []
