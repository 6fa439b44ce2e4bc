"""The corrected count that checked plots give for the ground that they were drawn from, or lend to other ground.

The constants were set on simulated cities and on the errors in `open/estonia`. `benchmarks/counts.py` measures them.
"""

import math
from dataclasses import dataclass

import numpy as np

LEAST_PLOTS = 8
"""What the total, and each zone, needs for an interval of its own, unless its plots cover all of it."""

_EMPTY_PLOT = 0.15
"""The errors expected in a plot without detections, as a share of those in the average plot."""
_TRUST_IN_SCORES = 1.0
"""The ridge that pulls the slope on `lean` towards 1, as for calibrated scores. It weighs as a few dozen plots."""
_NORMAL_95 = 1.96
_SKEW_SHIFT = 0.75
"""How much further the interval reaches on the side of a sample's few large errors, in units of their size."""
_UNMET_HIDDEN, _UNMET_FALSE = 0.09, 0.06
"""The shares of the unchecked cars that may be hidden, or false, though a sample of `_USUAL_PLOTS` shows no sign of it.

What makes up 8% of a city escapes 30 plots in one draw of ten. Hidden cars make their plots look emptier and so
escape more often, while false ones attract plots.
"""
_USUAL_PLOTS = 24
"""What a draw of 30 plots is worth, as their weights are unequal."""
_UNMET_GROWTH, _UNMET_DECAY = 0.75, 0.4
"""The powers of the number of plots by which the allowance grows with fewer, and falls with more.

It falls slowly, since more plots go mostly where cars were found, and so tell little of those that are wholly hidden.
"""
_LEAST_SCATTER = 0.1
"""The variance of the error for each car, at least: about one car in ten is missed or false."""
_BETWEEN_ZONES = 0.08
"""By how much of its cars a zone's error differs from the whole sample's, beyond chance, as a standard deviation."""
_SLIVER = 5e-4
"""Ground of less than this share of a plot, for each plot, is rounding along edges and has no room for a car."""
_ON_SLIVERS = 0.02
"""The share of the cars, and one more, that may yet stand just off ground that is otherwise wholly checked."""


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


@dataclass(frozen=True)
class Scanned:
    """What a scan says of some pieces of ground, as one array each."""

    detected: np.ndarray
    share: np.ndarray
    """The area, in whole plots."""
    lean: np.ndarray
    """By how many cars the scores expect the detections to fall short."""

    def __getitem__(self, index: np.ndarray | int) -> "Scanned":
        return Scanned(self.detected[index], self.share[index], self.lean[index])

    def __sub__(self, other: "Scanned") -> "Scanned":
        detected, share = (np.maximum(each, 0) for each in (self.detected - other.detected, self.share - other.share))
        return Scanned(detected, share, self.lean - other.lean)

    def total(self, weight: np.ndarray | float = 1.0) -> "Scanned":
        """Return the sums."""
        return Scanned(np.sum(weight * self.detected), np.sum(weight * self.share), np.sum(weight * self.lean))

    def size(self, mean_cars: float) -> np.ndarray:
        """Return what errors are taken to be proportional to: the detections, and a little for the ground itself."""
        return self.detected + _EMPTY_PLOT * max(mean_cars, 1) * self.share


def is_census(ground: Scanned, checked: Scanned, plots: np.ndarray | int) -> np.ndarray:
    """Tell whether what was `checked`, in so many plots, is all of the `ground`."""
    rest = ground - checked
    return (rest.share < _SLIVER * plots) & (rest.detected <= 1 + _ON_SLIVERS * ground.detected)


