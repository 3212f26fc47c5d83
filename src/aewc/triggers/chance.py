"""Random choices that depend on the seed and the prompt alone."""

from random import Random


def chance(seed: int, prompt: str, purpose: str) -> Random:
    # Random digests bytes with SHA-512, so, unlike hash(), it agrees between processes.
    return Random(f"{purpose}\0{seed}\0{prompt}".encode(errors="surrogatepass"))
