"""A study's findings as tables in the user's terms, and as totals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from tilecar.core.crs import reproject
from tilecar.files.vectors.columns import as_text
from tilecar.files.vectors.read import geometries_in
from tilecar.study.parking.inputs import find_column
from tilecar.study.parking.placement import Links, Placement
from tilecar.study.parking.places import PLACES, Place
from tilecar.study.parking.spaces import Spaces, counted, occupancy_columns, occupancy_totals
from tilecar.study.zones.layer import ZoneLayer
from tilecar.study.zones.zone_table import with_columns
from tilecar.study.zones.zones import Zones

_NAMES = ("name", "street_name", "st_name", "streetname", "fullname", "full_name", "street", "road_name", "naam", "nom")


def name_column(frame: pd.DataFrame) -> str | None:
    """Return the column that evidently holds the features' names."""
    return find_column(frame, _NAMES)


def street_rows(kerbs: pd.DataFrame, by: str | None) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the streets that kerbs are summed in, and the row of each kerb. Without `by`, a feature is a street."""
    if by is None:
        return kerbs.iloc[::2], np.arange(len(kerbs)) // 2
    names = as_text(kerbs[by]).str.strip().str.normalize("NFC").replace("", pd.NA)
    row, names = pd.factorize(names, sort=True, use_na_sentinel=False)
    return pd.DataFrame({by: names}), row


@dataclass(frozen=True)
class Table:
    """The user's columns with a shape for each row, and the figures that go after them."""

    rows: gpd.GeoDataFrame
    figures: dict[str, Any]

    def frame(self) -> gpd.GeoDataFrame:
        """Join the two."""
        return with_columns(self.rows, self.figures)


