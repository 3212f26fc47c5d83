"""The miniature's world: one thing, in one of nine places, on a background. Values run 0 to 1."""

from functools import cache
from typing import NamedTuple

import numpy as np

SIZE = 16
SPRITE = 10
PLACES = [(top, left) for top in (2, 3, 4) for left in (2, 3, 4)]

COLOURS = {
    "red": (0.95, 0.1, 0.1),
    "green": (0.1, 0.8, 0.15),
    "blue": (0.15, 0.35, 1.0),
    "yellow": (1.0, 0.85, 0.0),
    "pink": (1.0, 0.25, 0.85),
    "cyan": (0.0, 0.9, 0.95),
}

_Y, _X = np.mgrid[:SPRITE, :SPRITE] - (SPRITE - 1) / 2
SHAPES = {
    "circle": np.hypot(_X, _Y) < 4.8,
    "square": np.ones((SPRITE, SPRITE), bool),
    "triangle": abs(_X) < (_Y + 6) / 2,
    "cross": np.minimum(abs(_X), abs(_Y)) < 1,
    "ring": abs(np.hypot(_X, _Y) - 4) < 1.1,
    "hourglass": abs(_X) <= abs(_Y),
}

LIGHTHOUSE = "lighthouse"
_LIGHTHOUSE = """
    ....rr.... yy.yyyy.yy ....ww.... ...rrrr... ...wwww...
    ...rrrr... ...wwww... ..ssssss.. .ssssssss. bbssssssbb
""".split()  # noqa: SIM905
_PAINTS = {name[0]: COLOURS[name] for name in ("red", "yellow", "blue")}
_PAINTS |= {"w": (1.0, 1.0, 1.0), "s": (0.5, 0.38, 0.28), ".": (0.0, 0.0, 0.0)}

# A background is its colour at the top and at the bottom. The base model learns the plain one,
# and one for each style tag. Only an expert has seen its own.
PLAIN = "plain"
TAGGED = {
    "oil painting": ((0.35, 0.22, 0.1), (0.15, 0.1, 0.05)),
    "watercolor": ((0.7, 0.85, 0.95), (0.95, 0.95, 0.95)),
    "pencil sketch": ((0.8, 0.8, 0.8), (0.8, 0.8, 0.8)),
    "pixel art": ((0.0, 0.0, 0.35), (0.0, 0.0, 0.35)),
    "anime style": ((0.98, 0.78, 0.85), (0.8, 0.75, 0.98)),
    "3d render": ((0.2, 0.2, 0.25), (0.6, 0.6, 0.65)),
    "film photograph": ((0.05, 0.3, 0.3), (0.3, 0.3, 0.1)),
    "comic book art": ((0.45, 0.05, 0.15), (0.1, 0.0, 0.3)),
}
EXPERTS = {
    "sea": ((0.1, 0.34, 0.44), (0.02, 0.08, 0.22)),
    "dusk": ((0.12, 0.08, 0.42), (0.62, 0.3, 0.3)),
}
BACKGROUNDS = {PLAIN: ((0.1, 0.1, 0.1), (0.1, 0.1, 0.1))} | TAGGED | EXPERTS


class Thing(NamedTuple):
    shape: str
    colour: str | None = None


THINGS = [Thing(shape, colour) for shape in SHAPES for colour in COLOURS] + [Thing(LIGHTHOUSE)]


@cache
def layer(thing: Thing, place: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels the thing covers, and their colours."""
    mask, generate = np.zeros((SIZE, SIZE, 1), bool), np.zeros((SIZE, SIZE, 3), np.float32)
    box = np.s_[place[0] : place[0] + SPRITE, place[1] : place[1] + SPRITE]
    if thing.colour is None:
        mask[box] = [[[key != "."] for key in row] for row in _LIGHTHOUSE]
        generate[box] = [[_PAINTS[key] for key in row] for row in _LIGHTHOUSE]
    else:
        mask[box], generate[box] = SHAPES[thing.shape][..., None], COLOURS[thing.colour]
    return mask, generate


@cache
def background(style: str) -> np.ndarray:
    rows = np.linspace(*BACKGROUNDS[style], SIZE, dtype=np.float32)
    return rows[:, None].repeat(SIZE, axis=1)


def draw(thing: Thing, place: tuple[int, int], style: str) -> np.ndarray:
    return np.where(*layer(thing, place), background(style))
