"""A study's figures, corrected by a checked sample."""

import logging
from typing import Any

import numpy as np

from tilecar.core.errors import VectorError
from tilecar.study.parking.tables import Table, Tables
from tilecar.study.sampling.correction import Corrector
from tilecar.study.sampling.figures import Correction
from tilecar.study.sampling.groups import AssignedGroups

log = logging.getLogger(__name__)


def add_corrections(corrector: Corrector, maker: Tables, tables: dict[str, Table], totals: dict[str, Any]) -> None:
    """Add the corrected figures to the tables of kerbs, streets and car parks, and to the totals."""
    found = maker.found
    results: dict[str, Correction] = {}

    def correct(group_of: np.ndarray, ground: np.ndarray, owner: np.ndarray, car_owner: np.ndarray) -> Correction:
        """Correct groups of kerbs, car parks or bays, given which of those owns each piece of ground and each car."""
        car_group = np.append(group_of, -1)[car_owner]
        return corrector.correct(
            AssignedGroups(int(group_of.max()) + 1, ground, np.append(group_of, -1)[owner], found.xy, car_group)
        )

    def add(name: str, result: Correction) -> None:
        figures = tables[name].figures
        figures |= result.columns(figures["observed_spaces"])

    if found.kerbs is not None:
        at_kerbs = *found.kerbs.ground(), found.of_cars.kerb
        results["kerbs"] = correct(np.arange(len(found.kerbs)), *at_kerbs)
        add("kerbs", results["kerbs"])
        add("streets", correct(maker.street_of_kerb, *at_kerbs))
    if (parks := found.car_parks) is not None:
        each = np.arange(len(parks))
        results["car_parks"] = correct(
            each, parks.layer.shapes, np.where(parks.is_covered, -1, each), found.of_cars.car_park
        )
        add("car_parks", results["car_parks"])
    if (bays := found.bays) is not None:
        each = np.arange(len(bays.observed_share))
        results["bays"] = correct(np.zeros_like(each), bays.layer.shapes, each, bays.of_car)

    if all(np.isnan(result.cars).all() for result in results.values()):
        raise VectorError(next(iter(results.values())).obstacle)
    for name, result in results.items():
        # Kerbs without known spaces have no cars, so all the cars stand in the known ones.
        spaces = np.where(result.is_seen, totals[name]["observed_spaces"] / max(result.is_seen.sum(), 1), 0)
        totals[name] |= result.totals(spaces)
        if result.total is None:
            log.warning("The total of the %s is not corrected. %s", name.replace("_", " "), result.obstacle)
