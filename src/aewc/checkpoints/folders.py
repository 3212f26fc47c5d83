"""A model's folder, on disk or on the Hub. From the Hub only the files that are asked for come."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from aewc.checkpoints.hub import hub_is_out_of_reach
from aewc.errors import InputError

MOST_JSON_BYTES = 4 * 2**20
MOST_TOKENIZER_BYTES = 64 * 2**20
MOST_SHARDS = 64
VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "spiece.model")
TOKENIZER_FILES = (
    *VOCABULARIES,
    *("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
VARIANTS = ("", ".fp16", ".bf16")


@dataclass(frozen=True)
class Folder:
    source: str  # a path or a Hub name
    subfolder: str = ""

    def __truediv__(self, subfolder: str) -> "Folder":
        return Folder(self.source, subfolder)

    def __str__(self) -> str:
        return str(Path(self.source, self.subfolder))

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_dir()

    @property
    def is_offline(self) -> bool:
        """Whether only files on this machine can be had."""
        return self.is_local or hub_is_out_of_reach()

    def find(self, name: str) -> Path | None:
        if self.is_local:
            path = Path(self.source, self.subfolder, name)
            return path if path.is_file() else None
        if Path(self.source).exists() or self.source.endswith(".safetensors"):
            return None
        from huggingface_hub import errors, hf_hub_download

        file = str(PurePosixPath(self.subfolder, name))
        try:
            return Path(hf_hub_download(self.source, file, local_files_only=self.is_offline))
        except (errors.EntryNotFoundError, errors.HfHubHTTPError, errors.HFValidationError):
            return None

    def json(self, name: str) -> dict[str, Any] | None:
        path = self.find(name)
        return None if path is None else read_json_object(path)

    def tokenizer_files(self) -> list[Path | None]:
        """Each of `TOKENIZER_FILES`, or None where it is absent. One that is too large raises."""
        paths = [self.find(name) for name in TOKENIZER_FILES]
        for path in filter(None, paths):
            require_at_most(path, MOST_TOKENIZER_BYTES)
        return paths

    def weight_files(self, variant: str) -> list[Path]:
        """One file or its shards; none if the folder lacks this variant."""
        if whole := self.find(f"model{variant}.safetensors"):
            return [whole]
        index = self.json(f"model.safetensors.index{variant}.json")
        if index is None:
            return []
        placement = index.get("weight_map")
        names = sorted(set(map(str, placement.values()))) if isinstance(placement, dict) else []
        if not 0 < len(names) <= MOST_SHARDS or any(name != Path(name).name for name in names):
            raise InputError(
                f"The index in {self} must name 1 to {MOST_SHARDS} shards in that same folder. "
                "Download or save the model again."
            )
        return [self._shard(name) for name in names]

    def _shard(self, name: str) -> Path:
        path = self.find(name)
        if path is None:
            raise InputError(f"{self} lacks the shard {name}. Download or save the model again.")
        return path


def read_json_object(path: Path) -> dict[str, Any]:
    require_at_most(path, MOST_JSON_BYTES)
    return parse_json_object(path.read_bytes(), path)


def parse_json_object(text: str | bytes, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(text)
        if not isinstance(content, dict):
            raise ValueError("it is no JSON object")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Download or save it again.") from error
    return content


def require_at_most(path: Path, most_bytes: int) -> None:
    if path.stat().st_size > most_bytes:
        raise InputError(
            f"{path} is larger than {most_bytes // 2**20} MiB, the most that aewc reads of such "
            "a file. Use the one that came with the model."
        )
