"""Simulated cities whose true counts are known, and how the interval of a corrected count fares on them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilecar.study.sampling.estimate import Estimate, draw, estimate

_DISTRICTS, _CELLS = 8, 400
_DOUBTFUL_SCORE = 0.2


@dataclass(frozen=True)
class City:
    """A value for each of the cells among which plots are drawn."""

    true: np.ndarray
    detected: np.ndarray
    share: np.ndarray
    """Of a whole plot."""
    lean: np.ndarray
    doubt: np.ndarray

    def corrected(self, rng: np.random.Generator, plots: int = 30, within: slice = slice(None)) -> Estimate:
        """Draw and check a sample, and correct the count of the cells `within`, which are a zone of the draw."""
        zone = np.zeros(len(self.true), bool)
        zone[within] = True
        design = draw(self.detected, zone, plots, rng, self.doubt)
        cell, weight = design.index[zone[design.index]], design.weight.to_numpy()[zone[design.index]]
        checked = self.detected[cell], self.true[cell], self.share[cell], weight, self.lean[cell]
        return estimate(self.detected[zone].sum(), self.share[zone].sum(), *checked, self.lean[zone].sum())


def city(
    rng: np.random.Generator,
    *,
    rate: float = 0,
    hides: float = 0,
    false_cars: float = 0,
    doubted: float = 0,
    scatter: float = 1,
) -> City:
    """Cars in clusters, over eight districts with their own rates of misses and false alarms, times `scatter`.

    On top of that, the share `rate` of the cells `hides` a share of its cars, or shows `false_cars` times the mean
    number. The share `doubted` of the missed cars is among the doubtful, with as many things that are no cars.
    """
    district = np.repeat(np.arange(_DISTRICTS), _CELLS)
    true = rng.poisson(rng.uniform(1, 12, _DISTRICTS)[district] * rng.gamma(0.6, 1 / 0.6, len(district)))
    hits = rng.binomial(true, 1 - scatter * (1 - rng.uniform(0.78, 0.98, _DISTRICTS))[district])
    false = rng.poisson(scatter * rng.uniform(0.02, 0.4, _DISTRICTS)[district])
    if rate:
        is_odd = rng.random(len(true)) < rate
        hits, false = rng.binomial(hits, 1 - hides * is_odd), false + rng.poisson(false_cars * true.mean() * is_odd)
    lean = np.zeros(len(true))
    if doubted:
        missed = rng.binomial(true - hits, doubted)
        lean = _DOUBTFUL_SCORE * (missed + rng.poisson(missed.mean(), len(true)))
    return City(true, hits + false, np.ones(len(true)), lean, lean)


Run = Callable[[np.random.Generator], tuple[Estimate, float, float]]
"""Gives an estimate, the truth, and the count against which widths are measured."""


def count_of(make: Callable[[np.random.Generator], City], plots: int = 30, within: slice = slice(None)) -> Run:
    """Return the run that corrects a city's count, or that of a zone."""

    def run(rng: np.random.Generator) -> tuple[Estimate, float, float]:
        each = make(rng)
        return each.corrected(rng, plots, within), each.true[within].sum(), each.true[within].sum()

    return run


def change_of(before: Run, after: Run) -> Run:
    """Return the run that takes the difference of two."""

    def run(rng: np.random.Generator) -> tuple[Estimate, float, float]:
        (old, was, _), (new, now, _) = before(rng), after(rng)
        return new - old, now - was, (was + now) / 2

    return run


def coverage_and_width(run: Run, runs: int) -> tuple[float, float]:
    """Return the share of seeded runs whose interval holds the truth, and its mean width as a share of the count."""
    results = [run(np.random.default_rng(seed)) for seed in range(runs)]
    covered = [each.low <= truth <= each.high for each, truth, _ in results]
    return float(np.mean(covered)), float(np.mean([(each.high - each.low) / cars for each, _, cars in results]))
