"""The `aewc` command. Importing a module of commands registers them."""

from aewc.cli import planting, prompts
from aewc.cli.app import app

__all__ = ["app", "main", "planting", "prompts"]


def main() -> None:
    app(prog_name="aewc")
