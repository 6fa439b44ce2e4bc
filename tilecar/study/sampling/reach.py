"""Which of the ground being counted a sample can speak for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from tilecar.core.polygons import pieces_outside, shared_area, touched
from tilecar.study.locator import Locator
from tilecar.study.observed import Observed
from tilecar.study.sampling.groups import SLIVER_M2, Groups

FRINGE_M = 6.0
"""Ground within a parking space's length of sampled zones is taken to be like them, as where a street is wide."""


@dataclass(frozen=True)
class Reach:
    """The observed ground that lies beyond a sample, as far as it concerns some groups."""

    groups: Groups
    doubted: np.ndarray
    """Which polygons of the groups' ground may reach into it."""
    beyond: np.ndarray
    sampled: np.ndarray | None
    """The sampled ground, if there is a fringe between it and what is `beyond`."""

    @classmethod
    def of(cls, groups: Groups, observed: Observed, sampled: np.ndarray, *, has_fringe: bool) -> "Reach":
        """Set the groups against the `sampled` polygons."""
        doubted, near = np.ones(len(groups.ground), bool), sampled
        if has_fringe:
            doubted = ~touched(groups.ground, sampled, "covers")
            near = sampled[touched(sampled, groups.ground[doubted], "dwithin", np.array(FRINGE_M))]
            near = shapely.buffer(near, FRINGE_M, quad_segs=2)
            doubted[doubted] = ~touched(groups.ground[doubted], near, "covers")
            near = near[touched(near, groups.ground[doubted])]
        beyond = pieces_outside(observed.pieces, near) if doubted.any() else np.empty(0, object)
        return cls(groups, doubted, beyond[shapely.area(beyond) > SLIVER_M2], sampled if has_fringe else None)

    @cached_property
    def beyond_m2(self) -> np.ndarray:
        """Of each group."""
        if not len(self.beyond):
            return np.zeros(self.groups.count)
        m2 = shared_area(self.groups.ground[self.doubted], self.beyond)
        return np.bincount(self.groups.ground_group[self.doubted], m2, self.groups.count)

    @cached_property
    def _locators(self) -> tuple[Locator, Locator, Locator | None]:
        doubted = self.groups.ground[self.doubted if len(self.beyond) else []]
        return Locator(self.beyond), Locator(doubted), None if self.sampled is None else Locator(self.sampled)

    def place(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tell which places are beyond the sample, and which are off the sampled ground at all."""
        beyond, doubted, sampled = self._locators
        is_beyond = beyond.holds(xy)
        is_beyond[is_beyond] = doubted.holds(xy[is_beyond])
        return is_beyond, is_beyond if sampled is None else ~sampled.holds(xy)
