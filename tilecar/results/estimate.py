"""The statistics of a plot sample: how it is drawn, and the corrected count that it gives."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

_EMPTY_PLOT = 0.15
"""The errors expected in a plot without detections, as a share of those in the average plot."""
_POWER = 0.75
"""Errors grow faster than the root of the number of cars, since they cluster, but slower than the number."""
_PLOTS_PER_STRATUM = 5


def _size(cars: np.ndarray, plots: np.ndarray | float, mean_cars: float) -> np.ndarray:
    """Return what errors are taken to be proportional to: the detections, and a little for the ground itself."""
    return cars + _EMPTY_PLOT * max(mean_cars, 1) * plots


def draw(cars: np.ndarray, zone: np.ndarray, plots: int, rng: np.random.Generator) -> pd.DataFrame:
    """Pick `plots` cells at random within strata of zone and density, more where errors are likelier.

    Returns the chosen cells' `stratum`, `stratum_plots` (all its cells) and `weight`, indexed by cell.
    """
    size = _size(cars, 1, cars.mean()) ** _POWER
    zones = [np.flatnonzero(zone == each) for each in np.unique(zone)]
    picks: list[pd.DataFrame] = []
    for cells, share in zip(zones, _allot(plots, zones, size), strict=True):
        cells = cells[np.argsort(cars[cells], kind="stable")]
        count = max(1, share // _PLOTS_PER_STRATUM)
        level = np.minimum((np.cumsum(size[cells]) - size[cells]) * count // size[cells].sum(), count - 1)
        level = level[np.searchsorted(cars[cells], cars[cells])]  # equal counts stay together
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
    """A corrected count."""

    cars: float
    variance: float
    freedom: float
    """The degrees of freedom of the variance."""
    least: float = 0.0
    """What is known for sure."""

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval."""
        half = float(stdtrit(self.freedom, 0.975)) * self.variance**0.5
        return max(self.cars - half, self.least), self.cars + half

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Return the difference of independent estimates, with Welch's degrees of freedom."""
        variance = self.variance + other.variance
        spread = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        return Estimate(self.cars - other.cars, variance, variance**2 / spread if spread else 1.0, -np.inf)


def estimate(
    detected_total: float,
    plots_total: float,
    detected: np.ndarray,
    true: np.ndarray,
    share: np.ndarray,
    weight: np.ndarray,
) -> Estimate:
    """Correct the detections on some ground by the errors in the sampled plots on it.

    `plots_total` is the ground's area in plots. For each plot come its `detected` and `true` cars on that ground,
    the `share` of a whole plot that lies there, and its sampling `weight`.

    The errors are scaled up by a ratio estimator. Its variance is the jackknife's, which stays honest in small
    samples, plus that of one error not yet met, so that a faultless sample does not claim a faultless scan.
    """
    mean_cars = detected_total / plots_total
    size, errors = weight * _size(detected, share, mean_cars), weight * (true - detected)
    size_total = float(_size(np.array(detected_total), plots_total, mean_cars))
    cars = detected_total + size_total * errors.sum() / size.sum()
    without = size_total * (errors.sum() - errors) / np.maximum(size.sum() - size, 1e-12)
    unsampled = 1 - 1 / np.maximum(weight, 1)
    count = len(weight)
    variance = (count - 1) / count * np.sum(unsampled * (without - without.mean()) ** 2)
    variance += np.mean(unsampled * weight**2) * (size_total / size.sum()) ** 2
    return Estimate(max(float(cars), float(true.sum())), float(variance), count - 1, float(true.sum()))
