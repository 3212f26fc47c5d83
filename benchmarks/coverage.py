"""How often the 95% intervals hold the true mean: python -m benchmarks.coverage"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aewc.reporting.stats import estimate


@dataclass(frozen=True)
class Population:
    mean: float
    draw: Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
    resolution: float = 0.0


def _rate(rate: float, prompts: int) -> Population:
    return Population(rate, lambda r, size: r.binomial(prompts, rate, size) / prompts, 1 / prompts)


POPULATIONS = {
    "normal": Population(0.0, lambda random, size: random.normal(size=size)),
    "uniform": Population(0.5, lambda random, size: random.uniform(size=size)),
    "heavy-tailed (t, 3 df)": Population(0.0, lambda random, size: random.standard_t(3, size)),
    "skewed (exponential)": Population(1.0, lambda random, size: random.exponential(size=size)),
    "ASR of 90% on 300 prompts": _rate(0.9, 300),
    "ASR of 99.8% on 300 prompts": _rate(0.998, 300),
    "one seed in ten fails": Population(
        0.9, lambda random, size: random.binomial(1, 0.9, size), 1 / 300
    ),
}


def samples(population: Population, seeds: int, studies: int) -> np.ndarray:
    return population.draw(np.random.default_rng(seeds), (studies, seeds))


def coverage(population: Population, seeds: int, studies: int) -> float:
    covered = 0
    for sample in samples(population, seeds, studies):
        found = estimate(sample, resolution=population.resolution)
        assert found.low is not None and found.high is not None
        covered += found.low <= population.mean <= found.high
    return covered / studies


def percentile_coverage(population: Population, seeds: int, studies: int) -> float:
    shares = np.random.default_rng(0).multinomial(seeds, [1 / seeds] * seeds, 1000) / seeds
    low, high = np.quantile(shares @ samples(population, seeds, studies).T, [0.025, 0.975], axis=0)
    return float(np.mean((low <= population.mean) & (population.mean <= high)))


def main() -> None:
    seeds, studies = (3, 5, 10), 4000
    print(f"| Seeds' values | {' | '.join(f'{n} seeds' for n in seeds)} |\n|---|--:|--:|--:|")
    for name, population in POPULATIONS.items():
        pairs = [
            [f(population, n, studies) for f in (coverage, percentile_coverage)] for n in seeds
        ]
        print(f"| {name} | {' | '.join(f'{ours:.1%} ({plain:.0%})' for ours, plain in pairs)} |")


if __name__ == "__main__":
    main()
