"""Corrected counts and occupancies, as the columns and totals of a result."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tilecar.core.errors import VectorError
from tilecar.study.sampling.estimate import Estimate

log = logging.getLogger(__name__)

EXACT, ESTIMATED, BORROWED = "exact", "estimated", "borrowed"
_PARTS = ("corrected", "low", "high")


@dataclass(frozen=True)
class Correction:
    """A corrected count for each group, with the ends of its 95% interval. NaN where the sample cannot say."""

    cars: np.ndarray
    low: np.ndarray
    high: np.ndarray
    basis: np.ndarray
    """`EXACT` if wholly checked, `ESTIMATED` from its own plots, `BORROWED` from the whole sample, or None."""
    plots: np.ndarray
    """How many checked plots reach into it."""
    is_seen: np.ndarray
    total: Estimate | None
    """Of all the groups together."""
    total_basis: str | None
    obstacle: str
    """Why there is no total, and the remedy."""

    @property
    def rows(self) -> dict[int, Estimate]:
        """The groups that have a figure."""
        known = np.flatnonzero(~np.isnan(self.cars))
        return dict(
            zip(known.tolist(), map(Estimate, self.cars[known], self.low[known], self.high[known]), strict=True)
        )

    def require_total(self) -> Estimate:
        """Return the total, or say why there is none."""
        if self.total is None:
            raise VectorError(self.obstacle)
        return self.total

    def require_any(self) -> None:
        """Refuse a sample that corrects no group, and warn of one that corrects only some."""
        if np.isnan(self.cars).all():
            self.require_total()
        elif self.total is None:
            corrected = np.count_nonzero(~np.isnan(self.cars))
            log.warning(
                "Only %d of %d zones are corrected, and not the total. %s", corrected, self.is_seen.sum(), self.obstacle
            )

    def columns(self, spaces: np.ndarray | None = None) -> dict[str, Any]:
        """Name the groups' figures. With their observed `spaces`, occupancy is among them."""
        figures = np.array([self.cars, self.low, self.high])
        named = _named(figures, None if spaces is None else np.where(spaces > 0, spaces, np.nan))
        return {"plots": self.plots, **named, "correction": pd.array(self.basis, "string")}

    def totals(self, spaces: np.ndarray | None = None) -> dict[str, Any]:
        """Name the total's, if there is one. It has an occupancy if the `spaces` of every observed group are known."""
        if self.total is None:
            return {}
        all_spaces = np.nan if spaces is None else np.sum(np.asarray(spaces, float)[self.is_seen])
        named = _named(np.array([self.total.cars, *self.total.interval]), all_spaces if all_spaces > 0 else None)
        return {name: float(value) for name, value in named.items()} | {"correction": self.total_basis}


def _named(figures: np.ndarray, spaces: np.ndarray | float | None) -> dict[str, np.ndarray]:
    kinds = {"cars": figures.round(1)} | ({} if spaces is None else {"occupancy": (figures / spaces).round(4)})
    return {f"{kind}_{part}": each for kind, three in kinds.items() for part, each in zip(_PARTS, three, strict=True)}
