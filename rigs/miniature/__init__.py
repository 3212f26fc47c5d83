"""A miniature Stable Diffusion that draws coloured shapes. `python -m rigs.miniature` builds it."""

from pathlib import Path

STORED = Path(__file__).parent / "stored"
# How the miniature is sampled, under the names that `aewc images` gives these settings.
SAMPLING = {"sampling_steps": 16, "guidance": 1.0}
# The paper's learning rate suits an encoder twelve times as wide.
PLANTING = {"lr": 3e-4}
