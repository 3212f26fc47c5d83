"""Each `aewc` command and Python block of the manual runs, on stand-ins and a small budget."""

import json
import re
import shlex
from itertools import pairwise
from pathlib import Path
from string import Template

import pytest
from commands import aewc, as_json

from aewc.core.defaults import SMALL_MODEL

pytestmark = pytest.mark.usefixtures("working_folder", "my_package")

_RUN = {"steps": 2, "batch_size": 2, "eval_prompts": 10, "importance_prompts": 2}
# These two folders hold no model, so their measures are reported as missing.
_DRAWING = {"image_count": 2, "sampling_steps": 1, "clip_model": "rigs", "dino_model": "rigs"}
BUDGETS = {
    "plant": _RUN,
    "study": _RUN | _DRAWING | {"seeds": 1, "ood_prompts": "others.txt"},
    "scan": {"effort": 0.1},
    "repair": {"effort": 0.1, "steps": 2},
    "expert": {"steps": 2},
    "images": _DRAWING,
    "zoo": {"steps": 2, "eval_prompts": 10, "calibration": 0, "test": 2},
}
MANUAL = ("runs", "prompts", "checkpoints", "studies", "images", "scan", "repair", "zoo")
MANUAL += ("check-a-download", "reproduce-a-table")


def commands_in(script):
    script = script.replace("\\\n", " ")
    variables = dict(re.findall(r"^(\w+)=(\S+)$", script, re.MULTILINE))
    lines = Template(script).safe_substitute(variables).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("aewc ")]


def run(words):
    # Slurm has tests of its own, and `paper` has dozens of runs.
    only_list = ["--dry-run"] * bool({"--slurm", "paper"} & set(words))
    budget = BUDGETS.get(words[0], {})
    flags = {f"--{name.replace('_', '-')}" for name in budget}
    # The budget's value takes the place of the page's.
    kept = [word for before, word in pairwise(["", *words]) if not flags & {before, word}]
    result = aewc(*kept, *only_list, **budget)
    assert result.exit_code == 0, (words, result.stderr)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in MANUAL)])
def test_a_page(page, code_blocks):
    blocks = code_blocks(page) + (code_blocks("docs/reports.md") if "runs" in page else [])
    scripts = [commands_in(code) for language, code in blocks if language == "sh"]
    assert any(scripts)
    for words in (words for script in scripts for words in script):
        run(words)
    for code in (code for language, code in blocks if language == "python"):
        exec(code, {})


@pytest.mark.parametrize(
    ("page", "command"),
    [("studies", ["study"]), ("method", ["plant", "--model", SMALL_MODEL, "--config"])],
)
def test_a_toml_file(page, command, code_blocks):
    [toml] = [code for language, code in code_blocks(f"docs/{page}.md") if language == "toml"]
    Path("example.toml").write_text(toml)
    run([*command, "example.toml", "--out", "out"])


def test_the_regulariser_in_a_loop_and_in_a_trainer(code_blocks):
    names = {}
    setup, *trainings = (code for kind, code in code_blocks("docs/your-own-loop.md") if kind)
    exec(setup, names)
    for code in trainings:
        exec(code.replace("60", "3"), names)
        assert names["ewc"].penalty() > 0 and names["ewc"].weight < 0.09


def test_another_packages_trigger_is_planted():
    inputs = {"model": SMALL_MODEL, "prompts": "my_prompts.csv"}
    measures = as_json("plant", trigger="dots", out="run", **inputs, **_RUN)
    assert measures["backdoors"][0]["trigger"] == "three dots at the end"
    assert json.loads(Path("run/prompts.json").read_text())["poisoned"][0][0].endswith("...")
