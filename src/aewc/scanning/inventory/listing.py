"""A folder's files. Each reader claims those that it accounts for, and the rest are left over."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from aewc.checkpoints.folders import Folder
from aewc.checkpoints.tensor_files import TensorFile
from aewc.core.errors import InputError
from aewc.scanning.inventory import inert

WEIGHTS_FILE = re.compile(r".*\.(safetensors|sft|bin|pt|pth|ckpt)", re.IGNORECASE)
_SHARD_INDEX = re.compile(r".*\.(safetensors|bin)(\.\w+)?\.index(\.\w+)?\.json")
# What `from_pretrained` looks for, with or without a variant.
_USUAL_NAME = re.compile(r"((diffusion_)?pytorch_)?model(\.\w+)?\.(safetensors|bin)")


@dataclass(frozen=True)
class WeightsFile:
    """One choice of weights for a loader: a file, or an index that stands for its shards."""

    folder: Folder
    name: str

    def __str__(self) -> str:
        return str(PurePosixPath(self.folder.subfolder, self.name))

    @property
    def is_index(self) -> bool:
        return _SHARD_INDEX.fullmatch(self.name) is not None

    @property
    def is_usual(self) -> bool:
        return _USUAL_NAME.match(self.name) is not None

    @property
    def variant(self) -> str:
        """The variant in its name, such as ".fp16"."""
        words = set(self.name.split(".")[1:]) - {"safetensors", "bin", "index", "json"}
        return "".join(f".{word}" for word in sorted(words))

    def open(self, *, download: bool = True) -> list[TensorFile]:
        if not self.is_index:
            return [self.folder.tensors(self.name, download=download)]
        shards = self.folder.shards(self.name)
        files = [self.folder.tensors(name, download=download) for name in shards]
        for file, keys in zip(files, shards.values(), strict=True):
            if wrong := keys ^ file.spans.keys():
                raise InputError(
                    f"{self} and the shard {file.path.name} disagree on {min(wrong)[:100]}. "
                    "Download or save the model again."
                )
        return files

    def is_copy_of_file_in(self, other: Folder | None) -> bool:
        """Whether that folder has the same bytes under the same names."""
        names = [self.name, *(self.folder.shards(self.name) if self.is_index else ())]
        return other is not None and all(self.folder.has_same_file(name, other) for name in names)


class Listing:
    """A folder's files, and which of them a reader has claimed. `names` are below `root`."""

    def __init__(self, root: Folder, names: list[str]) -> None:
        self.root, self.names = root, names
        self._claimed: set[str] = set()

    def has_folder(self, directory: str) -> bool:
        return any(name.startswith(f"{directory}/") for name in self.names)

    def claim(self, directory: str, *names: str) -> list[str]:
        """Marks as accounted for those of `names` that the directory has, and returns them."""
        found = [name for name in names if str(PurePosixPath(directory, name)) in self.names]
        self._claimed.update(str(PurePosixPath(directory, name)) for name in found)
        return found

    def claim_weights(self, directory: str, first: object = None) -> list[WeightsFile]:
        """Each choice of weights in a directory. `first`, or else the loaders' default, leads."""
        folder, here = self.root / directory, PurePosixPath(directory)
        names = [path.name for path in map(PurePosixPath, self.left_over()) if path.parent == here]
        names = [n for n in names if WEIGHTS_FILE.fullmatch(n) or _SHARD_INDEX.fullmatch(n)]
        names = [name for name in names if not inert.TRAINING_PICKLES.fullmatch(name)]
        shards: set[str] = set()
        for name in filter(_SHARD_INDEX.fullmatch, names):
            with suppress(InputError):  # it is raised again when the index is opened
                shards |= folder.shards(name).keys()
        self.claim(directory, *names, *shards)
        files = [WeightsFile(folder, name) for name in names]
        files = [f for f in files if f.name not in shards or f.is_usual or f.name == first]
        files.sort(key=lambda f: (not f.is_usual, f.variant, ".bin" in f.name, f.is_index))
        return sorted(files, key=lambda f: f.name != first)

    def left_over(self) -> list[str]:
        return [n for n in self.names if n not in self._claimed and not inert.is_inert_file(n)]
