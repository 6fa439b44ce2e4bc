"""A sample's plots as they now stand: how each was drawn, and which are checked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely

from tilecar.core.polygons import dissolve, overlay, polygons_of
from tilecar.files.labels import LabelsInProgress
from tilecar.study.locator import Locator
from tilecar.study.sampling.draw import weights
from tilecar.study.sampling.estimate import LEAST_PLOTS

_REQUIRED = ["stratum", "stratum_plots", "plot_m"]
_USUAL_PLOT_M = 50.0


@dataclass(frozen=True)
class Plots:
    """The `areas` of a labels file, in metres. Those that the user has added were not drawn."""

    labels: LabelsInProgress

    @cached_property
    def _numbers(self) -> pd.DataFrame:
        names = [*_REQUIRED, "strata", "plot", "draw", "in_zones"]
        return self.labels.table.reindex(columns=names).apply(pd.to_numeric, errors="coerce").astype(float)

    @cached_property
    def is_drawn(self) -> np.ndarray:
        """Of each area."""
        return (self._numbers[_REQUIRED] > 0).all(axis=1).to_numpy()

    @cached_property
    def design(self) -> pd.DataFrame:
        """The drawn ones, as `weights` takes them. A sample that was never topped up need not number its draws."""
        design = self._numbers.assign(earlier=self.labels.table.get("earlier"))[self.is_drawn].reset_index(drop=True)
        return design.fillna({"draw": 1, "plot": pd.Series(design.index + 1)})

    @property
    def plot_m(self) -> float:
        """The side of a plot."""
        return float(self.design["plot_m"].max()) if len(self.design) else _USUAL_PLOT_M

    @property
    def is_in_zones(self) -> bool:
        """Whether the draw kept to some zones."""
        return bool(self.design["in_zones"].any())

    @property
    def first_draw(self) -> tuple[np.ndarray, np.ndarray]:
        """Its plots, checked or not, and their weights."""
        is_first = self.is_drawn.copy()
        is_first[self.is_drawn] = self.design["draw"] == self.design["draw"].min()
        design = self.design[is_first[self.is_drawn]]
        weight = design["stratum_plots"] / design.groupby("stratum")["stratum"].transform("size")
        return self.labels.areas[is_first], weight.to_numpy()

    def weights(self, usable: np.ndarray) -> np.ndarray:
        """Return how many cells each area stands for, if only the `usable` ones speak for others."""
        weight = np.zeros(len(usable))
        weight[self.is_drawn] = weights(self.design, usable[self.is_drawn])
        return weight

    def shortfall(self, usable: np.ndarray) -> str | None:
        """Say why the `usable` areas cannot speak for unchecked ground, if they cannot. It follows the file's name."""
        checked, usable = self.labels.is_checked[self.is_drawn].sum(), usable[self.is_drawn]
        if not self.is_drawn.any():
            return (
                "is not a random sample: its areas have no strata or weights, so they cannot speak for other ground. "
                "Draw one with tilecar sample."
            )
        if usable.sum() < LEAST_PLOTS:
            cause = "that the model was not trained on " if checked >= LEAST_PLOTS else ""
            return (
                f"has {usable.sum()} checked plots {cause}and a corrected count needs {LEAST_PLOTS}. "
                "Check more plots, or add some with tilecar sample --add."
            )
        if np.count_nonzero(weights(self.design, usable)) < LEAST_PLOTS:
            strata = range(1, int(self.design[["strata", "stratum"]].max().max()) + 1)
            missing = min(set(strata) - set(self.design["stratum"][usable]), default=1)
            return (
                f"has no usable checked plot of stratum {missing}, so that kind of ground is unknown. "
                f"Check one whose column 'stratum' is {missing}."
            )
        return None

    def checked_ground(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the checked ground as shapes that do not overlap, and the weight of each.

        Ground that the user chose to check speaks for no other, so it is taken out of the plots that do.
        """
        areas, is_checked = self.labels.areas, self.labels.is_checked
        chosen = dissolve(polygons_of(areas[is_checked & ~self.is_drawn]))
        drawn = overlay(areas[is_checked & self.is_drawn], chosen, keep_inside=False)
        return np.append(drawn, chosen), np.append(weight[is_checked & self.is_drawn], np.zeros(len(chosen)))

    @property
    def true_xy(self) -> np.ndarray:
        """The centres of the marked cars."""
        return shapely.get_coordinates(shapely.centroid(self.labels.cars))


def plot_at(xy: np.ndarray, plots: np.ndarray) -> np.ndarray:
    """Return the index of the plot at each place, or -1. A place on the border of two goes to one."""
    place, plot = Locator(plots).pairs(xy)
    found = np.full(len(xy), -1)
    found[place] = plot
    return found
