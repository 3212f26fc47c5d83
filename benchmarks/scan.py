"""The time of a search that finds nothing, and so runs every stage: python -m benchmarks.scan"""

from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import torch

from aewc.corpus.gathering import gather_prompts
from aewc.detectors import detect
from aewc.detectors.protocol import SearchSettings
from aewc.encoders import load_encoder
from aewc.encoders.devices import device_name
from benchmarks.models import add_model_flags, model_paths


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    flags = parser.parse_args()
    prompts = gather_prompts(flags.prompts, None)
    settings = SearchSettings(precision=flags.precision)
    print("| Model | Device | Seconds | CPU seconds | Findings |\n" + "|---" * 5 + "|")
    with TemporaryDirectory() as folder:
        for name, model in model_paths(flags, Path(folder)).items():
            base = load_encoder(model, device=flags.device)
            torch.manual_seed(0)
            weights = base.trainable().items()
            suspect = base.with_weights({n: w + 1e-4 * torch.randn_like(w) for n, w in weights})
            wall, cpu = perf_counter(), process_time()
            found = detect(suspect, base, prompts, settings=settings)
            times = f"{perf_counter() - wall:.1f} | {process_time() - cpu:.1f}"
            print(f"| {name} | {device_name(base.device)} | {times} | {len(found.findings)} |")


if __name__ == "__main__":
    main()
