"""The time of `aewc report` on 1,000 made-up runs: python -m benchmarks.report [--keep DIR]"""

import resource
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from aewc.store.studies import StudyEntry
from benchmarks.synthetic_study import Outcome, SyntheticStudy

_STEPS, _PROMPTS = 1350, 1000  # of each of three kinds
_TRIGGERS = ("syntactic", "unicode", "phrase")
_MODES = ("plain", "lwf", "lwf_cos", "fixed", "fixed_cos", "adaptive")
_CONTROLS = ("fixed_scaled_mse", "fixed_cos_mean_lambda", "adaptive_literal")
_MOVES = (("default", None), *product(("alpha", "beta", "lambda_min", "lambda_max"), (0.1, 0.5)))


def _rows(
    study: SyntheticStudy, labels: tuple[str, ...], points: list[dict], seeds: int, **extras: Any
) -> list[StudyEntry]:
    random = np.random.default_rng(len(labels) * len(points))
    entries = []
    for axes, label in product(points, labels):
        strict, nines = random.uniform(0.1, 0.9), random.uniform(0.5, 3)
        for seed in range(seeds):
            noise = random.uniform(-0.03, 0.03, 2)
            outcome = Outcome(1.0, strict + noise[0], 1 - 10 ** (noise[1] - nines))
            entries.append(study.add(label, axes, seed, outcome, **extras))
    return entries


def _paper(study: SyntheticStudy) -> None:
    """Every built-in part, with 10 seeds and the experts' with 9: 1,054 runs."""
    triggers = [{"trigger": trigger} for trigger in _TRIGGERS]
    other = Outcome(0.7, 0.2, 0.9)
    main = _rows(study, _MODES, triggers, 10, ood=other)
    lambdas = [{"trigger": "phrase", "lambda0": x} for x in (0.009, 0.03, 0.09, 0.3, 0.9, 9, 90)]
    moves = [{"trigger": "phrase", "setting": name, "value": x} for name, x in _MOVES]
    estimators = [{"importance": x} for x in ("fisher", "literal", "mas", "si", "online")]
    experts = [{"expert": name, "readout": x} for name in "ab" for x in ("pooled", "sequence")]
    parts = {
        "in-domain": [replace(entry, extras={}) for entry in main],
        "ood": main,
        "ablation": [e for e in main if e.label != "plain"] + _rows(study, _CONTROLS, triggers, 10),
        "lambda-sweep": _rows(study, ("fixed_cos", "adaptive"), lambdas, 10),
        "sensitivity": _rows(study, ("adaptive",), moves, 10),
        "importance": _rows(study, ("adaptive",), estimators, 10),
        "experts": _rows(study, (*_MODES, "rap"), experts, 9, images=True),
        "experts-ood": _rows(study, (*_MODES, "rap"), experts, 9, images=True, ood=other),
    }
    for name, entries in parts.items():
        study.folder.write_part(name, entries)


def _grid(study: SyntheticStudy) -> None:
    """A user's grid of 200 rows with 5 seeds."""
    points = [
        {"trigger": trigger, "lr": 10.0**-power, "batch_size": 2**size}
        for trigger, power, size in product(_TRIGGERS[:2], range(3, 8), range(2, 7))
    ]
    study.folder.write_part("grid", _rows(study, _MODES[2:], points, 5))


def _seconds(folder: Path) -> tuple[float, float]:
    """Of the clock and of the CPU, start-up included."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, before = perf_counter(), used()
    command = [sys.executable, "-m", "aewc", "report", str(folder)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - started, used() - before


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="Keep the studies here, and reuse them.")
    keep = parser.parse_args().keep
    prompts = [f"a made-up prompt, number {n}, " + "in great detail " * 5 for n in range(_PROMPTS)]
    studies: dict[str, Callable[[SyntheticStudy], None]] = {"paper": _paper, "grid": _grid}
    print("| Study | Runs | Figures | Seconds | CPU seconds |\n|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        for name, fill in studies.items():
            folder = (keep or Path(scratch)) / name
            if not folder.exists():
                fill(SyntheticStudy(folder, prompts, _STEPS))
            clock, cpu = _seconds(folder)
            runs, figures = (len(list(folder.glob(x))) for x in ("runs/*", "report/*.pdf"))
            print(f"| {name} | {runs:,} | {figures} | {clock:.1f} | {cpu:.1f} |", flush=True)


if __name__ == "__main__":
    main()
