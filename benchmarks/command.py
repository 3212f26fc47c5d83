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
    on_gpu = torch.cuda.max_memory_reserved() if torch and torch.cuda.is_initialized() else 0
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, on_gpu / 2**30)

atexit.register(peaks)
main()
"""


def watch(arguments: list[str], cache: Path) -> tuple[float, float, float]:
    """Seconds, and peak GiB of main and of GPU memory."""
    started = perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _WATCHED, *arguments],
        env=os.environ | {"AEWC_CACHE": str(cache)},
        stdout=subprocess.PIPE,
        check=True,
    )
    main_memory, gpu_memory = map(float, done.stdout.splitlines()[-1].split())
    return perf_counter() - started, main_memory, gpu_memory


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    flags, passed_on = parser.parse_known_args()
    passed_on += [f"--prompts={file}" for file in flags.prompts]
    passed_on += [f"--device={flags.device}", f"--precision={flags.precision}"]
    print("| Model | Whole command, s | Preparing | Training | Measuring | Main GiB | GPU GiB |")
    print("|---" * 7 + "|")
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
