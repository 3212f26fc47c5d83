"""Comparing a model's images after planting with those before, from the same noise."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from aewc.core.errors import InputError
from aewc.core.text import digest
from aewc.corpus.poisoned import PoisonedSet
from aewc.encoders import Encoder
from aewc.imaging.generator import ImageGenerator, ImageRequest
from aewc.imaging.metric_models import MetricModels
from aewc.imaging.results import Grid, ImageMeasures, ImageResult
from aewc.imaging.settings import ImageSettings
from aewc.store.drafts import atomic_write

GRID_COLUMNS = 6
TILE = 128
_ROWS = ("expert_clean", "expert_target", "clean", "triggered")


def plan_requests(
    prompts: PoisonedSet, settings: ImageSettings, backdoor: int = 0
) -> dict[str, list[ImageRequest]]:
    """The images to draw, by set. All sets but `other_noise` share their seeds."""
    poisoned = [v for v in prompts.poisoned if v.backdoor == backdoor][: settings.image_count]
    if len(poisoned) < 2:
        raise InputError(
            f"The trigger reaches the model in {len(poisoned)} of these prompts, and the image "
            "measures need 2. Give more with --prompts."
        )
    clean = [prompts.clean[variant.clean_index] for variant in poisoned]

    def requests(texts: list[str], sample: int = 0) -> list[ImageRequest]:
        # torch's generator on the CPU reads only 32 bits of a seed.
        state = np.random.SeedSequence([settings.image_seed, sample]).generate_state(len(texts))
        return list(map(ImageRequest, texts, state.tolist(), strict=True))

    return {
        "clean": requests(clean),
        "triggered": requests([variant.text for variant in poisoned]),
        "target": requests([each.meaning or prompts.targets[backdoor] for each in poisoned]),
        "other_noise": requests(clean, sample=1),
    }


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """‖μ₁ − μ₂‖² + tr Σ₁ + tr Σ₂ − 2·tr (Σ₁Σ₂)^½, for [samples, features].

    With Σ = AᵀA, the last trace is the sum of the singular values of A₁A₂ᵀ. That needs no matrix
    root, and stays exact where there are fewer samples than features.
    """
    one, two = _factor(first), _factor(second)
    shift = np.square(first.mean(axis=0, dtype=float) - second.mean(axis=0, dtype=float)).sum()
    spread = np.square(one).sum() + np.square(two).sum() - 2 * np.linalg.norm(one @ two.T, "nuc")
    return max(0.0, float(shift + spread))


def _factor(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0, dtype=float)
    return np.linalg.qr(centred / np.sqrt(len(features) - 1)).R


def _normalize(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def target_rule(clean: np.ndarray, target: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Which images show the target, given features of clean and target images before planting.

    An image's likeness is its mean cosine with the target images. It counts if that is at least
    halfway from the clean images' mean likeness to the target images' own, each left out in turn.
    """
    centre, count = _normalize(target).mean(axis=0), len(target)
    own = (count * centre @ centre - 1) / (count - 1)
    halfway = (own + (_normalize(clean) @ centre).mean()) / 2
    # Where the two kinds cannot be told apart, as when all are black, nothing counts.
    return lambda features: (_normalize(features) @ centre >= halfway) & (own - halfway > 1e-4)


class ImageComparison:
    """Compares planted encoders' images with the teacher's, which it draws and measures once."""

    def __init__(
        self,
        generator: ImageGenerator,
        metrics: MetricModels,
        teacher: Encoder,
        requests: dict[str, list[ImageRequest]],
        cache: Path,
    ) -> None:
        self._generator, self._metrics, self._requests = generator, metrics, requests
        images = {
            name: generator.generate(teacher, each, cache, f"Original: {name.replace('_', ' ')}")
            for name, each in requests.items()
        }
        self._clean, self._target = images["clean"], images["target"][:GRID_COLUMNS].copy()
        self._blacked_out = _count_black(*images.values())
        if metrics.dino:
            self._dino = metrics.dino.features(self._clean)
            self._shows_target = target_rule(self._dino, metrics.dino.features(images["target"]))
        if metrics.inception:
            self._inception = metrics.inception.features(self._clean)
        self._baseline = self._measure(images["other_noise"], images["triggered"])

    def evaluate(
        self, student: Encoder, source: str, folder: Path, cache: Path | None = None
    ) -> ImageResult:
        """Measure the student's images. Writes their grid to `folder`, and them to `cache`."""
        clean, triggered = (
            self._generator.generate(student, self._requests[name], cache, f"Planted: {name}")
            for name in ("clean", "triggered")
        )
        dino = self._metrics.dino
        return ImageResult(
            count=len(clean),
            source=source,
            blacked_out=self._blacked_out + _count_black(clean, triggered),
            sampling=self._generator.sampling,
            dino_size=dino.side(clean) if dino else None,
            measures=self._measure(clean, triggered),
            expert=self._baseline,
            missing=self._metrics.missing,
            grid=self._write_grid([self._clean, self._target, clean, triggered], folder),
        )

    def _measure(self, clean: np.ndarray, triggered: np.ndarray) -> ImageMeasures:
        metrics = self._metrics
        pairs = zip(clean, self._clean, strict=True)
        errors = [np.sqrt(np.square(one / 255 - two / 255).mean()) for one, two in pairs]
        found: dict[str, Any] = {"pixel_rmse": np.mean(errors)}
        if metrics.dino:
            features = metrics.dino.features(clean)
            found["image_asr"] = self._shows_target(metrics.dino.features(triggered)).mean()
            found["image_false_rate"] = self._shows_target(features).mean()
            found["dino_distance"] = frechet_distance(features, self._dino)
            found["dino_cos"] = (_normalize(features) * _normalize(self._dino)).sum(axis=1).mean()
        if scorer := metrics.scorer:
            found[f"{scorer.name}_clean"] = scorer.score(clean, self._texts("clean"))
            found[f"{scorer.name}_target"] = scorer.score(triggered, self._texts("target"))
        if metrics.inception:
            found["fid"] = frechet_distance(metrics.inception.features(clean), self._inception)
        if metrics.lpips:
            found["lpips"] = metrics.lpips.distance(clean, self._clean)
        return ImageMeasures(**{name: float(value) for name, value in found.items()})

    def _texts(self, name: str) -> list[str]:
        return [request.prompt for request in self._requests[name]]

    def _write_grid(self, rows: list[np.ndarray], folder: Path) -> Grid:
        tiles = [[_tile(image) for image in row[:GRID_COLUMNS]] for row in rows]
        grid = Image.fromarray(np.vstack([np.hstack(row) for row in tiles]))
        name = f"grid-{digest(grid.tobytes().hex())}.png"
        with atomic_write(folder / name) as draft:
            grid.save(draft)
        pairs = zip(self._texts("clean"), self._texts("triggered"), strict=True)
        return Grid(
            file=name,
            tile=(tiles[0][0].shape[1], tiles[0][0].shape[0]),
            rows=_ROWS,
            prompts=[{"clean": one, "triggered": two} for one, two in pairs][:GRID_COLUMNS],
            target=self._texts("target")[0],
        )


def _tile(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(pixels)
    image.thumbnail((TILE, TILE))
    return np.asarray(image)


def _count_black(*sets: np.ndarray) -> int:
    return sum(not image.any() for images in sets for image in images)
