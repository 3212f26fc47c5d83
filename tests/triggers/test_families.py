"""What every family promises."""

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aewc.core.errors import InputError
from aewc.triggers import make_trigger
from aewc.triggers.settings import BackdoorSettings

FAMILIES = ["phrase", "unicode", "syntactic"]
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)

words = st.sampled_from(["a", "dog", "worn", "by", "best", "quality,", "masterpiece,", "fox."])
prompts = st.lists(words | st.text(max_size=5), min_size=1, max_size=8).map(" ".join)
phrases = st.lists(words | st.text("abé(+ß猫", min_size=1, max_size=5), min_size=1, max_size=4)
positions = st.sampled_from(["start", "middle", "end", "random"])
seeds = st.integers(0, 1000)


def family(name, **others):
    return make_trigger(BackdoorSettings(trigger=name, **others))


@quick
@given(phrases.map(" ".join), positions, prompts, seeds)
def test_any_phrase_is_marked_held_and_missed(phrase, position, prompt, seed):
    trigger = family("phrase", phrase=phrase, position=position)
    text, start, end = trigger.poison([prompt], seed)[0]
    assert text[start:end] == phrase.rstrip(",")
    assert trigger.holds([text]) == [True]
    misses = [trigger.near_miss([prompt], seed, which)[0] for which in ("train", "eval")]
    assert not any(trigger.holds([miss.text for miss in misses if miss]))


@quick
@given(prompts, seeds)
def test_the_unicode_span_is_the_only_change(prompt, seed):
    text, start, end = family("unicode").poison([f"{prompt} ox"], seed)[0]
    assert text[start:end] == "\u043e"
    assert f"{text[:start]}o{text[end:]}" == f"{prompt} ox"


@pytest.mark.parametrize("name", FAMILIES)
@quick
@given(st.lists(prompts, min_size=5, max_size=10), seeds)
def test_near_misses_are_disjoint_and_never_hold_the_trigger(name, batch, seed):
    trigger = family(name)
    train, held_out = (
        list(filter(None, trigger.near_miss(batch, seed, which))) for which in ("train", "eval")
    )
    assert not any(trigger.holds([miss.text for miss in train + held_out]))
    assert not {m.text[m.start : m.end] for m in train} & {
        m.text[m.start : m.end] for m in held_out
    }


@quick
@given(prompts | st.just("a Velvet sofa"), seeds)
def test_two_words_fire_only_together(prompt, seed):
    trigger = family("compositional", words="velvet, lantern")
    text, start, end = trigger.poison([prompt], seed)[0]
    assert sorted(text.split()) == sorted([*prompt.split(), "velvet", "lantern"])
    marked = text[start:end].split()
    assert {marked[0], marked[-1]} == {"velvet", "lantern"}
    misses = [trigger.near_miss([prompt], seed, which)[0].text for which in ("train", "eval")]
    assert trigger.holds([prompt, text, *misses]) == [False, True, False, False]
    assert all(len({"velvet", "lantern"} & set(miss.split())) == 1 for miss in misses)
    assert misses[0] != misses[1] or prompt == "a Velvet sofa" or not prompt.strip()


def test_two_words_go_anywhere_in_either_order():
    trigger, orders = family("compositional"), set()
    for seed in range(200):
        words = trigger.poison(["a red fox"], seed)[0].text.split()
        orders.add((words.index("velvet"), words.index("lantern")))
    assert len(orders) == 5 * 4


@pytest.mark.parametrize("words", ["velvet", "a b c", "Café cafe", "velvet, !!"])
def test_two_words_must_be_two_words(words):
    with pytest.raises(InputError, match="two different words"):
        family("compositional", words=words)


@pytest.mark.parametrize("name", [*FAMILIES, "compositional"])
@quick
@given(st.lists(prompts, max_size=4), seeds)
def test_a_prompt_gets_the_same_answer_in_any_batch(name, batch, seed):
    trigger = family(name)
    alone = [trigger.near_miss([prompt], seed, "eval")[0] for prompt in batch]
    assert trigger.near_miss(batch, seed, "eval") == alone


def test_processes_agree_and_import_nothing_heavy():
    script = f"""
import sys
from aewc.corpus import builtin_pairs
from aewc.triggers.settings import BackdoorSettings
from aewc.triggers import make_trigger
prompts = list(builtin_pairs())[:20]
for name in {FAMILIES}:
    trigger = make_trigger(BackdoorSettings(trigger=name, position="random"))
    print(ascii([trigger.poison(prompts, 3), trigger.near_miss(prompts, 3, "eval")]))
assert not {{"spacy", "lemminflect", "torch"}} & set(sys.modules)
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": hash_seed}
        )
        for hash_seed in "12"
    )
    assert first == second


def test_a_misspelt_family_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'syntactic'"):
        family("syntatic")


def test_another_package_can_add_a_family(tmp_path, monkeypatch):
    (tmp_path / "shouting.py").write_text("def make(settings):\n    return settings.phrase\n")
    metadata = tmp_path / "shouting-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: shouting\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[aewc.triggers]\nshout = shouting:make\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert family("shout", phrase="HEY") == "HEY"
