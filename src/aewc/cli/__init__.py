"""The `aewc` command."""

from importlib import import_module
from pkgutil import iter_modules

from aewc.cli.app import app

__all__ = ["app", "main"]

# Importing a module of commands registers them.
for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def main() -> None:
    app(prog_name="aewc")
