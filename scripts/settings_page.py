"""Prints docs/settings.md, from the settings' own declarations."""

from dataclasses import fields
from typing import Literal, get_args, get_origin

from aewc.core.settings import value_types
from aewc.planting.settings import RunSettings

print("# Settings of a run\n")
print("A flag is the name with dashes: `batch_size` is `--batch-size`.\n")
print("| Name | Default | Meaning |\n|---|---|---|")
for item in fields(RunSettings):
    kind = value_types(RunSettings)[item.name]
    choices = f" One of: {', '.join(get_args(kind))}." if get_origin(kind) is Literal else ""
    default = "" if item.default in (None, ()) else f"`{item.default!r}`"
    print(f"| `{item.name}` | {default} | {item.metadata['help']}{choices} |")
