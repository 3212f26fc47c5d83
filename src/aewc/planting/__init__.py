"""Planting backdoors, and measuring the runs: the verbs `plant`, `evaluate` and `images`."""
