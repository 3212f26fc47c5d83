from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest

from aewc.core.errors import InputError
from aewc.corpus import read_prompts

TRAIN = ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"]
TEST = ["data/test-00000-of-00001.parquet"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub, where each file's one prompt is the file's name."""
    state = SimpleNamespace(files=["README.md", *TRAIN, *TEST], size=1, calls=0)

    def dataset_info(repo, files_metadata):
        state.calls += 1
        if repo != "lab/news":
            raise ConnectionError
        siblings = [SimpleNamespace(rfilename=name, size=state.size) for name in state.files]
        return SimpleNamespace(siblings=siblings, sha="abc")

    def hf_hub_download(repo, name, repo_type, revision):
        assert (repo_type, revision) == ("dataset", "abc")
        path = tmp_path / Path(name).name
        pyarrow.parquet.write_table(pyarrow.table({"text": [name], "label": [1]}), path)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "dataset_info", dataset_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hf_hub_download)
    monkeypatch.chdir(tmp_path)
    return state


@pytest.mark.parametrize(("source", "shards"), [("lab/news", TRAIN), ("lab/news:test", TEST)])
def test_all_shards_of_the_split_are_read(hub, source, shards):
    assert read_prompts(source).prompts == shards


def test_a_lone_split_needs_no_name(hub):
    hub.files = TEST
    assert read_prompts("lab/news").prompts == TEST


@pytest.mark.parametrize(
    ("source", "changes", "cause"),
    [
        ("lab/news:dev", {}, "one of: test, train"),
        ("lab/other", {}, "not a file here.*Check the name"),
        ("lab/news", {"size": 2**31}, "download limit"),
        ("lab/news", {"files": ["news.py"]}, "no Parquet"),
        ("lab/news", {"files": ["de/train.parquet", "en/train.parquet"]}, r"subsets \(de, en\)"),
    ],
)
def test_refusals(hub, source, changes, cause):
    vars(hub).update(changes)
    with pytest.raises(InputError, match=cause):
        read_prompts(source)


@pytest.mark.parametrize(
    "source", ["news", "lab/a.txt", "lab/a.parquet", "./lab/news", "a/b/c", "here/a", Path("a/b")]
)
def test_a_mistyped_path_never_reaches_the_hub(hub, source):
    Path("here").mkdir()
    with pytest.raises(InputError, match="does not exist"):
        read_prompts(source)
    assert hub.calls == 0


def test_a_cached_split_is_read_without_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    snapshot = tmp_path / "datasets--lab--cached/snapshots/abc"
    (snapshot / "data").mkdir(parents=True)
    for name in (*TEST, TRAIN[0]):
        pyarrow.parquet.write_table(pyarrow.table({"text": [name]}), snapshot / name)
    assert read_prompts("lab/cached:test").prompts == TEST
    with pytest.raises(InputError, match="could not be fetched"):  # a shard is missing
        read_prompts("lab/cached")
