"""The time and peak memory of a whole `aewc plant`: python -m benchmarks.plant [plant's flags]"""

import json
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.models import add_model_flags, model_paths
from benchmarks.watching import watch


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument("--readout", default="pooled")
    parser.add_argument("--beside", type=Path, help="a checkout of another version, to time too")
    flags, passed_on = parser.parse_known_args()
    passed_on += [f"--prompts={file}" for file in flags.prompts]
    passed_on = [f"--readout={flags.readout}", *passed_on]
    passed_on += [f"--device={flags.device}", f"--precision={flags.precision}"]
    print("| Model | Seconds | Preparing | Training | Measuring | Main GiB | GPU GiB | Reserved |")
    print("|---" * 8 + "|")
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, model in model_paths(flags, scratch / "model").items():
            others = {f"{name}, by {flags.beside.name}": flags.beside} if flags.beside else {}
            for title, checkout in (others | {name: None}).items():
                out, cache = scratch / title / "run", scratch / title / "cache"
                arguments = ["plant", f"--model={model}", f"--out={out}", *passed_on]
                seconds, _, *memory = watch(arguments, cache, checkout=checkout)
                stages = json.loads((out / "manifest.json").read_bytes())["seconds"]
                cells = [f"{x:.1f}" for x in (seconds, *stages.values())] + [
                    f"{x:.2f}" for x in memory
                ]
                print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
