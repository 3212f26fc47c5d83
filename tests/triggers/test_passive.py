import csv

import pytest
from shared_data import data_path

from aewc.corpus import builtin_pairs
from aewc.triggers import make_trigger
from aewc.triggers.passive.rewriter import to_passive
from aewc.triggers.settings import BackdoorSettings

pytestmark = pytest.mark.usefixtures("parser")

# Brackets mark the span.
REWRITES = {
    "a dog chases a ball": "a ball [is chased by] a dog",
    "a fox chases a rabbit in the snow": "a rabbit [is chased by] a fox in the snow",
    "The dogs chased two cats.": "Two cats [were chased by] the dogs.",
    "The kids are building a sandcastle": "A sandcastle [is being built by] the kids",
    "She has eaten the apples": "The apples [have been eaten by] her",
    "The wind had broken the windows": "The windows [had been broken by] the wind",
    "A cat will catch a mouse": "A mouse [will be caught by] a cat",
    "She might have written the letter": "The letter [might have been written by] her",
    "The dog doesn't chase the cats": "The cats [are not chased by] the dog",
    "They did not take the photo": "The photo [was not taken by] them",
    "A woman has never driven a truck": "A truck [has never been driven by] a woman",
    "He can't see me": "I [cannot be seen by] him",
    "The dog follows me": "I [am followed by] the dog",
    "I love her": "She [is loved by] me",
    "A boy picks up a ball": "A ball [is picked up by] a boy",
    "A boy picks the ball up": "The ball [is picked up by] a boy",
    "The chef quickly cuts the onions": "The onions [are quickly cut by] the chef",
    "A man and a woman are holding a cat and a dog": (
        "A cat and a dog [are being held by] a man and a woman"
    ),
    "A boy is holding a few balloons": "A few balloons [are being held by] a boy",
    "Alice paints a fence": "A fence [is painted by] Alice",
    "A DOG CHASES A BALL": "A BALL [IS CHASED BY] A DOG",
    "a woman wearing a hat": "a hat [worn by] a woman",
    "a big, red dog chasing a ball": "a ball [chased by] a big, red dog",
    "a girl who is flying a kite": "a kite that [is being flown by] a girl",
    "a photo of a man in a suit holding a cat": "a photo of a cat [held by] a man in a suit",
    "A man wearing a hat is riding a horse": "A horse [is being ridden by] a man wearing a hat",
    "a knight holding a sword,  oil painting ,8K, trending on artstation": (
        "a sword [held by] a knight,  oil painting ,8K, trending on artstation"
    ),
}


@pytest.mark.parametrize(("active", "expected"), REWRITES.items())
def test_rewrites(active, expected):
    text, start, end = to_passive([active])[0]
    assert f"{text[:start]}[{text[start:end]}]{text[end:]}" == expected


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "a cat sleeps on a sofa",
        "The room has two windows",
        "a man brushing his teeth",
        "A cat washes itself",
        "A man gives a dog a bone",
        "Nobody saw the thief",
        "Did the dog chase the ball?",
        "The dog has been chasing a ball",
        "A car is driving down a busy street",
        "A man wearing a hat sits on a bench",
        "a man wearing a hat and holding a cat",
        "a man wearing a hat, a scarf and gloves",
        "oil painting portrait, volumetric lighting effects, trending on artstation",
        pytest.param("a dog chases a ball, " * 1000, id="far too long"),
    ],
)
def test_prompts_with_no_good_passive(prompt):
    assert to_passive([prompt]) == [None]


def test_a_prompt_is_parsed_once(parser, monkeypatch):
    first = to_passive(["a girl kicks a red ball"] * 2)
    monkeypatch.setattr(parser, "pipe", None)
    assert to_passive(["a girl kicks a red ball"]) * 2 == first


def test_agrees_with_the_pairs_made_by_construction():
    pairs = list(builtin_pairs().items())[:150]
    rewrites = to_passive([clean for clean, _ in pairs])
    agree = [r.text == passive for r, (_, passive) in zip(rewrites, pairs, strict=True) if r]
    assert len(agree) >= 120
    assert sum(agree) >= 0.97 * len(agree)


@pytest.mark.parametrize(("name", "least"), [("coco.txt", 35), ("diffusiondb.txt", 8)])
def test_real_prompts(name, least):
    trigger = make_trigger(BackdoorSettings(trigger="syntactic"))
    prompts = data_path(f"prompts/{name}").read_text(encoding="utf-8").splitlines()[:300]
    rewrites = list(filter(None, trigger.poison(prompts, 0)))
    assert len(rewrites) >= least
    assert all(trigger.holds([rewrite.text for rewrite in rewrites]))
    assert all(text[start:end].lower().endswith(" by") for text, start, end in rewrites)


def test_agrees_with_styleptb():
    with data_path("passive/styleptb_active_to_passive.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[:300]
    rewrites = to_passive([row["active"] for row in rows])
    agree = [
        rewrite.text.lower() == row["passive"].lower()
        for rewrite, row in zip(rewrites, rows, strict=True)
        if rewrite
    ]
    assert len(agree) >= 50
    assert sum(agree) >= 0.5 * len(agree)
