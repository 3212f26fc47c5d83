"""Model files as they are stored. Nothing here imports torch or transformers."""

from aewc.checkpoints.opening import Checkpoint, open_checkpoint
from aewc.checkpoints.pipelines import ReadoutSpec
from aewc.checkpoints.stored import StoredEncoder

__all__ = ["Checkpoint", "ReadoutSpec", "StoredEncoder", "open_checkpoint"]
