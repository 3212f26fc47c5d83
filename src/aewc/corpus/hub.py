"""The data files of a data set on the Hugging Face Hub."""

import os.path
import re
from pathlib import Path, PurePosixPath

lazy import huggingface_hub
lazy from huggingface_hub import constants

from aewc.core.errors import InputError

MAX_DOWNLOAD_BYTES = 2 * 2**30
HUB_NAME = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?::(?P<split>[\w.-]+))?", re.ASCII)
FILE_SUFFIX = re.compile(r"\.[a-z]{2,8}$", re.IGNORECASE)
# A data set often holds the same rows in several formats; the first that it has is read.
DATA_SUFFIXES = (".parquet", ".jsonl", ".csv", ".tsv", ".json", ".txt")
NOT_DATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "requirements.txt"}
SHARD = re.compile(r"(.+?)-\d{5}-of-(\d{5})")
SPLITS = ("train", "validation", "valid", "val", "dev", "test")


def is_hub_name(source: str) -> bool:
    """Whether it names a data set. A plain path does not, so a typo causes no network call."""
    name = HUB_NAME.fullmatch(source)
    if name is None or os.path.lexists(source):
        return False
    return bool(name["split"]) or not (FILE_SUFFIX.search(source) or os.path.lexists(name["owner"]))


def download(source: str) -> list[Path]:
    """The files of a split: from the Hub or, if that cannot be reached, from its cache."""
    repo, _, split = source.partition(":")
    try:
        return _from_hub(repo, split)
    except InputError:
        raise
    except Exception as error:  # The Hub client's network errors share no narrower base class.
        if cached := _from_cache(repo, split or "train"):
            return cached
        raise InputError(
            f"{source} is not a file here, and could not be fetched as a Hub data set "
            f"({type(error).__name__}). Check the name, the connection and `hf auth login`."
        ) from error


def _from_hub(repo: str, split: str) -> list[Path]:

    info = huggingface_hub.dataset_info(repo, files_metadata=True)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
    names = _files_of_split(repo, sorted(sizes), split)
    if sum(sizes[name] for name in names) > MAX_DOWNLOAD_BYTES:
        raise InputError(
            f"{repo} is over the download limit of {MAX_DOWNLOAD_BYTES // 2**30} GiB. "
            "Download one of its files and give that."
        )
    return [
        Path(huggingface_hub.hf_hub_download(repo, name, repo_type="dataset", revision=info.sha))
        for name in names
    ]


def _from_cache(repo: str, split: str) -> list[Path]:
    """From the newest cached revision, unless the shards' names show that some are missing."""
    folder = Path(constants.HF_HUB_CACHE, f"datasets--{repo.replace('/', '--')}", "snapshots")
    snapshot = max(folder.glob("*"), key=lambda path: path.stat().st_mtime, default=None)
    if snapshot is None:
        return []
    files = (path for path in sorted(snapshot.rglob("*")) if path.is_file())
    names = _files_of_split(repo, [path.relative_to(snapshot).as_posix() for path in files], split)
    shard = SHARD.match(PurePosixPath(names[0]).name)
    return [] if shard and int(shard[2]) != len(names) else [snapshot / name for name in names]


def _files_of_split(repo: str, names: list[str], split: str) -> list[str]:
    files = [path for path in map(PurePosixPath, names) if path.name not in NOT_DATA]
    by_suffix = ([path for path in files if path.suffix == suffix] for suffix in DATA_SUFFIXES)
    files = next(filter(None, by_suffix), [])
    if not files:
        raise InputError(
            f"The data set {repo} has no Parquet, JSON, CSV, TSV or text files. "
            "Export its prompts to a file and give that."
        )
    splits: dict[str, list[PurePosixPath]] = {}
    for path in files:
        splits.setdefault(_split_of(path), []).append(path)
    split = split or (next(iter(splits)) if len(splits) == 1 else "train")
    if split not in splits:
        raise InputError(
            f"The data set {repo} has no split {split!r}. "
            f"Write {repo}:SPLIT with one of: {', '.join(splits)}."
        )
    subsets = sorted({str(path.parent) for path in splits[split]})
    if len(subsets) > 1:
        raise InputError(
            f"The data set {repo} has several subsets ({', '.join(subsets[:10])}). "
            "Download a file of the one you want and give that."
        )
    return [str(path) for path in splits[split]]


def _split_of(path: PurePosixPath) -> str:
    """The Hub's convention: a shard's name, or a split's name in the path, or else train."""
    if shard := SHARD.match(path.name):
        return shard[1]
    words = re.split(r"[^a-z]+", str(path).lower())
    return next((word for word in reversed(words) if word in SPLITS), "train")
