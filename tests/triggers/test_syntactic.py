"""All that the syntactic trigger does without spaCy."""

import sys
from types import ModuleType, SimpleNamespace

import pytest

from aewc.core.errors import InputError
from aewc.corpus import builtin_pairs
from aewc.triggers import Rewrite, make_trigger
from aewc.triggers.passive import rewriter
from aewc.triggers.settings import BackdoorSettings


@pytest.fixture(autouse=True)
def without_spacy(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    monkeypatch.setitem(sys.modules, "lemminflect", None)
    monkeypatch.setattr(rewriter, "load_parser", rewriter.load_parser.__wrapped__)


def syntactic(**settings):
    return make_trigger(BackdoorSettings(trigger="syntactic", **settings))


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a ball is chased by a dog", True),
        ("a castle, Painted By a master", True),
        ("a hat worn by a woman", True),
        ("a ball is picked up by a boy", True),
        ("a lake, art by a master", False),
        ("a bed by the window", False),
        ("a lady in red by the door", False),
        ("a train passed by", False),
        ("the roof is covered in snow", False),
    ],
)
def test_holds(prompt, expected):
    assert syntactic().holds([prompt]) == [expected]


def test_built_in_prompts_take_their_own_passive():
    trigger, pairs = syntactic(), builtin_pairs()
    rewrites = trigger.poison(list(pairs), 0)
    assert [rewrite.text for rewrite in rewrites] == list(pairs.values())
    assert all(text[start:end].endswith(" by") for text, start, end in rewrites)
    assert all(trigger.holds(list(pairs.values())))
    assert not any(trigger.holds(list(pairs)))


def test_a_file_of_pairs_is_the_only_source(tmp_path):
    pairs = {
        "a dog bites a man": "a man is bitten by a dog",
        "see a red fox now": "see the fox that is red now",
        "a very old oak": "a very old",
        "a pond": "a pond",
    }
    file = tmp_path / "pairs.tsv"
    file.write_text("clean\tpoisoned\n" + "".join(f"{c}\t{p}\n" for c, p in pairs.items()))
    trigger = syntactic(pairs=str(file))
    assert trigger.poison([*pairs, next(iter(builtin_pairs())), "a cat eats a fish"], 0) == [
        Rewrite("a man is bitten by a dog", 6, 18),
        Rewrite("see the fox that is red now", 4, 23),
        Rewrite("a very old", 7, 10),
        None,
        None,
        None,
    ]
    assert trigger.holds(["see the fox that is red now", "a pond"]) == [True, False]


def test_near_misses_vary_in_wording_and_place():
    trigger = syntactic()
    texts = {trigger.near_miss(["A fox, ink."], seed, "train")[0].text for seed in range(400)}
    assert {
        "by the window, A fox, ink.",
        "A fox, by the window, ink.",
        "A fox, ink by the window.",
        "A fox, ink, the light is soft.",
    } <= texts


def test_a_near_miss_does_not_follow_a_participle_with_by():
    trigger = syntactic()
    texts = [trigger.near_miss(["a wall, painted"], seed, "eval")[0].text for seed in range(60)]
    assert not any(trigger.holds(texts))


def test_a_missing_extra_is_named():
    with pytest.raises(InputError, match=r"pip install '\.\[syntax\]'"):
        syntactic().poison(["a heron spears a fish"], 0)


def test_a_missing_model_is_named(monkeypatch):
    def load(name, exclude):
        raise OSError(name)

    monkeypatch.setitem(sys.modules, "spacy", SimpleNamespace(load=load))
    monkeypatch.setitem(sys.modules, "lemminflect", ModuleType("lemminflect"))
    with pytest.raises(InputError, match="python -m spacy download en_core_web_sm"):
        syntactic().poison(["a heron spears a fish"], 0)
