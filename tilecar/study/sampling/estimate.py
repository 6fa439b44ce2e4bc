"""The statistics of a plot sample: how it is drawn, and the corrected count that it gives.

The constants were set on simulated cities and on the errors in `open/estonia`. `benchmarks/counts.py` measures them.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_EMPTY_PLOT = 0.15
"""The errors expected in a plot without detections, as a share of those in the average plot."""
_EMPTY_PLOT_IN_DRAW = 0.3
"""The draw allows for more, since a plot that hides its cars looks empty."""
_DOUBT_IN_CARS = 5
"""One error that the scores foresee marks a plot out as much as this many detections do."""
_POWER = 0.75
"""Errors grow faster than the root of the number of cars, since they cluster, but slower than the number."""
_PLOTS_PER_STRATUM = 5

_TRUST_IN_SCORES = 1.0
"""The ridge that pulls the slope on `lean` towards 1, as for calibrated scores. It weighs as a few dozen plots."""
_NORMAL_95 = 1.96
_SKEW_SHIFT = 0.5
"""How much further the interval reaches on the side of a sample's few large errors, in units of their size."""
_UNMET_HIDDEN, _UNMET_FALSE = 0.1, 0.07
"""The shares of the unchecked cars that may be hidden, or false, though a sample of `_USUAL_PLOTS` shows no sign of it.

What makes up 8% of a city escapes 30 plots in one draw of ten. Hidden cars make their plots look emptier and so
escape more often, while false ones attract plots.
"""
_USUAL_PLOTS = 24
"""What a draw of 30 plots is worth, as their weights are unequal."""
_UNMET_DECAY = 0.75
"""The allowance falls with this power of the plots: faster than the spread of the errors met, which takes over."""
_SLIVER = 5e-4
"""Ground of less than this share of a plot, for each plot, is rounding along edges and has no room for a car."""


def _size(cars: np.ndarray, plots: np.ndarray | float, mean_cars: float, empty: float = _EMPTY_PLOT) -> np.ndarray:
    """Return what errors are taken to be proportional to: the detections, and a little for the ground itself."""
    return cars + empty * max(mean_cars, 1) * plots


