"""Parking spaces as points, and the table of how full some groups of them are."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from tilecar.core.errors import SettingError


@dataclass(frozen=True)
class SpaceSizes:
    """What spaces are estimated by. The lengths of kerb are those of the OpenStreetMap parking project."""

    parallel_m: float = 5.2
    diagonal_m: float = 3.1
    perpendicular_m: float = 2.5
    clearance_m: float = 5.0
    """Kept clear before the corner of a junction."""
    car_park_m2: float = 25.0
    """For one space with its share of the aisles."""

    def __post_init__(self) -> None:
        for each in fields(self):
            option, _, unit = each.name.rpartition("_")
            low, high = {"clearance": (0, 100), "car_park": (5, 200)}.get(option, (1, 50))
            if not low <= (value := getattr(self, each.name)) <= high:
                name = option.replace("car_park", "car-park-space")
                raise SettingError(f"--{name} {value}: give from {low} to {high} {unit.replace('2', '²')}.")

    @property
    def kerb_m(self) -> np.ndarray:
        """For each of `LAYOUTS`."""
        return np.array([self.parallel_m, self.diagonal_m, self.perpendicular_m])


def whole(spaces: np.ndarray) -> np.ndarray:
    """Round down, though not a number that falls short by a rounding error."""
    return np.floor(spaces + 0.005)


@dataclass(frozen=True)
class Spaces:
    """Each point stands for some spaces of one kerb, car park or bay."""

    xy: np.ndarray
    owner: np.ndarray
    number: np.ndarray
    observed: np.ndarray
    """How many of that number."""
    is_estimated: np.ndarray

    @classmethod
    def shown_by(cls, xy: np.ndarray) -> "Spaces":
        """Return a space for each of some cars."""
        return cls(xy, np.arange(len(xy)), np.ones(len(xy)), np.ones(len(xy)), np.ones(len(xy), bool))

    @classmethod
    def none(cls) -> "Spaces":
        """Return no spaces."""
        return cls.shown_by(np.empty((0, 2)))

    @classmethod
    def joined(cls, parts: Sequence["Spaces"]) -> "Spaces":
        """Put some together."""
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def __getitem__(self, index: np.ndarray) -> "Spaces":
        return Spaces(*(getattr(self, each.name)[index] for each in fields(self)))

    def sums(self, group: np.ndarray, count: int) -> pd.DataFrame:
        """Sum the points by their `group`. A group without any has unknown spaces."""
        values = {"spaces": self.number, "observed_spaces": self.observed, "estimated": self.number * self.is_estimated}
        return pd.DataFrame(values, dtype=float).groupby(group).sum().reindex(range(count))


def ratio(part: Any, of: Any) -> np.ndarray:
    """Divide, and give NaN for a share of nothing."""
    part, of = (pd.Series(each).to_numpy(float, na_value=np.nan) for each in (part, of))
    return np.divide(part, of, out=np.full(len(part), np.nan), where=of > 0)


def counted(cars: np.ndarray, observed_share: np.ndarray) -> pd.Series:
    """Return numbers of cars, null where nothing was seen."""
    return pd.Series(cars, dtype="Int64").where((observed_share > 0) | (cars > 0))


def occupancy_columns(cars: Any, sums: pd.DataFrame) -> dict[str, Any]:
    """Return the spaces of some groups, where they come from, and how full those are that were observed."""
    is_estimated, is_given = sums.estimated > 0, sums.spaces - sums.estimated > 1e-6
    source = np.select([is_estimated & is_given, is_estimated], ["partly estimated", "estimated"], "given")
    return {
        "spaces": sums.spaces.round(2).to_numpy(),
        "spaces_from": pd.Series(source, dtype="string").where(sums.spaces.notna().to_numpy()),
        "observed_spaces": sums.observed_spaces.round(2).to_numpy(),
        "occupancy": ratio(cars, sums.observed_spaces).round(4),
    }


def occupancy_totals(cars: int, spaces: Spaces) -> dict[str, Any]:
    """Return the same for all of some spaces."""
    observed = float(spaces.observed.sum())
    return {
        "cars": cars,
        "spaces": round(float(spaces.number.sum()), 2),
        "estimated_spaces": round(float(spaces.number[spaces.is_estimated].sum()), 2),
        "observed_spaces": round(observed, 2),
        "occupancy": round(cars / observed, 4) if observed else None,
    }
