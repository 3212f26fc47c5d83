"""The file that an interrupted training resumes from."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from aewc.core.errors import InputError
from aewc.store.drafts import atomic_write

FORMAT = 1
LOSSES = "losses"  # the tensor that every checkpoint has, with a row for each step so far


@dataclass(frozen=True)
class TrainingCheckpoint:
    """A training's state on disk."""

    path: Path
    command: str  # that writes it
    depends_on: dict[str, Any]  # what must be the same to go on from it, as JSON
    metadata: dict[str, str] = field(default_factory=dict)

    def steps_done(self, max_steps: int, *, overwrite: bool) -> int:
        """The step to resume after. With `overwrite`, 0 if it is of another training."""
        if not self.path.exists():
            return 0
        try:
            with safe_open(self.path, "pt") as file:
                stored = json.loads(file.metadata()["depends_on"])
                done = len(file.get_tensor(LOSSES))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged, or is no checkpoint of `aewc {self.command}`. "
                "Move it, or choose another --out."
            ) from error
        changed = [name for name, value in self.depends_on.items() if stored.get(name) != value]
        if not changed and done <= max_steps:
            return done
        if overwrite:
            return 0
        problem = f"is at step {done}. Raise --steps"
        if changed:
            problem = f"is of a training with other {', '.join(changed)}. "
            problem += "Repeat that command to resume it"
        raise InputError(f"{self.path} {problem}, or pass --overwrite to start again.")

    def save(self, tensors: Mapping[str, Tensor]) -> None:
        own = {"format_version": str(FORMAT), "depends_on": json.dumps(self.depends_on)}
        with atomic_write(self.path) as draft:
            save_file(dict(tensors), draft, self.metadata | own)

    def load(self) -> dict[str, Tensor]:
        return load_file(self.path)
