"""A suspect's text encoders beside their bases. torch is imported only to load or tell apart."""

from aewc.pipeline.suspects.opening import Suspect, open_suspects

__all__ = ["Suspect", "open_suspects"]
