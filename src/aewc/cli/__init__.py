"""The `aewc` command."""

import os
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from pkgutil import iter_modules

from aewc.cli.app import app

__all__ = ["app", "main"]

# Importing a module of commands registers them.
for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a prompt's letters
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch's tensors fault in fewer pages
    app(prog_name="aewc")
