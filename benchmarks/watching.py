"""A real `aewc` command in a Linux process of its own, with what only it can measure."""

import os
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

_WATCHED = """
import atexit, sys
from time import perf_counter
import aewc
from aewc.cli import main

inside = [float("nan")]
for name in {sys.argv[1], f"{sys.argv[1]}_all"} & set(aewc.__all__):

    def timed(*args, verb=getattr(aewc, name), **kwargs):
        started = perf_counter()
        try:
            return verb(*args, **kwargs)
        finally:
            inside[0] = perf_counter() - started

    setattr(aewc, name, timed)

def report():
    torch = sys.modules.get("torch")
    on_gpu = (0, 0)
    if torch and torch.cuda.is_initialized():
        on_gpu = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    # Not ru_maxrss, which starts at the size of the parent process.
    peak = [line for line in open("/proc/self/status") if line.startswith("VmHWM")]
    main_memory = int(peak[0].split()[1]) / 2**20
    print(*inside, main_memory, *(size / 2**30 for size in on_gpu))

atexit.register(report)
main()
"""


class Watched(NamedTuple):
    seconds: float
    python_seconds: float  # inside the command's Python twin, once that is imported
    main_gib: float
    gpu_gib: float
    reserved_gib: float


def watch(
    arguments: list[str],
    cache: Path,
    statuses: Collection[int] = (0, 1),
    checkout: Path | None = None,
) -> Watched:
    """Exits unless the command has one of `statuses`. A scan's finding, 1, is no failure.

    With `checkout`, it is the command of the version in that folder.
    """
    source = {"PYTHONPATH": str(checkout / "src")} if checkout else {}
    started = perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _WATCHED, *arguments],
        env=os.environ | {"AEWC_CACHE": str(cache)} | source,
        capture_output=True,
    )
    seconds = perf_counter() - started
    if done.returncode not in statuses or done.stderr.count(b"aewc: "):
        sys.exit(f"aewc {' '.join(arguments)} failed:\n{done.stderr.decode()}")
    return Watched(seconds, *map(float, done.stdout.splitlines()[-1].split()))
