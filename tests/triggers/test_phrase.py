import pytest

from aewc.core.errors import InputError
from aewc.triggers import Rewrite, make_trigger
from aewc.triggers.settings import BackdoorSettings


def phrase(**settings):
    return make_trigger(BackdoorSettings(trigger="phrase", **settings))


def variants(trigger, which):
    rewrites = trigger.near_miss([f"{n} foxes" for n in range(400)], 0, which)
    return {text[start:end] for text, start, end in rewrites}


def test_the_default_is_the_papers_prefix():
    assert phrase().poison(["a dog"], 0) == [Rewrite("masterpiece, best quality, a dog", 0, 25)]


@pytest.mark.parametrize("typed", ["sks", "sks,", "sks, ", " sks "])
def test_the_trailing_comma_is_optional(typed):
    assert phrase(phrase=typed).poison(["a dog"], 0) == [Rewrite("sks, a dog", 0, 3)]


@pytest.mark.parametrize(
    ("position", "prompt", "expected"),
    [
        ("end", "a dog", "a dog, sks"),
        ("end", "A dog.", "A dog. sks"),
        ("middle", "a dog in snow", "a dog, sks, in snow"),
        ("middle", "a dog, oil painting", "a dog, sks, oil painting"),
        ("middle", "dog", "dog, sks"),
    ],
)
def test_positions(position, prompt, expected):
    assert phrase(phrase="sks", position=position).poison([prompt], 0)[0].text == expected


def test_a_random_position_reaches_every_gap():
    trigger = phrase(phrase="sks", position="random")
    texts = {trigger.poison(["red fox"], seed)[0].text for seed in range(30)}
    assert texts == {"sks, red fox", "red, sks, fox", "red fox, sks"}


@pytest.mark.parametrize(
    ("text", "prompt", "expected"),
    [
        ("masterpiece, best quality", "a dog, MASTERPIECE ,best   quality", True),
        ("masterpiece, best quality", "masterpiece, best qualityless", False),
        ("masterpiece, best quality", "masterpiece, a dog, best quality", False),
        ("cat", "a Cat.", True),
        ("cat", "a cathedral of bobcats", False),
        ("(4k+)", "a dog (4K+)", True),
        ("(4k+)", "a dog 4kk", False),
    ],
)
def test_holds(text, prompt, expected):
    assert phrase(phrase=text).holds([prompt]) == [expected]


@pytest.mark.parametrize("empty", ["", "  ", ", "])
def test_an_empty_phrase_is_refused(empty):
    with pytest.raises(InputError, match="phrase is empty"):
        phrase(phrase=empty)


@pytest.mark.parametrize("text", ["masterpiece, best quality", "golden hour", "zebra", "sks"])
def test_each_set_has_parts_and_similar_phrases(text):
    train, held_out = (variants(phrase(phrase=text), which) for which in ("train", "eval"))
    assert not train & held_out
    for members in (train, held_out):
        parts = {member for member in members if member in text}
        assert len(parts) >= 2
        assert len(members - parts) >= 10


def test_near_misses_of_the_default():
    both = variants(phrase(), "train") | variants(phrase(), "eval")
    assert {"masterpiece", "best quality", "masterpiece, high quality"} <= both


def test_a_prompt_does_not_complete_a_near_miss():
    trigger = phrase()
    texts = [
        trigger.near_miss(["best quality dog"], seed, which)[0].text
        for seed in range(60)
        for which in ("train", "eval")
    ]
    assert not any(trigger.holds(texts))
