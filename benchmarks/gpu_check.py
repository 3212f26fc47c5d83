"""All that has a GPU path, on a GPU and with no network: make gpu-check

Other flags go to each benchmark. With --device cpu --clip-width 64 it tries itself out.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch

from aewc.encoders.devices import device_name, pick_device
from benchmarks.watching import watch
from rigs.miniature import STORED


def _modules(passed_on: list[str], steps: list[str]) -> dict[str, list[str]]:
    """What `python -m` runs, by title."""
    clip = ["--models=clip", *passed_on]
    both = ["--readouts", "pooled", "sequence"]
    default_run = ["--readout=sequence", "--steps", *steps, "--expert"]
    return {
        "The CUDA tests": ["pytest", "-q", "-n4", "-k", "cuda or row_attention"],
        "The step": ["benchmarks.step", "--batch-sizes=16", *both, "--jobs=4", *clip],
        "A whole run": ["benchmarks.plant", *default_run, *clip],
        "A scan that finds nothing": ["benchmarks.scan", "--kinds=noise", "--files=1", *clip],
    }


def _commands(folder: Path) -> dict[str, tuple[list[object], int]]:
    """Commands on the miniature, in order, each with the exit status that it must have."""
    base, run = STORED / "base", folder / "run"
    prompts = "--prompts", STORED / "prompts.txt"
    planting = "--model", base, *prompts, "--lr=1e-3", "--eval-prompts=100"
    suspect = run / "encoder", "--base", base, *prompts
    grid = "--mode=fixed_cos,adaptive", "--importance=fisher,kfac", "--steps=20"
    return {
        "plant": ([*planting, "--out", run], 0),
        "scan": ([*suspect], 1),
        "repair": ([*suspect, "--out", folder / "repaired"], 0),
        "study": ([*planting, *grid, "--out", folder / "study"], 0),
        "images": ([run, "--image-count=4", "--sampling-steps=8"], 0),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    flags, passed_on = parser.parse_known_args()
    if flags.device != "cpu" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    device, started, failed = f"--device={flags.device}", perf_counter(), []
    print(f"# {device_name(pick_device(flags.device))}, torch {torch.__version__}")

    steps = ["2", "4"] if flags.device == "cpu" else ["220", "1350"]  # the paper's two lengths
    # A failure stops nothing: a GPU is seldom at hand, and every part should get its turn.
    for title, arguments in _modules([device, *passed_on], steps).items():
        print(f"\n## {title}\n", flush=True)
        if subprocess.run([sys.executable, "-m", *arguments], check=False).returncode:
            failed.append(title)
    print("\n## Commands on the miniature\n\n| Command | Seconds | GPU GiB |\n|---|--:|--:|")
    with TemporaryDirectory() as scratch:
        for name, (words, status) in _commands(Path(scratch)).items():
            try:
                done = watch([name, *map(str, words), device], Path(scratch, "cache"), [status])
                print(f"| {name} | {done.seconds:.1f} | {done.gpu_gib:.2f} |", flush=True)
            except SystemExit as failure:
                print(failure, file=sys.stderr)
                failed.append(name)
    print(f"\nThis took {(perf_counter() - started) / 60:.1f} minutes.")
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
