"""Zones with their results, as a table and as a file."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from tilecar.results.geopackage import Layer, write_geopackage
from tilecar.results.observed import VISIBLE

log = logging.getLogger(__name__)

SUFFIXES = (".gpkg", ".csv")
_RESERVED = ("fid", "geom", "geometry", "counted")
_TYPES = {0: "MultiPoint", 1: "MultiLineString", 2: "MultiPolygon"}


def with_columns(rows: gpd.GeoDataFrame, columns: Mapping[str, Any]) -> gpd.GeoDataFrame:
    """Add results to the user's columns. One of theirs that a GeoPackage would confuse with another is renamed."""
    taken, table = {*_RESERVED, *columns}, {}
    for number, name in enumerate(rows.columns):
        if name == rows.geometry.name:
            continue
        free = str(name)
        while free.lower() in taken:
            free += "_zone"
        if free != name:
            log.info("The zones' column %r is kept as %r.", name, free)
        taken.add(free.lower())
        table[free] = rows.iloc[:, number]
    return gpd.GeoDataFrame(table | dict(columns), geometry=rows.geometry.values, crs=rows.crs)


def _as_text(value: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
        else value
    )


def write_zones(
    path: Path,
    kind: str,
    table: gpd.GeoDataFrame,
    style: Callable[..., str],
    facts: dict[str, Any],
    more: Sequence[Layer] = (),
) -> None:
    """Write a new CSV file, or a GeoPackage with the layer `zones` and any `more`."""
    if path.suffix.lower() == ".csv":
        plain = pd.DataFrame(
            {
                _as_text(name): column if pd.api.types.is_numeric_dtype(column) else column.astype(object).map(_as_text)
                for name, column in table.drop(columns="geometry").items()
            }
        )
        plain.assign(counted=VISIBLE).to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")
        return
    shapes = shapely.force_2d(table.geometry.values)
    shapes[shapely.is_empty(shapes)] = None
    dimensions = set(shapely.get_dimensions(shapes).tolist()) - {-1}
    geometry_type = _TYPES[dimensions.pop()] if len(dimensions) == 1 else "Unknown"
    qml = style(table, as_lines=geometry_type == "MultiLineString")
    frame = table.set_geometry(shapes, crs=table.crs)
    layer = Layer("zones", frame, geometry_type, qml, f"Counts of {VISIBLE}.", has_users_columns=True)
    write_geopackage(path, kind, [layer, *more], facts | {"counted": VISIBLE})