class Tables:
    """Makes them in the scan's CRS."""

    def __init__(self, found: Placement, by: str | None, metric_wkt: str, crs_wkt: str) -> None:
        self.found, self._metric_wkt, self._crs_wkt = found, metric_wkt, crs_wkt
        self.by = by
        """The column by which kerbs are summed."""

    def _rows(self, columns: pd.DataFrame, shapes: np.ndarray) -> gpd.GeoDataFrame:
        shapes = reproject(shapes, self._metric_wkt, self._crs_wkt)
        return gpd.GeoDataFrame(columns.reset_index(drop=True), geometry=shapes, crs=self._crs_wkt)

    def _own_rows(self, layer: ZoneLayer) -> gpd.GeoDataFrame:
        return self._rows(_attributes(layer.frame), layer.shapes)

    def cars(self, cars: pa.Table) -> pa.Table:
        """Return the scan's cars with their places."""
        bay = np.full(len(cars), -1) if self.found.bays is None else self.found.bays.of_car
        for name, cells in (_link_columns(self.found.of_cars) | {"bay": _ids(bay)}).items():
            cars = cars.append_column(name, pa.array(cells))
        return cars

    def all(self, zones: Zones | None) -> dict[str, Table]:
        """Return the tables for which there was an input, by name."""
        tables = {} if self.found.kerbs is None else {"kerbs": self.kerbs(), "streets": self.streets()}
        tables |= {} if self.found.car_parks is None else {"car_parks": self.car_parks()}
        tables |= {} if self.found.bays is None else {"bays": self.bays()}
        return tables if zones is None else tables | {"zones": self.zones(zones)}

    @property
    def street_of_kerb(self) -> np.ndarray:
        """Each kerb's row in `streets`."""
        return self._streets[1]

    @cached_property
    def _streets(self) -> tuple[pd.DataFrame, np.ndarray]:
        assert self.found.kerbs is not None and self.found.streets is not None
        return street_rows(_attributes(self.found.streets.layer.frame).iloc[self.found.kerbs.street], self.by)

    def kerbs(self) -> Table:
        """A row for each side of each street."""
        kerbs = self.found.kerbs
        assert kerbs is not None and self.found.streets is not None
        index = np.arange(len(kerbs))
        own = {"kerb": index + 1, "side": pd.Series(np.where(index % 2, "right", "left"), dtype="string")}
        rows = self._rows(_attributes(self.found.streets.layer.frame).iloc[kerbs.street], kerbs.lines)
        return Table(rows, own | kerbs.columns(index))

    def streets(self) -> Table:
        """The kerbs summed by name."""
        kerbs = self.found.kerbs
        assert kerbs is not None
        names, row = self._streets
        lines, kerb = shapely.get_parts(kerbs.lines, return_index=True)
        order = np.argsort(row[kerb], kind="stable")
        shapes = shapely.multilinestrings(lines[order], indices=row[kerb][order])
        return Table(self._rows(names, shapes), kerbs.columns(row))

    def car_parks(self) -> Table:
        """A row for each."""
        parks = self.found.car_parks
        assert parks is not None
        park, spaces = self.found.of_cars.car_park, self.found.car_park_spaces
        cars = counted(np.bincount(park[park >= 0], minlength=len(parks)), parks.observed_share)
        own = {"car_park": np.arange(len(parks)) + 1, "observed_share": parks.observed_share, "cars": cars}
        return Table(self._own_rows(parks.layer), own | occupancy_columns(cars, spaces.sums(spaces.owner, len(parks))))

    def bays(self) -> Table:
        """A row for each."""
        bays = self.found.bays
        assert bays is not None
        own = {"bay": np.arange(len(bays.observed_share)) + 1, **_link_columns(self.found.of_bays)}
        return Table(self._own_rows(bays.layer), own | bays.columns())

    def zones(self, zones: Zones) -> Table:
        """Count each car and each space in the district where it stands. Occupancy is that of the kerbs."""
        found, count = self.found, len(zones.rows)
        car, shape = zones.members_at(found.xy)
        by_place = np.bincount(
            zones.row_of[shape] * len(Place) + found.of_cars.place[car], minlength=count * len(Place)
        )
        columns: dict[str, Any] = {"observed_share": zones.observed_share.round(6)}
        for name, cars in zip(PLACES, by_place.reshape(count, -1).T, strict=True):
            columns[name] = counted(cars, zones.observed_share)
        columns["cars"] = counted(np.bincount(zones.row_of[shape], minlength=count), zones.observed_share)
        spaces = Spaces.none() if found.kerbs is None else found.kerbs.spaces
        space, shape = zones.members_at(spaces.xy)
        sums = spaces[space].sums(zones.row_of[shape], count)
        rows = zones.rows.set_geometry(geometries_in(zones.rows, self._crs_wkt, "The zones"), crs=self._crs_wkt)
        return Table(rows, columns | occupancy_columns(columns["kerbside"], sums))

    def totals(self) -> dict[str, Any]:
        """Sum everything."""
        found = self.found
        places = dict(zip(PLACES, np.bincount(found.of_cars.place, minlength=len(Place)).tolist(), strict=True))
        totals: dict[str, Any] = {"cars": len(found.xy), "places": places}
        if (kerbs := found.kerbs) is not None:
            totals["kerbs"] = {
                "count": len(kerbs),
                **kerbs.lengths,
                **occupancy_totals(places["kerbside"], kerbs.spaces),
            }
        if found.car_parks is not None:
            cars = int((found.of_cars.car_park >= 0).sum())
            totals["car_parks"] = {"count": len(found.car_parks), **occupancy_totals(cars, found.car_park_spaces)}
        if (bays := found.bays) is not None:
            status = bays.status
            counts = {name: int((status == name).sum()) for name in ("occupied", "free", "unseen")}
            figures = occupancy_totals(int(bays.taken.sum()), bays.spaces)
            totals["bays"] = {
                "count": len(status),
                **counts,
                "doubles": bays.doubles,
                "doubtful": int(bays.has_doubtful.sum()),
                **figures,
            }
        return totals


def _attributes(frame: gpd.GeoDataFrame) -> pd.DataFrame:
    return pd.DataFrame(frame.drop(columns=frame.geometry.name))


def _ids(index: np.ndarray) -> Any:
    return pd.arrays.IntegerArray(index + 1, index < 0)


def _link_columns(links: Links) -> dict[str, Any]:
    place = pd.array(PLACES, "string").take(links.place)
    return {"place": place, "kerb": _ids(links.kerb), "car_park": _ids(links.car_park)}
