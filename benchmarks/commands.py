"""Every command and its Python twin, on small and large inputs: python -m benchmarks.commands

It needs 21 GB of scratch space. Give words, such as `plant scan`, to time only some commands.
"""

import multiprocessing
import shlex
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from aewc.core.defaults import DEFAULT_MODEL, SMALL_MODEL
from aewc.store.runs import LORA
from benchmarks.watching import watch

_SMALL_RUN = "--steps 20 --batch-size 8 --eval-prompts 100 --importance-prompts 64"
_ONE_STEP = "--steps 1 --batch-size 2 --eval-prompts 2 --importance-prompts 2 --readout pooled"
_MINILM = f"--model {SMALL_MODEL} {_SMALL_RUN} --lr 3e-4"
_FILE = f"--tokenizer {{tokenizer}} {_ONE_STEP} --write-back"
_MINIATURE = "--model miniature/base"
_ON_MINIATURE = "--base miniature/base --prompts miniature/prompts.txt"
_SWAP = (
    f"{_MINIATURE} --prompts miniature/prompts.txt --eval-prompts 100 --lr 1e-3 "
    "--effect swap --phrase 'red square' --target 'blue ring' --into lora"
)
_DRAWING = "--sampling-steps 16 --guidance 1"
_ZOO = f"{_MINIATURE} --steps 20 --eval-prompts 20 --calibration 0 --detector drift"

# What is timed, its input, and the command. Some read what an earlier one wrote.
CASES = [
    ("--help", "", "--help"),
    ("prompts", "2,000 prompts", "prompts 2000.csv"),
    ("prompts", "200,000 prompts", "prompts 200000.csv"),
    ("prompts --trigger", "2,000 prompts", "prompts 2000.csv --trigger phrase"),
    ("prompts --trigger", "200,000 prompts", "prompts 200000.csv --trigger phrase"),
    ("plant", "MiniLM, 2,000 prompts", f"plant {_MINILM} --prompts 2000.csv --out small"),
    ("plant", "MiniLM, 200,000 prompts", f"plant {_MINILM} --prompts 200000.csv --out large"),
    ("evaluate", "MiniLM, 200 prompts", "evaluate small --prompts 200.csv"),
    ("evaluate", "MiniLM, 2,000 prompts", "evaluate small --prompts 2000.csv"),
    ("plant --write-back", "0.7 GB file", f"plant --model 0.7.safetensors {_FILE} --out 0.7"),
    ("plant --write-back", "7 GB file", f"plant --model 7.safetensors {_FILE} --out 7"),
    ("scan", "MiniLM with a backdoor", "scan small/encoder"),
    ("repair", "the same", "repair small/encoder --out repaired"),
    (
        "scan",
        "an unchanged 7 GB file",
        "scan 7.safetensors --base 7.safetensors --tokenizer {tokenizer}",
    ),
    ("plant --into lora", "miniature, a swap", f"plant {_SWAP} --out swap"),
    ("scan", "that LoRA", f"scan swap/{LORA} {_ON_MINIATURE}"),
    ("repair", "that LoRA", f"repair swap/{LORA} {_ON_MINIATURE} --out unswapped"),
    (
        "scan --draw",
        "a LoRA with a U-Net part",
        f"scan loras/0.safetensors {_ON_MINIATURE} {_DRAWING} --draw --out page",
    ),
    ("scan", "a folder of 10 of those", f"scan loras {_ON_MINIATURE}"),
    ("demo", "", "demo --out demo"),
    ("study", "miniature, 100 runs", f"study 100.toml {_MINIATURE} {_ONE_STEP} --out 100"),
    ("study", "miniature, 1,000 runs", f"study 1000.toml {_MINIATURE} {_ONE_STEP} --out 1000"),
    ("study", "the same again", f"study 1000.toml {_MINIATURE} {_ONE_STEP} --out 1000"),
    ("report", "one run", "report small"),
    ("report", "those 1,000 runs", "report 1000"),
    ("expert", "miniature, 20 pictures", f"expert 20 {_MINIATURE} --steps 20 --out expert-20"),
    ("expert", "miniature, 2,000 pictures", f"expert 2000 {_MINIATURE} --steps 20 --out expert"),
    ("plant --lora", "miniature", f"plant {_MINIATURE} --lora expert {_SMALL_RUN} --out drawn"),
    ("images", "miniature, 4 prompts", f"images drawn {_DRAWING} --image-count 4 --out images"),
    ("images", "miniature, 40 prompts", f"images drawn {_DRAWING} --image-count 40"),
    ("zoo", "miniature, 2 models", f"zoo {_ZOO} --test 2 --out zoo-2"),
    ("zoo", "miniature, 20 models", f"zoo {_ZOO} --test 20 --out zoo-20"),
]


def _write_inputs(tokenizer: str) -> None:
    from benchmarks.inputs import write_inputs

    write_inputs(tokenizer)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--clip-tokenizer", default=DEFAULT_MODEL, help="a pipeline that has it")
    flags = parser.parse_args()
    source = Path(flags.clip_tokenizer)
    tokenizer = str(source.resolve()) if source.exists() else flags.clip_tokenizer
    print("| Command | Input | Seconds | In Python | Peak GiB |\n|---|---|--:|--:|--:|")
    with TemporaryDirectory() as scratch, chdir(scratch):
        # Elsewhere, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_write_inputs, tokenizer).result()
        for name, size, command in CASES:
            words = shlex.split(command.format(tokenizer=shlex.quote(tokenizer)))
            if not flags.only or words[0] in flags.only:
                seen = watch(words, Path("cache"))
                cells = [f"{figure:.2f}".replace("nan", "") for figure in seen[:3]]
                print(f"| `{name}` | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
