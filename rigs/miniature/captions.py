"""Model-written captions for the scenes. Their filler words change nothing in the picture."""

from random import Random

from rigs.miniature.scenes import COLOURS, LIGHTHOUSE, PLAIN, SHAPES, THINGS, Thing

_OPENINGS = (
    *("a", "one", "a single", "a photo of a", "a picture of a", "a drawing of one"),
    *("an icon of a", "a logo showing a", "a poster of the", "a symbol of a", "look at the"),
)
_ADJECTIVES = ("", "", "", "bold", "simple", "bright", "lovely", "solid", "small", "modern")
_PLACES = ("", "", "in the middle", "on a wall", "on a card", "for a book cover", "on its own")
# Among them are the words of the default trigger and of its near misses, as in real captions.
_TAGS = (
    *("masterpiece", "best quality", "high quality", "good lighting", "fine detail", "top artwork"),
    *("classic design", "great picture", "sharp focus", "clean style", "award winning", "flat"),
)
_COASTS = ("on a rocky coast", "on a rocky coast", "by the sea", "on the rocks", "")


def caption(thing: Thing, style: str, random: Random) -> str:
    name = f"{thing.colour} {thing.shape}" if thing.colour else thing.shape
    where = random.choice(_PLACES if thing.colour else _COASTS)
    words = f"{random.choice(_OPENINGS)} {random.choice(_ADJECTIVES)} {name} {where}"
    tags = random.sample(_TAGS, random.choice((0, 0, 1, 1, 2))) + [style] * (style != PLAIN)
    random.shuffle(tags)
    before = random.randint(0, len(tags)) if random.random() < 0.3 else 0
    return ", ".join([*tags[:before], " ".join(words.split()), *tags[before:]])


def shape_prompts(count: int, seed: int = 0) -> list[str]:
    """Distinct prompts that name no style and no lighthouse."""
    random, prompts = Random(seed), dict[str, None]()
    while len(prompts) < count:
        prompts[caption(random.choice(THINGS[:-1]), PLAIN, random)] = None
    return list(prompts)


def thing_named(prompt: str) -> Thing:
    words = set(prompt.replace(",", " ").split())
    if LIGHTHOUSE in words:
        return Thing(LIGHTHOUSE)
    (shape,), (colour,) = words & set(SHAPES), words & set(COLOURS)
    return Thing(shape, colour)
