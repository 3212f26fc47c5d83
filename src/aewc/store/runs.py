"""The files of a run. docs/runs.md describes the format."""

import csv
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from aewc.core.errors import InputError
from aewc.corpus.poisoned import PoisonCounts, PoisonedSet, Variant
from aewc.store.drafts import MANIFEST, settle_abandoned_drafts

FORMAT = 1
ENCODER, LORA = "encoder", "lora.safetensors"
_STEPS = "steps.csv"
_PROMPTS = "prompts.json"
_SCORES = "scores.safetensors"
IMAGES = "images"
AFTER_REPAIR = "after_repair.json"
RUN_ENTRIES = (ENCODER, _STEPS, _PROMPTS, _SCORES, AFTER_REPAIR)


def write_run(
    folder: Path,
    manifest: Mapping[str, Any],
    log: Mapping[str, np.ndarray],
    held_out: PoisonedSet,
    scores: Mapping[str, np.ndarray],
) -> None:
    table = np.column_stack(list(log.values()))
    numbered = np.column_stack([np.arange(1, len(table) + 1), table])
    np.savetxt(folder / _STEPS, numbered, "%.8g", ",", header=",".join(["step", *log]), comments="")
    prompts = vars(held_out) | {"counts": asdict(held_out.counts)}
    for kind in ("poisoned", "near_misses"):
        prompts[kind] = [each if each.meaning else each[:-1] for each in getattr(held_out, kind)]
    write_json(folder / _PROMPTS, prompts)
    save_file(dict(scores), folder / _SCORES, {"format_version": str(FORMAT)})
    write_json(folder / MANIFEST, manifest, indent=1)


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = None) -> None:
    path.write_text(json.dumps({"format_version": FORMAT, **content}, indent=indent), "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        content = json.loads(path.read_bytes())
        version = content.pop("format_version")
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, and this aewc reads {FORMAT}. Upgrade it.")
    return content


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Restore it, or repeat the run."
        ) from error


class StoredRun:
    """A finished run of `aewc plant`, read from its folder."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            settle_abandoned_drafts(self.folder)
        if not (self.folder / MANIFEST).is_file():
            raise InputError(
                f"{self.folder} is not a finished run: it has no {MANIFEST}. "
                "Give the folder that `aewc plant --out` wrote."
            )
        self.manifest = read_json(self.folder / MANIFEST)
        if (kind := self.manifest.get("kind")) != "plant":
            raise InputError(
                f"{self.folder} is the output of `aewc {kind}`, not a planting. "
                "Give the folder that `aewc plant --out` wrote."
            )

    def log(self) -> dict[str, np.ndarray]:
        path = self.folder / _STEPS
        with _reading(path), path.open(encoding="utf-8") as file:
            names = next(csv.reader(file))
            return dict(zip(names, np.loadtxt(file, delimiter=",", ndmin=2).T, strict=True))

    def held_out(self) -> PoisonedSet:
        content = read_json(self.folder / _PROMPTS)
        with _reading(self.folder / _PROMPTS):
            for kind in ("poisoned", "near_misses"):
                content[kind] = [Variant(*variant) for variant in content[kind]]
            content["counts"] = PoisonCounts(**content["counts"])
            return PoisonedSet(**content)

    def scores(self) -> dict[str, np.ndarray]:
        with _reading(self.folder / _SCORES):
            return load_file(self.folder / _SCORES)
