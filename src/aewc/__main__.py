"""`python -m aewc`."""

from aewc.cli import main

main()
