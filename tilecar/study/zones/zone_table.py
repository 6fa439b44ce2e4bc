"""Zones with their results, as a table and as a file."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import shapely

from tilecar.files.geopackage import Layer, write_geopackage
from tilecar.files.metadata import CountMetadata
from tilecar.files.vectors.columns import as_text, storable
from tilecar.study.observed import VISIBLE

log = logging.getLogger(__name__)

SUFFIXES = (".gpkg", ".csv")
_RESERVED = ("fid", "geom", "geometry", "counted", "flight_date", "imagery_credit")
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


def flight_notes(date: str | None, attribution: Sequence[str]) -> list[str]:
    """Word when the imagery was taken and whom to credit, as far as that is known."""
    return [f"Flown: {date}."] * bool(date) + [f"Imagery: {'; '.join(attribution)}"] * bool(attribution)


def _defused(text: pd.Series) -> pd.Series:
    """Keep a spreadsheet from running text as a formula."""
    return text.mask(text.str.match(r" *[=+\-@\t\r\n]", na=False), "'" + text)


def _write_csv(path: Path, table: gpd.GeoDataFrame, metadata: CountMetadata) -> None:
    notes = {"counted": VISIBLE, "flight_date": metadata.date, "imagery_credit": "; ".join(metadata.attribution)}
    table = table.drop(columns="geometry").assign(**{name: text for name, text in notes.items() if text})
    columns = [storable(column) for _, column in table.items()]
    plain = pd.concat(
        [column if pd.api.types.is_numeric_dtype(column) else _defused(as_text(column)) for column in columns], axis=1
    )
    plain.columns = _defused(as_text(plain.columns.to_series()))
    plain.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")


def write_zones(
    path: Path,
    table: gpd.GeoDataFrame,
    style: Callable[[pd.DataFrame, Sequence[int]], str],
    metadata: CountMetadata,
    more: Sequence[Layer] = (),
) -> None:
    """Write a new CSV file, or a GeoPackage with the layer `zones` and any `more`."""
    if path.suffix.lower() == ".csv":
        _write_csv(path, table, metadata)
        return
    shapes = shapely.force_2d(table.geometry.values)
    shapes[shapely.is_empty(shapes)] = None
    dimensions = sorted(set(shapely.get_dimensions(shapes).tolist()) - {-1}) or [2]
    geometry_type = _TYPES[dimensions[0]] if len(dimensions) == 1 else "Unknown"
    columns = {name: storable(column) for name, column in table.drop(columns="geometry").items()}
    frame = gpd.GeoDataFrame(columns, geometry=shapes, crs=table.crs)
    layer = Layer(
        "zones",
        frame,
        geometry_type,
        style(table, dimensions),
        " ".join([f"Counts of {VISIBLE}.", *flight_notes(metadata.date, metadata.attribution)]),
    )
    write_geopackage(path, [layer, *more], metadata)
