"""The time and peak memory of a whole `aewc plant`: python -m benchmarks.command [plant's flags]"""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.models import add_model_flags, model_paths

# Runs the real command, then prints what only its own process knows.
_WATCHED = """
import atexit, resource, sys
from aewc.cli import main

def peaks():
    torch = sys.modules.get("torch")
    on_gpu = (0, 0)
    if torch and torch.cuda.is_initialized():
        on_gpu = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, *(n / 2**30 for n in on_gpu))

atexit.register(peaks)
main()
"""


def watch(arguments: list[str], cache: Path) -> tuple[float, ...]:
    """Seconds, then peak GiB: of main memory, of GPU tensors, and reserved on the GPU."""
    started = perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _WATCHED, *arguments],
        env=os.environ | {"AEWC_CACHE": str(cache)},
        stdout=subprocess.PIPE,
        check=True,
    )
    return perf_counter() - started, *map(float, done.stdout.splitlines()[-1].split())


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    flags, passed_on = parser.parse_known_args()
    passed_on += [f"--prompts={file}" for file in flags.prompts]
    passed_on = ["--readout=pooled", *passed_on]
    passed_on += [f"--device={flags.device}", f"--precision={flags.precision}"]
    print("| Model | Seconds | Preparing | Training | Measuring | Main GiB | GPU GiB | Reserved |")
    print("|---" * 8 + "|")
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, model in model_paths(flags, scratch / "model").items():
            arguments = ["plant", f"--model={model}", f"--out={scratch / name}", *passed_on]
            seconds, *memory = watch(arguments, scratch / "cache")
            stages = json.loads((scratch / name / "manifest.json").read_bytes())["seconds"]
            cells = [f"{x:.1f}" for x in (seconds, *stages.values())] + [f"{x:.2f}" for x in memory]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
