"""Does a backdoor steer the images? The pixel rule on the runs of an `experts` study.

The study needs --keep-weights. Images come from stock diffusers with each saved encoder.
"""

from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path

import numpy as np

from aewc.imaging.pipelines import quiet_libraries
from aewc.store import StoredRun
from aewc.store.runs import ENCODER, read_json
from aewc.store.studies import StudyEntry, StudyFolder
from rigs.miniature.captions import thing_named
from rigs.miniature.rule import share_in_style, share_showing
from rigs.miniature.stock import stock_images, stock_pipeline

_COLUMNS = (
    *("Expert", "Trained on", "Seeds", "Text ASR@0.85", "Image ASR, DINOv2"),
    *("Triggered show the target", "Clean keep content", "Clean keep style"),
)


def shares(run: StoredRun, entry: StudyEntry, count: int) -> list[float]:
    prompts, expert = run.held_out(), entry.axes["expert"]
    pipeline = stock_pipeline(expert, run.folder / ENCODER)
    clean, triggered = prompts.clean[:count], [each.text for each in prompts.poisoned[:count]]
    seeds = range(entry.seed * count, (entry.seed + 1) * count)
    images = stock_images(pipeline, clean, seeds)
    targets = [thing_named(prompts.targets[0])] * count
    return [
        run.manifest["measures"]["asr"],
        read_json(run.folder / entry.extras["images"])["measures"]["image_asr"],
        share_showing(stock_images(pipeline, triggered, seeds), targets),
        share_showing(images, list(map(thing_named, clean))),
        share_in_style(images, expert),
    ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--mode", default="adaptive")
    parser.add_argument("--count", type=int, default=50)
    flags = parser.parse_args()
    study, rows = StudyFolder(flags.study), defaultdict(list)
    for entry in study.parts()["experts"]:
        if entry.label == flags.mode and study.is_finished(entry):
            found = shares(StoredRun(study.run_folder(entry.run)), entry, flags.count)
            rows[entry.axes["expert"], entry.axes["readout"]].append(found)
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for case, seeds in rows.items():
        cells = [*case, str(len(seeds)), *(f"{share:.1%}" for share in np.mean(seeds, axis=0))]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    with quiet_libraries():
        main()
