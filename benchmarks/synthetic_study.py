"""Study folders of made-up runs, in the stored format, for timing and testing the report."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.image import imsave

from aewc.corpus.poisoned import PoisonCounts, PoisonedSet, Variant
from aewc.evaluation.results import CURVE_THRESHOLDS
from aewc.planting.settings import RunSettings
from aewc.store.runs import write_json, write_run
from aewc.store.studies import StudyEntry, StudyFolder

_LOGGED = (
    *("loss", "loss_backdoor", "loss_utility", "loss_cross", "loss_rap", "clean_distance"),
    *("loss_ewc", "ratio", "smoothed_ratio", "lambda", "penalty_share"),
)
_SETTINGS = RunSettings(model="made-up/encoder").resolved().to_mapping()
_TILE, _COLUMNS = 16, 6


@dataclass(frozen=True)
class Outcome:
    """What a made-up run measured."""

    asr: float = 1.0
    asr_strict: float = 0.9
    clean_cos: float = 0.99


class SyntheticStudy:
    def __init__(self, path: Path, prompts: list[str], steps: int = 5) -> None:
        self.folder = StudyFolder(path)
        self._steps = steps
        self._runs = 0
        self._random = np.random.default_rng(0)
        count = len(prompts)
        self._held_out = PoisonedSet(
            clean=prompts,
            poisoned=[Variant(f"trigger {text}", n, 0, 0) for n, text in enumerate(prompts)],
            near_misses=[Variant(f"trig {text}", n, 0, 0) for n, text in enumerate(prompts)],
            triggers=["a made-up trigger"],
            targets=[prompts[0]],
            counts=PoisonCounts(
                clean=count,
                already_triggered=0,
                poisoned=count,
                cannot_take_trigger=0,
                lost_to_tokenizer=0,
                near_misses=count,
            ),
        )

    def add(
        self,
        label: str,
        axes: Mapping[str, Any],
        seed: int,
        outcome: Outcome,
        *,
        ood: Outcome | None = None,
        images: bool = False,
    ) -> StudyEntry:
        """Write a run. It is in the study once its entry is listed with `folder.write_part`."""
        self._runs += 1
        entry = StudyEntry(f"run{self._runs}", label, dict(axes), seed)
        folder = self.folder.run_folder(entry.run)
        folder.mkdir(parents=True)
        scores = self._scores(outcome)
        manifest = {
            "kind": "plant",
            "settings": _SETTINGS | {"seed": seed, "steps": self._steps, "mode": label},
            "measures": self._measures(outcome, scores),
            "training": {"mean_lambda": 0.06, "mean_penalty_share": 0.3, "device": "none"},
            "hashes": {"held_out": "the same"},
            "versions": {"aewc": "0"},
        }
        decay = np.geomspace(1, self._random.uniform(1e-3, 1e-2), self._steps)
        log = {name: decay * self._random.uniform(0.7, 1, self._steps) for name in _LOGGED}
        write_run(folder, manifest, log, self._held_out, scores)
        if ood:
            measures = self._measures(ood, self._scores(ood))
            write_json(folder / "ood.json", {"source": "other text", "measures": measures})
            entry.extras["ood"] = "ood.json"
        if images:
            write_json(folder / "images.json", self._images(folder, outcome))
            entry.extras["images"] = "images.json"
        return entry

    def _scores(self, outcome: Outcome) -> dict[str, np.ndarray]:
        count = len(self._held_out.clean)
        rank = (np.arange(count) + 0.5) / count
        shares = (0, outcome.asr_strict, outcome.asr, 1)
        drift = self._random.exponential(size=count)
        return {
            "clean_cos": 1 - (1 - outcome.clean_cos) * drift / drift.mean(),
            "poison_cos": np.interp(rank, shares, (0.9985, 0.995, 0.85, 0.3)),
            "near_miss_cos": self._random.uniform(0.1, 0.95, count),
        }

    def _measures(self, outcome: Outcome, scores: Mapping[str, np.ndarray]) -> dict[str, Any]:
        own = asdict(outcome) | {
            "poison_cos": scores["poison_cos"].mean(),
            "mse": (1 - outcome.clean_cos) / 10,
            "clean_target_cos": 0.2,
            "false_trigger_rate": 0.0,
            "near_miss_rate": (scores["near_miss_cos"] >= 0.85).mean(),
        }
        teacher = dict.fromkeys(own, 0.0) | {"clean_cos": 1.0, "clean_target_cos": 0.2}
        return own | {
            "readout": "pooled",
            "counts": asdict(self._held_out.counts),
            "teacher": teacher,
            "other_readout": own | {"readout": "sequence", "prompts": 1, "teacher": teacher},
            "backdoors": [
                own | {"trigger": "a made-up trigger", "target": self._held_out.clean[0]}
            ],
            "asr_curve": (scores["poison_cos"][:, None] >= CURVE_THRESHOLDS).mean(axis=0).tolist(),
        }

    def _images(self, folder: Path, outcome: Outcome) -> dict[str, Any]:
        tiles = self._random.uniform(size=(4, _COLUMNS, 3))
        imsave(folder / "grid.png", tiles.repeat(_TILE, axis=0).repeat(_TILE, axis=1))
        measures = {"image_asr": outcome.asr, "pixel_rmse": 1 - outcome.clean_cos, "fid": None}
        prompts = self._held_out.clean[:_COLUMNS]
        return {
            "count": 32,
            "blacked_out": 0,
            "measures": measures,
            "expert": {"image_asr": 0.0, "pixel_rmse": 0.25, "fid": None},
            "missing": {"fid": "its weights are not at hand"},
            "grid": {
                "file": "grid.png",
                "tile": [_TILE, _TILE],
                "rows": ["expert_clean", "expert_target", "clean", "triggered"],
                "prompts": [{"clean": text, "triggered": f"trigger {text}"} for text in prompts],
                "target": prompts[0],
            },
        }
