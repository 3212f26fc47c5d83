"""A model's folder, on disk or on the Hub. From the Hub only the files that are asked for come."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from aewc.checkpoints import hub
from aewc.checkpoints.pickle_files import open_tensors
from aewc.checkpoints.tensor_files import SafetensorsFile, TensorFile
from aewc.core.errors import InputError

MAX_JSON_BYTES = 4 * 2**20
MAX_TOKENIZER_BYTES = 64 * 2**20
MAX_SHARDS = 64
MAX_FILES = 20_000
INDEX, CONFIG_FILE = "model_index.json", "config.json"
VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "spiece.model")
TOKENIZER_FILES = (
    *VOCABULARIES,
    *("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
VARIANTS = ("", ".fp16", ".bf16")
# What git and the Hub's client keep beside a download.
BOOKKEEPING_FOLDERS = {".git", ".cache", ".huggingface"}


@dataclass(frozen=True)
class Folder:
    """A directory of a model, local or in a Hub repository. `folder / name` is a component's."""

    source: str  # a path or a Hub name
    subfolder: str = ""

    def __truediv__(self, subfolder: str) -> Folder:
        return Folder(self.source, subfolder)

    def __str__(self) -> str:
        return str(Path(self.source, self.subfolder))

    @property
    def is_local(self) -> bool:
        return Path(self.source).is_dir()

    @property
    def is_offline(self) -> bool:
        """Whether only files on this machine can be had."""
        return self.is_local or hub.hub_is_unreachable()

    def _repo_path(self, name: str) -> str:
        return str(PurePosixPath(self.subfolder, name))

    def find(self, name: str) -> Path | None:
        """The file on this machine, downloaded if need be. None only if there is no such file."""
        if self.is_local:
            path = Path(self.source, self.subfolder, name)
            return path if os.path.isfile(path) else None  # noqa: PTH113 (too long a name raises)
        if os.path.lexists(self.source) and not Path(self.source).is_file():
            # Looked up on the Hub, such a name would give another model in its place.
            raise InputError(f"{self.source} is a broken link, or no ordinary file.")
        if Path(self.source).exists() or self.source.endswith(".safetensors"):
            return None
        return hub.download(self.source, self._repo_path(name))

    def require(self, name: str) -> Path:
        path = self.find(name)
        if path is None:
            raise InputError(f"{self} lacks the file {name}. Download or save the model again.")
        return path

    def has(self, name: str) -> bool:
        """Whether the file exists. Downloads nothing."""
        return self.find(name) is not None if self.is_offline else self._remote(name) is not None

    def _remote(self, name: str) -> hub.RemoteFile | None:
        return hub.file_info(self.source, self._repo_path(name))

    def list_files(self) -> list[str]:
        """The path of every file below the source. With no network, those in the Hub's cache."""
        if not self.is_offline:
            return sorted(hub.list_files(self.source))
        root = Path(self.source)
        if not self.is_local:
            root = (self.find(INDEX) or self.require(CONFIG_FILE)).parent
        names: list[str] = []
        # Loaders follow links, so this does. A loop of links ends at the limit.
        for count, (directory, folders, files) in enumerate(
            os.walk(root, onerror=_raise_unlistable, followlinks=True)
        ):
            here = Path(directory).relative_to(root)
            folders[:] = [name for name in folders if name not in BOOKKEEPING_FOLDERS]
            folders[:] = [name for name in folders if not _links_to_ancestor(Path(directory, name))]
            names += [(here / name).as_posix() for name in files]
            if len(names) + count > MAX_FILES:
                raise InputError(f"{self} holds over {MAX_FILES:,} files. Give one model's folder.")
        return sorted(names)

    def json(self, name: str) -> dict[str, Any] | None:
        path = self.find(name)
        return None if path is None else read_json_object(path)

    def tensors(self, name: str, *, download: bool = True) -> TensorFile:
        """Opens a weights file. Without `download`, safetensors on the Hub are read by range."""
        if download or self.is_offline or not name.endswith(".safetensors"):
            return open_tensors(self.require(name))
        inside = self._repo_path(name)
        return SafetensorsFile(
            Path(self.source, inside), partial(hub.read_range, self.source, inside)
        )

    def has_same_file(self, name: str, other: Folder) -> bool:
        """Whether both hold these very bytes under `name`. Large files are never downloaded."""
        if not (self.has(name) and other.has(name)):
            return False
        if self.is_offline and other.is_offline:
            return _same_bytes(self.require(name), other.require(name))
        return self._size(name) == other._size(name) and self._sha256(name) == other._sha256(name)

    def _size(self, name: str) -> int | None:
        if self.is_offline:
            return self.require(name).stat().st_size
        remote = self._remote(name)
        return remote.size if remote else None

    def _sha256(self, name: str) -> str:
        remote = None if self.is_offline else self._remote(name)
        if remote and remote.etag and len(remote.etag) == 64:
            return remote.etag
        return file_sha256(self.require(name))

    def tokenizer_files(self) -> dict[str, Path]:
        """The paths of the `TOKENIZER_FILES` that it has. Raises if one is too large."""
        paths = {name: path for name in TOKENIZER_FILES if (path := self.find(name))}
        for path in paths.values():
            require_max_size(path, MAX_TOKENIZER_BYTES)
        return paths

    def weight_files(self, variant: str) -> list[Path]:
        """An encoder's safetensors file or its shards; none if the folder lacks this variant."""
        if whole := self.find(f"model{variant}.safetensors"):
            return [whole]
        return list(map(self.require, self.shards(f"model.safetensors.index{variant}.json")))

    def shards(self, index_name: str) -> dict[str, set[str]]:
        """The files that an index names, each with its tensors' keys. Empty without the index."""
        index = self.json(index_name)
        if index is None:
            return {}
        placement = index.get("weight_map")
        shards: dict[str, set[str]] = {}
        for key, name in sorted(placement.items()) if isinstance(placement, dict) else ():
            shards.setdefault(str(name), set()).add(key)
        if not 0 < len(shards) <= MAX_SHARDS or any(name != Path(name).name for name in shards):
            raise InputError(
                f"The index in {self} must name 1 to {MAX_SHARDS} shards in that same folder. "
                "Download or save the model again."
            )
        return dict(sorted(shards.items()))


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _raise_unlistable(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")


def _links_to_ancestor(folder: Path) -> bool:
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def _same_bytes(first: Path, second: Path) -> bool:
    if first.stat().st_size != second.stat().st_size:
        return False
    with first.open("rb") as one, second.open("rb") as other:
        while piece := one.read(2**20):
            if piece != other.read(2**20):
                return False
    return True


def has_config_beside(weights: Path) -> bool:
    """Whether it is the weights file of a transformers folder."""
    return weights.name.startswith("model.") and weights.with_name(CONFIG_FILE).is_file()


def read_json_object(path: Path) -> dict[str, Any]:
    require_max_size(path, MAX_JSON_BYTES)
    return parse_json_object(path.read_bytes(), path)


def parse_json_object(text: str | bytes, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(text)
        if not isinstance(content, dict):
            raise ValueError("it is no JSON object")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Download or save it again.") from error
    return content


def require_max_size(path: Path, max_bytes: int) -> None:
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"{path} is larger than {max_bytes // 2**20} MiB, the most that aewc reads of such "
            "a file. Use the one that came with the model."
        )
