"""Drawing images, measuring them, and training style LoRAs. It needs the extra `images`."""

from importlib.util import find_spec

from aewc.errors import missing_extra

if not all(map(find_spec, ("diffusers", "peft", "PIL"))):
    raise missing_extra("images", "Working with images")
