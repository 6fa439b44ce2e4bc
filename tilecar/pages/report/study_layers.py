"""The layers of a parking study, which a comparison of two has too."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tilecar.pages.report.rows import Rows, names_of, split
from tilecar.pages.report.stored import Stored
from tilecar.study.parking.tables import street_rows


@dataclass(frozen=True)
class Kind:
    """What a layer holds."""

    noun: str
    where: str
    """Where its cars are."""
    first_figure: str
    """The user's own columns come before this one."""


KINDS = {
    "kerbs": Kind("kerb", "at the kerb", "kerb"),
    "streets": Kind("street", "", "length_m"),
    "car_parks": Kind("car park", "in car parks", "car_park"),
    "bays": Kind("bay", "in marked bays", "bay"),
    "zones": Kind("district", "", "observed_share"),
}
TOTALLED = ("kerbs", "car_parks", "bays")
"""Those that have totals. The first that a study has gives its answer."""
PLACING = (
    "Each car was placed once: at the kerb, in traffic, in a car park or elsewhere, such as on a drive. That goes by "
    "the mapped streets, car parks and bays, and by how the car stands to them and to its neighbours. One photograph "
    "does not show motion, so a queue can pass for a parked row."
)


def rows_of(stored: Stored, frame: pd.DataFrame, layer: str, name_column: str | None, metric_wkt: str) -> Rows:
    """Name and order the rows of a layer."""
    kind = KINDS[layer]
    own, ours = split(frame, kind.first_figure if kind.first_figure in frame else "cars_before")
    if layer in ("kerbs", "streets") and name_column in own:
        names = own[name_column].astype("string").str.strip().replace("", pd.NA).fillna("Unnamed streets")
        return Rows.of(ours.assign(street=own[name_column]), kind.noun, names, metric_wkt, stored.name)
    return Rows.of(ours, kind.noun, names_of(own, kind.noun, name_column), metric_wkt, stored.name)


def street_of_kerbs(stored: Stored, kerbs: Rows, streets: Rows) -> np.ndarray:
    """Return for each of the kerbs its place among the streets."""
    sums, row = street_rows(kerbs.frame.sort_index(), "street" if "street" in kerbs.frame else None)
    if len(sums) != len(streets.frame):
        raise stored.edited("its kerbs no longer add up to its streets")
    return streets.frame.index.get_indexer(row[kerbs.frame.index])