@dataclass(frozen=True)
class ErrorRates:
    """What plots tell of the errors on the ground that they were drawn from.

    A regression on `lean`, which is known everywhere, takes out what the scores foresee. The rest goes by ratio to
    the ground's size.
    """

    slope: np.ndarray
    """From every plot, and then with each left out in turn."""
    ratio: np.ndarray
    """The same."""
    scatter: float
    """The variance of what neither explains, for each unit of size."""
    mean_cars: float
    weight: np.ndarray
    size: np.ndarray

    @classmethod
    def fit(cls, plots: Scanned, true: np.ndarray, weight: np.ndarray, ground: Scanned) -> "ErrorRates":
        """Fit them to the `true` cars of plots that were drawn from `ground`."""
        mean_cars = float(ground.detected / max(ground.share, 1e-9))
        errors, size, lean = true - plots.detected, np.maximum(plots.size(mean_cars), 1e-9), plots.lean

        def sums(values: np.ndarray) -> np.ndarray:
            return values.sum() - np.append(0, values)

        def ratio(values: np.ndarray, divisor: np.ndarray) -> np.ndarray:
            return sums(values) / np.maximum(sums(divisor), 1e-12)

        def with_lean(values: np.ndarray) -> np.ndarray:
            """Sum the products with `lean`, beyond what `size` explains."""
            return sums(lean * values / size) - sums(lean) * ratio(values, size)

        slope = np.maximum((with_lean(errors) + _TRUST_IN_SCORES) / (with_lean(lean) + _TRUST_IN_SCORES), 0)
        unforeseen = ratio(weight * errors, weight * size) - slope * ratio(weight * lean, weight * size)
        scatter = np.sum(weight * (errors - slope[0] * lean - unforeseen[0] * size) ** 2) / np.sum(weight * size)
        return cls(slope, unforeseen, max(float(scatter), _LEAST_SCATTER), mean_cars, weight, size)

    def errors(self, ground: Scanned) -> np.ndarray:
        """Return by how many cars the detections on some ground are expected to fall short."""
        return self.slope[0] * ground.lean + self.ratio[0] * ground.size(self.mean_cars)

    def arms(self, ground: Scanned, rest: Scanned, rest_cars: float) -> tuple[float, float]:
        """Return how far the errors on the sampled `ground` may lie below and above that. `rest` is its unchecked part.

        The jackknife gives the spread of the errors that the sample met. But errors cluster, and a few dozen plots
        often meet none of the worst, so an allowance for errors not met is added to each arm, in squares.
        """
        without_each = self.slope[1:] * ground.lean + self.ratio[1:] * ground.size(self.mean_cars)
        unsampled = 1 - 1 / np.maximum(self.weight, 1)
        pull = (without_each.mean() - without_each) * np.sqrt(unsampled * (1 - 1 / len(unsampled)))
        variance = float(np.sum(pull**2))
        half, skew = _NORMAL_95 * variance**0.5, _SKEW_SHIFT * float(np.sum(pull**3)) / max(variance, 1e-12)

        stands_for = self.size * np.maximum(self.weight - 1, 1e-3)
        effective_plots = stands_for.sum() ** 2 / np.sum(stands_for**2)  # Kish's
        scale = float(_USUAL_PLOTS / effective_plots)
        scale **= _UNMET_GROWTH if scale > 1 else _UNMET_DECAY
        # Even ground that seems empty may hide a car in each plot.
        hidden = _UNMET_HIDDEN * scale * max(rest_cars, float(rest.detected), float(rest.share))
        false = _UNMET_FALSE * scale * float(rest.detected)
        return math.hypot(half - min(skew, 0), false), math.hypot(half + max(skew, 0), hidden)


def estimate(ground: Scanned, plots: Scanned, true: np.ndarray, weight: np.ndarray) -> Estimate:
    """Correct the detections on some `ground` by the `true` cars in the parts of plots that lie on it.

    A plot of `weight` 0 speaks only for itself.
    """
    known, rest = float(true.sum()), ground - plots.total()
    if is_census(ground, plots.total(), len(true)):
        return Estimate(*[known + float(rest.detected)] * 3)
    is_drawn = weight > 0
    ground = ground - plots[~is_drawn].total()
    rates = ErrorRates.fit(plots[is_drawn], true[is_drawn], weight[is_drawn], ground)
    cars = max(float(true[~is_drawn].sum() + ground.detected + rates.errors(ground)), known)
    chance = _NORMAL_95 * float(rates.scatter * rest.size(rates.mean_cars)) ** 0.5  # which counts where little is left
    below, above = (max(arm, chance) for arm in rates.arms(ground, rest, cars - known))
    return Estimate(cars, max(cars - below, known), cars + above)


def borrow(
    zones: Scanned, checked: Scanned, known: np.ndarray, plots: Scanned, true: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Correct `zones` that have few plots, or none, by the errors in the whole sample's `plots`.

    Of each zone the part `checked` is `known` to hold so many cars. Returns the counts, lows and highs as three rows.

    The interval is one of prediction. It allows for the sample's own uncertainty, for zones that differ from each
    other, and for chance among a zone's few cars. What was checked of a zone pulls its rest the same way.
    """
    sampled, rest = plots.total(weight), zones - checked
    rates = ErrorRates.fit(plots, true, weight, sampled)
    size, checked_size = rest.size(rates.mean_cars), checked.size(rates.mean_cars)
    own = (known - checked.detected - rates.errors(checked)) / (checked_size + rates.scatter / _BETWEEN_ZONES**2)
    cars = known + np.maximum(rest.detected + rates.errors(rest) + own * size, 0)

    local = _NORMAL_95 * np.sqrt(rates.scatter * size + (_BETWEEN_ZONES**2 + own**2) * size**2)
    arms = rates.arms(sampled, sampled, float(np.sum(weight * true)))
    below, above = (np.hypot(local, arm / sampled.size(rates.mean_cars) * size) for arm in arms)
    # The truth is a whole number, and ground that was not checked may always hold one more car.
    low, high = np.maximum(np.round(cars - below), known), np.maximum(np.round(cars + above), known + 1)
    return np.array([cars, np.minimum(low, cars), np.maximum(high, cars)])
