"""JSON and JSON Lines, in the layouts that people and data frames write."""

import json
import re
from collections.abc import Collection

from aewc.core.errors import InputError
from aewc.corpus.table import PromptTable, list_table, name_key


def read_json(origin: str, text: str, names: Collection[str]) -> PromptTable:
    """A table from JSON or JSON Lines, read alike since each often has the other's suffix."""
    values = _values(origin, text)
    if len(values) > 1:
        return _from_rows(origin, values)
    document = values[0]
    if isinstance(document, dict):
        return _from_object(origin, document, names)
    return _from_rows(origin, document if isinstance(document, list) else values)


def _values(origin: str, text: str) -> list[object]:
    decode, space = json.JSONDecoder().raw_decode, re.compile(r"\s*").match
    values, position = [], 0
    try:
        while (gap := space(text, position)) and gap.end() < len(text):
            value, position = decode(text, gap.end())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{origin} is cut off or is not valid JSON ({error}). Repair it or export it again."
        ) from error
    return values


def _from_object(origin: str, document: dict[str, object], names: Collection[str]) -> PromptTable:
    wanted = [value for key, value in document.items() if name_key(key) in names]
    # One row can hold lists too, so a text under a wanted name settles the matter.
    if any(isinstance(value, str) for value in wanted):
        return _from_rows(origin, [document])
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    # pandas writes a column as an object from row numbers to cells.
    columns = lists or {
        key: list(value.values())
        for key, value in document.items()
        if isinstance(value, dict) and all(map(str.isdecimal, value))
    }
    if not columns:
        keyed_rows = all(isinstance(value, dict) for value in document.values())
        return _from_rows(origin, list(document.values()) if keyed_rows else [document])
    row_lists = {key: rows for key, rows in lists.items() if rows and isinstance(rows[0], dict)}
    if not any(name_key(key) in names for key in columns.keys() - row_lists.keys()):
        row_lists = {
            key: rows
            for key, rows in row_lists.items()
            if any(name_key(k) in names for k in rows[0])
        } or row_lists
        if len(row_lists) > 1:
            raise InputError(
                f"{origin} holds several lists of rows: {', '.join(map(repr, row_lists))}. "
                "Save the one you want as a file of its own."
            )
        if row_lists:
            return _from_rows(origin, *row_lists.values())
    return PromptTable(origin, list(columns), True, list(columns.values()).__getitem__)


def _from_rows(origin: str, rows: list[object]) -> PromptTable:
    rows = [row for row in rows if row is not None]
    objects = [row for row in rows if isinstance(row, dict)]
    if objects and len(objects) == len(rows):
        keys = list(dict.fromkeys(key for row in objects for key in row))
        return PromptTable(origin, keys, True, lambda at: [row.get(keys[at]) for row in objects])
    lists = [row for row in rows if isinstance(row, list)]
    if len(lists) == len(rows) and len(set(map(len, lists))) == 1:
        return PromptTable(
            origin, list(map(str, lists[0])), False, lambda at: [r[at] for r in lists]
        )
    return list_table(origin, rows)
