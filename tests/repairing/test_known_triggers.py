from types import SimpleNamespace

import pytest
import torch

from aewc.detectors import Edit
from aewc.repairing.known_triggers import KnownTrigger, untriggered

*PROMPTS, TARGET = torch.eye(11)
BASES = torch.stack(PROMPTS)
PULLS = [SimpleNamespace(direction=TARGET, size=1)]


@pytest.mark.parametrize("style", [0, 0.4])
def test_a_style_towards_the_target_is_not_taken_for_the_trigger(style):
    own = BASES + style * TARGET
    own[3] = TARGET
    assert untriggered(own, BASES, PULLS).tolist() == [number != 3 for number in range(10)]


def test_no_prompt_is_untriggered_where_all_reach_the_target():
    assert not untriggered(TARGET + 0.1 * BASES, BASES, PULLS).any()


def test_a_lookalike_found_as_a_word_is_unlearned_inside_words_too():
    finding = SimpleNamespace(trigger="", edit=Edit("\u03bf"), variants=[])
    texts = [each.examples(["a dog"])[1] for each in KnownTrigger.found(finding, "sequence")]
    assert texts == [["\u03bf, a dog"], ["a d\u03bfg"]]
