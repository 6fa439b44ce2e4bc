"""What the user's streets, car parks and bays have in common: shapes in metres, names and numbers of spaces."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.grid import Bounds
from tilecar.files.vectors.columns import as_text
from tilecar.files.vectors.placement import place
from tilecar.study.zones.layer import ZoneLayer

log = logging.getLogger(__name__)

_MARGIN_M = 200_000
"""This far around a survey its metric CRS measures well. What lies beyond is left out."""
_CAPACITIES = ("capacity", "spaces")


def placed(frame: gpd.GeoDataFrame, name: str, metric_wkt: str, bounds: Bounds) -> ZoneLayer:
    """Put a layer on the ground of a survey."""
    shapes = shapely.force_2d(place(frame, name, metric_wkt, bounds, _MARGIN_M).near)
    if not shapely.intersects(shapely.box(*bounds), shapely.envelope(shapes)).any():
        raise VectorError(f"{name} has nothing on the scanned ground. Check that it is of this place, and its CRS.")
    return ZoneLayer(frame, name, shapes, np.zeros(len(frame)), None)


def rows_of(layer: ZoneLayer, rows: np.ndarray) -> ZoneLayer:
    """Return some features of a layer."""
    frame = layer.frame.iloc[rows].reset_index(drop=True)
    return replace(layer, frame=frame, shapes=layer.shapes[rows], far_m2=layer.far_m2[rows])


def find_column(frame: pd.DataFrame, names: Sequence[str]) -> str | None:
    """Return the first of some columns that is there, in any case."""
    columns = {str(column).strip().lower(): column for column in reversed(frame.columns)}
    return next((columns[name.lower()] for name in names if name.lower() in columns), None)


def given_spaces(layer: ZoneLayer, capacity: str | None) -> np.ndarray:
    """Return each feature's number of spaces, or NaN.

    A column that the user named must hold numbers. One that was merely found, as in an OpenStreetMap export, may
    hold anything, and only its whole numbers count.
    """
    if capacity and (column := find_column(layer.frame, [capacity.strip()])):
        return layer.capacity(column)
    if (column := find_column(layer.frame, _CAPACITIES)) is None:
        return np.full(len(layer.frame), np.nan)
    text = as_text(layer.frame[column]).str.strip().replace("", pd.NA)
    numbers = pd.to_numeric(text.str.extract(r"^([0-9]{1,6})(?:\.0)?$")[0]).to_numpy(float, na_value=np.nan)
    if len(odd := np.flatnonzero(text.notna().to_numpy() & np.isnan(numbers))):
        log.warning(
            "%s: %d feature(s) have no whole number in %r, such as %r, so their spaces are estimated.",
            layer.name,
            len(odd),
            column,
            text.iloc[odd[0]],
        )
    return numbers
