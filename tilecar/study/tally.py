"""Sums cars into the rows of their zones."""

import logging
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tilecar.study.zones.zones import Zones

log = logging.getLogger(__name__)


def tally(zones: Zones, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[pd.Series, np.ndarray | None, int]:
    """Return each row's cars, null where it is unseen, and its occupancy, and the cars in any zone.

    Each batch holds pairs of a car and a shape, as `Zones.members_at` gives them.
    """
    is_seen, counts, total, repeated = zones.observed_share > 0, np.zeros(len(zones.rows), int), 0, 0
    for point, shape in batches:
        counts += np.bincount(zones.row_of[shape], minlength=len(zones.rows))
        times = np.bincount(point[is_seen[zones.row_of[shape]]])
        total, repeated = total + int((times > 0).sum()), repeated + int((times > 1).sum())
    if repeated:
        log.warning(
            "The zones overlap: %d cars count in each zone that they are inside, but once in the total.",
            repeated,
        )
    occupancy = None
    if zones.capacity is not None:
        spaces = np.where(is_seen & (zones.observed_capacity > 0), zones.observed_capacity, np.nan)
        occupancy = (counts / spaces).round(4)
    return pd.Series(counts, dtype="Int64").where(is_seen), occupancy, total