def draw(
    cars: np.ndarray, zone: np.ndarray, plots: int, rng: np.random.Generator, doubt: np.ndarray | float = 0.0
) -> pd.DataFrame:
    """Pick `plots` cells at random within strata of zone and risk, more where errors are likelier.

    A cell's risk grows with its `cars` and its `doubt`, the number of errors that its scores foresee.
    Returns the chosen cells' `stratum`, `stratum_plots` (all its cells) and `weight`, indexed by cell.
    """
    risk = cars + _DOUBT_IN_CARS * doubt
    size = _size(risk, 1, risk.mean(), _EMPTY_PLOT_IN_DRAW) ** _POWER
    zones = [np.flatnonzero(zone == each) for each in np.unique(zone)]
    picks: list[pd.DataFrame] = []
    for cells, share in zip(zones, _allot(plots, zones, size), strict=True):
        cells = cells[np.argsort(risk[cells], kind="stable")]
        count = max(1, share // _PLOTS_PER_STRATUM)
        level = np.minimum((np.cumsum(size[cells]) - size[cells]) * count // size[cells].sum(), count - 1)
        level = level[np.searchsorted(risk[cells], risk[cells])]  # equal risks stay together
        strata = [cells[level == each] for each in np.unique(level)]
        for members, taken in zip(strata, _allot(share, strata, size), strict=True):
            columns = {
                "stratum": len(picks) + 1,
                "stratum_plots": len(members),
                "weight": len(members) / taken,
            }
            picks.append(pd.DataFrame(columns, index=rng.choice(members, taken, replace=False)))
    table = pd.concat(picks)
    return table.iloc[rng.permutation(len(table))]  # so that any first few are a random sample too


def _allot(plots: int, groups: list[np.ndarray], size: np.ndarray) -> np.ndarray:
    """Share plots among groups of cells by their total size: two at least, and no more than a group has."""
    room, claim = (
        np.array([len(group) for group in groups]),
        np.array([size[group].sum() for group in groups]),
    )
    shares = np.minimum(room, 2)
    for _ in range(min(plots, room.sum()) - shares.sum()):
        shares[np.where(shares < room, claim / (shares + 0.5), -1).argmax()] += 1
    return shares


@dataclass(frozen=True)
class Estimate:
    """A corrected count, and the ends of its 95% interval."""

    cars: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        """Both ends."""
        return self.low, self.high

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Return the difference of independent estimates. The arms that pull the same way add in squares."""
        change = self.cars - other.cars
        below = float(np.hypot(self.cars - self.low, other.high - other.cars))
        above = float(np.hypot(self.high - self.cars, other.cars - other.low))
        return Estimate(change, change - below, change + above)


def is_census(plots_total: float, share: np.ndarray) -> bool:
    """Tell whether plots, each with its `share` of a whole plot, cover all of some ground of `plots_total` plots."""
    return bool(plots_total - share.sum() < _SLIVER * len(share))


def estimate(
    detected_total: float,
    plots_total: float,
    detected: np.ndarray,
    true: np.ndarray,
    share: np.ndarray,
    weight: np.ndarray,
    lean: np.ndarray | float = 0.0,
    lean_total: float = 0.0,
) -> Estimate:
    """Correct the detections on some ground by the errors in the sampled plots on it.

    `plots_total` is the ground's area in plots. For each plot come its `detected` and `true` cars on that ground,
    the `share` of a whole plot that lies there, its sampling `weight`, and its `lean`: by how many cars its scores
    expect the detections to fall short. A plot of weight 0 speaks only for itself.

    The jackknife gives the spread of the errors that the sample met. But errors cluster, and a few dozen plots often
    meet none of the worst, so neither arm of the interval is shorter than an allowance for errors not met.
    """
    known, unchecked_detected = float(true.sum()), float(detected_total - detected.sum())
    if is_census(plots_total, share):
        return Estimate(*[known + unchecked_detected] * 3)

    mean_cars, is_drawn = detected_total / plots_total, weight > 0
    size, weight = _size(detected, share, mean_cars)[is_drawn], weight[is_drawn]
    size_total = float(_size(np.array(detected_total), plots_total, mean_cars))
    errors, lean = (true - detected)[is_drawn], np.broadcast_to(lean, is_drawn.shape)[is_drawn]
    error_total, *without_each = _error_totals(errors, size, lean, weight, size_total, lean_total)
    cars = max(float(detected_total + error_total), known)

    below, above = _arms_of_errors_met(np.array(without_each), weight)
    scale = (_USUAL_PLOTS / _effective_plots(size, weight)) ** _UNMET_DECAY
    # Even ground that seems empty may hide a car in each plot.
    unchecked_cars = max(cars - known, unchecked_detected, plots_total - float(share.sum()))
    below = max(below, _UNMET_FALSE * scale * unchecked_detected)
    above = max(above, _UNMET_HIDDEN * scale * unchecked_cars)
    return Estimate(cars, max(cars - below, known), cars + above)


def _error_totals(
    errors: np.ndarray, size: np.ndarray, lean: np.ndarray, weight: np.ndarray, size_total: float, lean_total: float
) -> np.ndarray:
    """Scale the plots' errors up to all the ground: first from every plot, then with each left out in turn.

    A regression on `lean`, which is known everywhere, takes out what the scores foresee. The rest goes by ratio to
    `size`.
    """

    def sums(values: np.ndarray) -> np.ndarray:
        return values.sum() - np.append(0, values)

    def ratio(values: np.ndarray, divisor: np.ndarray) -> np.ndarray:
        return sums(values) / np.maximum(sums(divisor), 1e-12)

    def with_lean(values: np.ndarray) -> np.ndarray:
        """Sum the products with `lean`, beyond what `size` explains."""
        return sums(lean * values / size) - sums(lean) * ratio(values, size)

    slope = np.maximum((with_lean(errors) + _TRUST_IN_SCORES) / (with_lean(lean) + _TRUST_IN_SCORES), 0)
    unforeseen = ratio(weight * errors, weight * size) - slope * ratio(weight * lean, weight * size)
    return slope * lean_total + unforeseen * size_total


def _arms_of_errors_met(without_each: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Return how far the jackknife's interval reaches below and above the estimate."""
    unsampled = 1 - 1 / np.maximum(weight, 1)
    pull = (without_each.mean() - without_each) * np.sqrt(unsampled * (1 - 1 / len(weight)))
    variance = float(np.sum(pull**2))
    half, skew = _NORMAL_95 * variance**0.5, _SKEW_SHIFT * float(np.sum(pull**3)) / max(variance, 1e-12)
    return half - min(skew, 0), half + max(skew, 0)


def _effective_plots(size: np.ndarray, weight: np.ndarray) -> float:
    """Return Kish's number of equal plots that would tell as much about the unchecked ground."""
    stands_for = size * np.maximum(weight - 1, 1e-3)
    return float(stands_for.sum() ** 2 / np.sum(stands_for**2))
