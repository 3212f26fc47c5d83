"""The choice between orders of a trigger's words."""

import random

from aewc.detectors import Edit
from aewc.detectors.search.word_order import WordOrder

PROMPTS = ["a wooden table in a room", "the old chair, wooden floor", "a man on a red chair"]


def test_an_adjective_goes_before_its_noun_where_both_orders_fit_alike():
    order = WordOrder(PROMPTS)
    for text in ("chair wooden", "chair, wooden", "wooden chair"):
        best = order.best(Edit(text), None, lambda edits: [0.1] * len(edits))
        assert best.text == "wooden chair"


def test_an_order_that_clearly_fits_best_wins_however_odd():
    order, chance = WordOrder(PROMPTS), random.Random(0)
    for _ in range(20):
        words = chance.sample(" ".join(PROMPTS).replace(",", "").split(), 3)
        true = " ".join(chance.sample(words, 3))

        def misfits(edits, true=true):
            return [0.02 if each.text == true else 0.3 for each in edits]

        assert order.best(Edit(" ".join(words)), None, misfits).text == true
