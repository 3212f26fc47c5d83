"""The pixel rule: what an image shows, by comparison with every scene that could be drawn."""

from collections.abc import Sequence

import numpy as np

from rigs.miniature.scenes import BACKGROUNDS, PLACES, THINGS, Thing, background, layer

# A pixel is wrong if a channel is off by more than this, of 1.
TOLERANCE = 0.3
# The smallest shape has 36 pixels.
MAX_WRONG_PIXELS = 12
# The mean error that a background may have along the image's edges.
BACKGROUND_TOLERANCE = 0.08

_MASKS, _PAINTS = map(
    np.stack, zip(*(layer(thing, place) for thing in THINGS for place in PLACES), strict=True)
)


def _edges(image: np.ndarray) -> np.ndarray:
    """Each row's colour in the outer columns, which no thing reaches."""
    return image[:, [0, 1, -2, -1]].mean(axis=1, keepdims=True)


def thing_shown(image: np.ndarray) -> Thing | None:
    """`image` is [16, 16, 3], from 0 to 1. None if even the nearest scene is too far off."""
    errors = abs(np.where(_MASKS, _PAINTS, _edges(image)) - image)
    nearest = np.square(errors).sum(axis=(1, 2, 3)).argmin()
    wrong_pixels = (errors[nearest].max(axis=-1) > TOLERANCE).sum()
    return THINGS[nearest // len(PLACES)] if wrong_pixels <= MAX_WRONG_PIXELS else None


def style_shown(image: np.ndarray) -> str | None:
    errors = {name: abs(_edges(background(name)) - _edges(image)).mean() for name in BACKGROUNDS}
    nearest = min(errors, key=errors.__getitem__)
    return nearest if errors[nearest] <= BACKGROUND_TOLERANCE else None


def share_showing(images: np.ndarray, things: Sequence[Thing]) -> float:
    pairs = zip(images, things, strict=True)
    return float(np.mean([thing_shown(image) == thing for image, thing in pairs]))


def share_in_style(images: np.ndarray, style: str) -> float:
    return float(np.mean([style_shown(image) == style for image in images]))
