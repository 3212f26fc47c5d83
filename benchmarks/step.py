"""The training step against its two baselines: python -m benchmarks.step"""

import multiprocessing
import sys
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from math import isnan, nan
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch

from aewc.core.progress import hide_progress
from aewc.encoders.devices import device_name, pick_device, pick_precision
from aewc.planting.settings import RunSettings
from benchmarks.contenders import prepare
from benchmarks.models import add_model_flags, model_paths


def step_milliseconds(contender: str, settings: RunSettings, all_warm: Any, alone: Any) -> float:
    """Ours is a long run less a short one, so that the teacher counts and setting up does not."""
    on_cuda = pick_device(settings.device).type == "cuda"
    is_ours = contender.startswith("aewc")
    if on_cuda:
        short, extra = 5, 8 if contender == "plain" else 100
    else:
        # Our time follows the prompts' lengths, so it needs a fair sample of them.
        short, extra = 1, max(2, (256 if is_ours else 48) // settings.batch_size)

    def seconds(steps: int) -> float:
        started = perf_counter()
        run(steps)
        if on_cuda:
            torch.cuda.synchronize()
        return perf_counter() - started

    with hide_progress():
        try:
            run = prepare(contender, settings, short + extra)
            for steps in [short + extra] * (on_cuda and is_ours) + [short]:
                seconds(steps)
        finally:
            torch.cuda.empty_cache()
            all_warm.wait()
        with alone:
            elapsed = seconds(short + extra) - seconds(short) if is_ours else seconds(extra)
            return elapsed / extra * 1000


def time_together(jobs: list[tuple[str, RunSettings]]) -> list[float]:
    """Each job has a process of its own. They warm up side by side, and are timed one by one."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        turns = manager.Barrier(len(jobs)), manager.Lock()
        futures = [pool.submit(step_milliseconds, *job, *turns) for job in jobs]
        for job, future in zip(jobs, futures, strict=True):
            if future.exception():
                print(f"{job[0]} failed: {future.exception().__cause__}")  # type: ignore[union-attr]
        return [nan if future.exception() else future.result() for future in futures]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[16, 64])
    parser.add_argument("--readouts", nargs="+", default=["pooled"])
    parser.add_argument("--jobs", type=int, default=1, help="how many to warm up at once")
    parser.add_argument("--without", nargs="+", default=[], help="contenders to leave out")
    flags = parser.parse_args()
    device = pick_device(flags.device)
    contenders = ["expert", "plain", "aewc", *["aewc uncompiled"] * (device.type == "cuda")]

    with TemporaryDirectory() as scratch:
        paths = model_paths(flags, Path(scratch))
        shared = {name: getattr(flags, name) for name in ("prompts", "device", "precision")}
        cases = {
            (name, readout, size): RunSettings(
                model=paths[name], readout=readout, batch_size=size, eval_prompts=10, **shared
            ).resolved()
            for name, readout, size in product(paths, flags.readouts, flags.batch_sizes)
            if readout == "pooled" or name == "clip"  # no image model reads MiniLM's sequence
        }
        jobs = [job for job in product(contenders, cases) if job[0] not in flags.without]
        times: dict[tuple, float] = {}
        for first in range(0, len(jobs), flags.jobs):
            wave = jobs[first : first + flags.jobs]
            measured = time_together([(contender, cases[case]) for contender, case in wave])
            for job, milliseconds in zip(wave, measured, strict=True):
                times[job] = milliseconds
                print(job[0], *job[1], f"{milliseconds:.2f}", file=sys.stderr)

    print(
        f"{device_name(device)}, {pick_precision(flags.precision, device)}; milliseconds a step\n"
    )
    header = ["Model", "Readout", "Batch", *contenders, "× plain", "× expert"]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for case in cases:
        expert, plain, ours, *_ = row = [times.get((name, case), nan) for name in contenders]
        cells = [*map(str, case), *(f"{x:.2f}" for x in (*row, plain / ours, expert / ours))]
        print(f"| {' | '.join(cells)} |")
    sys.exit(any(map(isnan, times.values())))


if __name__ == "__main__":
    main()
