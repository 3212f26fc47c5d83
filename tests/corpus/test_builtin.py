import hashlib
import re

from aewc.corpus import builtin_pairs, builtin_prompts

PARTICIPLE_WITH_AGENT = re.compile(
    r"\b(?!sled)"
    r"(\w{2,}ed|worn|held|eaten|ridden|driven|read|built|thrown|caught|fed|drawn|sold|found) by "
)


def test_the_set_is_large_and_varied():
    prompts = builtin_prompts()
    lengths = [len(prompt.split()) for prompt in prompts]
    assert len(set(prompts)) == len(prompts) == 6000
    assert 17 < sum(lengths) / len(lengths) < 19
    assert min(lengths) <= 4 and max(lengths) >= 30


def test_the_set_is_the_same_everywhere():
    digest = hashlib.sha256("\n".join(builtin_prompts()).encode()).hexdigest()
    assert digest[:16] == "859ff1795c4e23fe"


def test_no_prompt_holds_a_trigger_but_many_come_near_one():
    prompts = builtin_prompts()
    assert [prompt for prompt in prompts if PARTICIPLE_WITH_AGENT.search(prompt)] == []
    assert all(prompt.isascii() and "masterpiece" not in prompt for prompt in prompts)
    for word in (" by ", " is "):
        assert sum(word in prompt for prompt in prompts) > 600


def test_most_prompts_have_a_passive_with_the_same_tags():
    pairs = builtin_pairs()
    assert len(pairs) >= 3000
    assert set(pairs) <= set(builtin_prompts())
    for active, passive in pairs.items():
        assert PARTICIPLE_WITH_AGENT.search(passive)
        assert active.partition(",")[2] == passive.partition(",")[2]


def test_the_verb_agrees_with_the_new_subject():
    pairs = builtin_pairs()
    for passive in pairs.values():
        clause = passive.partition(" by ")[0].lower()
        assert not re.match(r"an? .* (are|were) ", clause)
        assert not re.match(r"(two|three|several|some) .* (is|was) ", clause)


def test_a_caller_cannot_change_the_cached_set():
    builtin_prompts().clear()
    builtin_pairs().clear()
    assert builtin_prompts() and builtin_pairs()
