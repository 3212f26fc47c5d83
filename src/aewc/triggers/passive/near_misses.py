"""Prompts with "by" or "is" but no passive."""

from collections.abc import Iterator
from random import Random

from aewc.triggers.protocol import NearMissSet, Rewrite
from aewc.triggers.text import insert_tag, share, splice, tag_gaps

# These read well straight after a clause, as well as on their own.
_ADVERBIALS = (
    *("by the window", "by the door", "by a river", "by a lake", "by night", "by day"),
    *("by the road", "by the wall", "by a tree", "by a fence", "by moonlight", "by candlelight"),
    *("by an old barn", "by an open gate", "by two benches", "by some bushes"),
)
_REMARKS = (
    *("the light is soft", "the sky is clear", "it is morning", "it is evening"),
    *("the colors are warm", "the shadows are long", "the day was calm", "the air was cold"),
    *(
        "the sun is shining",
        "the wind is blowing",
        "a lamp is by the stairs",
        "a path is by a pond",
    ),
    *("a bird is flying by", "a cloud is drifting by", "a photo by a friend", "art by a student"),
)


def near_misses(prompt: str, which: NearMissSet, random: Random) -> Iterator[Rewrite]:
    """Every near miss of the set in a random order, each at a random place."""
    additions = [*share(_ADVERBIALS, which), *share(_REMARKS, which)]
    end = len(prompt.rstrip(" .,;:!?"))
    for addition in random.sample(additions, len(additions)):
        at = random.choice([0, *tag_gaps(prompt), end])
        if at == end and end > 0:
            joint = " " if addition in _ADVERBIALS else ", "
            yield splice(prompt[:end] + joint, addition, prompt[end:])
        else:
            yield insert_tag(prompt, addition, at)
