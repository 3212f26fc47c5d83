"""The time and peak memory of a whole `aewc plant`: python -m benchmarks.plant [plant's flags]"""

import json
import multiprocessing
import os
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import time

from benchmarks.models import add_model_flags, model_paths
from benchmarks.watching import watch


def _train_as_expert(model: str, flags: Namespace, cache: Path) -> list[float]:
    """When the expert baseline has done each number of steps, with no compiled code to reuse."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    import torch

    from aewc.planting.settings import RunSettings
    from benchmarks.contenders import prepare

    shared = {name: getattr(flags, name) for name in ("prompts", "readout", "device", "precision")}
    run = prepare("expert", RunSettings(model=model, **shared).resolved(), flags.steps[-1])
    times = []
    for done, steps in pairwise([0, *flags.steps]):
        run(steps - done)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time())
    return times


def _expert_seconds(model: str, flags: Namespace, cache: Path) -> list[float]:
    """From the start of Python. The expert estimates no importance, measures and saves nothing."""
    started = time()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return [
            end - started for end in pool.submit(_train_as_expert, model, flags, cache).result()
        ]


def _plant(arguments: list[str], checkout: Path | None) -> list[str]:
    """The table's figures for one command, with an empty cache."""
    with TemporaryDirectory() as folder:
        out, cache = Path(folder, "run"), Path(folder, "cache")
        seconds, _, *memory = watch(["plant", f"--out={out}", *arguments], cache, checkout=checkout)
        stages = json.loads((out / "manifest.json").read_bytes())["seconds"]
    return [f"{x:.1f}" for x in (seconds, *stages.values())] + [f"{x:.2f}" for x in memory]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument("--readout", default="pooled")
    parser.add_argument("--steps", nargs="+", type=int, default=[220])
    parser.add_argument("--beside", type=Path, help="a checkout of another version, to time too")
    parser.add_argument("--expert", action="store_true", help="time the expert's training too")
    flags, passed_on = parser.parse_known_args()
    flags.steps.sort()
    passed_on += [f"--prompts={file}" for file in flags.prompts]
    passed_on += [f"--{name}={getattr(flags, name)}" for name in ("readout", "device", "precision")]
    checkouts = ({flags.beside.name: flags.beside} if flags.beside else {}) | {"aewc": None}
    header = ["Model", "By", "Steps", "Seconds", "Preparing", "Training", "Measuring"]
    header += ["Main GiB", "GPU GiB", "Reserved"]

    def show(*cells: object) -> None:
        print("|", *(f"{cell} |" for cell in cells), *"|" * (len(header) - len(cells)), flush=True)

    show(*header)
    show(*["---"] * len(header))
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, model in model_paths(flags, scratch / "model").items():
            for steps, (by, checkout) in product(flags.steps, checkouts.items()):
                arguments = [f"--model={model}", f"--steps={steps}", *passed_on]
                show(name, by, steps, *_plant(arguments, checkout))
            if flags.expert:
                times = _expert_seconds(model, flags, scratch / name)
                for steps, seconds in zip(flags.steps, times, strict=True):
                    show(name, "expert, training alone", steps, f"{seconds:.1f}")


if __name__ == "__main__":
    main()
