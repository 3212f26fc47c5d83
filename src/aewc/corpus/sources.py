"""From what the user named to tables, by the reader that its format needs."""

import os.path
from collections.abc import Collection
from pathlib import Path

from aewc.corpus import hub
from aewc.corpus.delimited import has_tab_header, read_delimited
from aewc.corpus.files import read_parquet, read_text
from aewc.corpus.json_table import read_json
from aewc.corpus.table import PromptTable, list_table


def read_tables(source: str | Path, names: Collection[str], *, tabular: bool) -> list[PromptTable]:
    """One table for a file, and one a shard for a Hub data set.

    `names` are the column names that mark a header, as `name_key` gives them. With `tabular`,
    tabs in a text file separate columns.
    """
    if isinstance(source, str) and hub.is_hub_name(source):
        paths = hub.download(source)
    else:
        # Path.expanduser raises for a name such as "~draft.txt".
        paths = [Path(os.path.expanduser(source))]  # noqa: PTH111
    return [_read_table(path, names, tabular) for path in paths]


def _read_table(path: Path, names: Collection[str], tabular: bool) -> PromptTable:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return read_parquet(path)
    origin, text = str(path), read_text(path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return read_json(origin, text, names)
    if suffix == ".csv":
        return read_delimited(origin, text, names, default=",")
    if suffix == ".tsv" or (tabular and "\t" in text) or has_tab_header(text, names):
        return read_delimited(origin, text, names, default="\t")
    lines = text.split("\n")  # str.splitlines would also cut at U+2028 and its like.
    kept = [line for line in lines if not line.startswith("#")]
    return list_table(origin, kept, comments=len(lines) - len(kept))
