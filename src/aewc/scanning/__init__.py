"""The `scan` verb: list all that a download holds, compare it with its base, and search it."""
