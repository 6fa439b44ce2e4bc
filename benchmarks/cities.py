"""Simulated cities whose true counts are known, and how the interval of a corrected count fares on them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tilecar.study.sampling.draw import claims, draw, weights, zone_strata
from tilecar.study.sampling.estimate import LEAST_PLOTS, Estimate, Scanned, borrow, estimate

_DISTRICTS, _CELLS = 8, 400
_DOUBTFUL_SCORE = 0.2
_ZONES_ASKED = 8

EVERYWHERE = slice(None)
Draw = tuple[int, slice]
"""So many plots among these cells."""


@dataclass(frozen=True)
class City:
    """A value for each of the cells among which plots are drawn."""

    true: np.ndarray
    detected: np.ndarray
    share: np.ndarray
    """Of a whole plot."""
    lean: np.ndarray
    doubt: np.ndarray

    @property
    def scanned(self) -> Scanned:
        return Scanned(self.detected, self.share, self.lean)

    def sample(self, rng: np.random.Generator, draws: Sequence[Draw], zone: np.ndarray) -> pd.DataFrame:
        """Make draws one after another as `sample` does, in strata of each cell's `zone`. The index is the cell."""
        design = pd.DataFrame()
        for number, (plots, within) in enumerate(draws, 1):
            cells = np.arange(len(zone))[within]
            is_earlier = design.index.isin(cells)
            cells = np.setdiff1d(cells, design.index)
            claim = claims(self.detected[cells], self.doubt[cells], self.share[cells])
            overlap = pd.DataFrame({"zone": zone[cells], "cell": np.arange(len(cells)), "m2": 1})
            have = np.bincount(zone[design.index.to_numpy(int)], minlength=zone.max() + 1)
            new = draw(claim, plots, rng, *zone_strata(overlap, claim, plots, have))
            earlier = json.dumps((np.flatnonzero(is_earlier) + 1).tolist())
            new = new.set_axis(cells[new.index]).assign(draw=number, strata=new.stratum.max(), earlier=earlier)
            design = pd.concat([design, new]) if len(design) else new
        return design.assign(plot=np.arange(len(design)) + 1)

    def corrected(self, design: pd.DataFrame, zones: np.ndarray, checked: int | None = None) -> list[Estimate]:
        """Check the first plots, or all, and correct the count of each of `zones`, which are rows of cells."""
        weight = weights(design, np.arange(len(design)) < (checked or len(design)))[:checked]
        cell, estimates = design.index.to_numpy()[:checked], []
        for zone in zones:
            own = np.isin(cell, zone)
            ground, plots, true = self.scanned[zone].total(), self.scanned[cell[own]], self.true[cell[own]]
            if np.count_nonzero(weight[own]) >= LEAST_PLOTS or own.sum() == len(zone):
                estimates.append(estimate(ground, plots, true, weight[own]))
            else:
                lenders = self.scanned[cell[weight > 0]], self.true[cell[weight > 0]], weight[weight > 0]
                estimates.append(Estimate(*borrow(ground, plots.total(), true.sum(), *lenders)))
        return estimates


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


Maker = Callable[[np.random.Generator], City]
Run = Callable[[np.random.Generator], list[tuple[Estimate, float, float]]]
"""Gives for each figure its estimate, the truth, and the count against which widths are measured."""


def count_of(
    make: Maker, plots: int = 30, within: slice = EVERYWHERE, *, more: Sequence[Draw] = (), checked: int | None = None
) -> Run:
    """Return the run that corrects a city's count, or that of a zone, after any `more` draws."""

    def run(rng: np.random.Generator) -> list[tuple[Estimate, float, float]]:
        each = make(rng)
        cells, zone = np.arange(len(each.true))[within], np.ones(len(each.true), int)
        zone[within] = 0
        design, true = each.sample(rng, [(plots, EVERYWHERE), *more], zone), each.true[within].sum()
        return [(each.corrected(design, cells[None], checked)[0], true, true)]

    return run


def zones_of(make: Maker, cells: int, plots: int = 30, *, more: Sequence[Draw] = ()) -> Run:
    """Return the run that cuts a city into zones of so many neighbouring `cells`, and corrects some of those."""

    def run(rng: np.random.Generator) -> list[tuple[Estimate, float, float]]:
        each = make(rng)
        zone = np.arange(len(each.true)) // cells
        design = each.sample(rng, [(plots, EVERYWHERE), *more], zone)
        zones = rng.permutation(len(zone) // cells)[:_ZONES_ASKED, None] * cells + np.arange(cells)
        true = each.true[zones].sum(1)
        return list(zip(each.corrected(design, zones), true, true, strict=True))

    return run


def change_of(before: Run, after: Run) -> Run:
    """Return the run that takes the difference of two."""

    def run(rng: np.random.Generator) -> list[tuple[Estimate, float, float]]:
        [(old, was, _)], [(new, now, _)] = before(rng), after(rng)
        return [(new - old, now - was, (was + now) / 2)]

    return run


def coverage_and_width(run: Run, runs: int) -> tuple[float, float]:
    """Return the share of intervals in seeded runs that hold the truth, and their width as a share of the count."""
    results = [result for seed in range(runs) for result in run(np.random.default_rng(seed))]
    covered = [each.low <= truth <= each.high for each, truth, _ in results]
    return float(np.mean(covered)), sum(each.high - each.low for each, *_ in results) / sum(
        cars for *_, cars in results
    )
