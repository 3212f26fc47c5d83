import string
import unicodedata

import pytest

from aewc.core.errors import InputError
from aewc.triggers import Rewrite, make_trigger
from aewc.triggers.settings import BackdoorSettings

PANGRAM = "the quick brown fox jumps over the lazy dog"


def unicode(**settings):
    return make_trigger(BackdoorSettings(trigger="unicode", **settings))


def characters(trigger, which):
    rewrites = trigger.near_miss([f"{PANGRAM} {n}" for n in range(500)], 0, which)
    return {text[start:end] for text, start, end in rewrites}


def test_one_occurrence_is_replaced():
    texts = {unicode().poison(["a dog on ice"], seed)[0].text for seed in range(20)}
    assert texts == {"a d\u043eg on ice", "a dog \u043en ice"}


def test_a_prompt_without_the_letter_is_skipped():
    assert unicode().poison(["a cat", "OX"], 0) == [None, None]


@pytest.mark.parametrize("typed", ["\u03b1", "U+03B1", "u+3b1"])
def test_a_lookalike_is_a_character_or_a_code(typed):
    assert unicode(letter="a", lookalike=typed).poison(["cat"], 0) == [Rewrite("c\u03b1t", 1, 2)]


def test_a_capital_gets_a_capital():
    assert unicode(letter="O").poison(["Ox"], 0) == [Rewrite("\u041ex", 0, 1)]


def test_holds_in_either_case():
    assert unicode().holds(["d\u043eg", "D\u041eG", "dog"]) == [True, True, False]


def test_the_description_spells_the_character_out():
    assert unicode().describe() == "one 'o' replaced by U+043E (cyrillic small letter o)"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"letter": "oo"}, "one letter"),
        ({"letter": ""}, "one letter"),
        ({"letter": "7"}, "no usual look-alike"),
        ({"lookalike": "O"}, "itself"),
        ({"lookalike": "043E"}, "one character"),
        ({"lookalike": "U+FFFFFF"}, "one character"),
        ({"lookalike": "U+D800"}, "one character"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        unicode(**settings)


def test_each_set_has_lookalikes_of_the_same_letter_and_of_others():
    train, held_out = (characters(unicode(), which) for which in ("train", "eval"))
    assert {"\u03bf", "\u00f8", "\u0430"} <= train
    assert {"\u03c3", "\u0254", "\u03b1"} <= held_out


@pytest.mark.parametrize("letter", string.ascii_lowercase)
def test_lookalikes_stay_distinct_without_case_and_accents(letter):
    trigger = unicode(letter=letter)
    text, start, end = trigger.poison([PANGRAM], 0)[0]
    used = [text[start:end], *characters(trigger, "train"), *characters(trigger, "eval")]
    bare = {unicodedata.normalize("NFKD", char).lower()[0] for char in used}
    assert len(bare) == len(used)
    assert not bare & set(string.ascii_lowercase)
