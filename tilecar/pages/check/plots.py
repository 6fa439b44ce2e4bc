"""A labels file as the page sees it: plots with their marks, each saved whole or not at all.

Nothing is held between calls, so QGIS or a second page may edit the file at any time. A plot's version tells whether
one did.
"""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import shapely

from tilecar.core.crs import metric_crs, reproject
from tilecar.core.errors import VectorError
from tilecar.core.polygons import polygons_of
from tilecar.files.labels import is_yes
from tilecar.files.tables import Feature, Table, transaction
from tilecar.study.accuracy.matching import MATCH_M
from tilecar.study.sampling.flight import doubtful_in

Kind = Literal["car", "lorry", "doubtful", "none"]

CONTEXT_M = 10
"""How much is shown around a plot."""


@dataclass(frozen=True)
class Entry:
    """A plot in the list."""

    id: int
    name: str
    checked: bool


@dataclass(frozen=True)
class Mark:
    """A vehicle, or what may be one."""

    id: str
    point: shapely.Point
    kind: Kind
    is_inside: bool
    """Those around a plot are shown, but belong to other ground and cannot be changed."""


@dataclass(frozen=True)
class Plot:
    """One plot, in metres."""

    id: int
    metric_wkt: str
    outline: shapely.MultiPolygon
    marks: list[Mark]
    version: str


@dataclass(frozen=True)
class Change:
    """What a mark is to become. An id that the plot lacks is a new mark, at `point`."""

    id: str
    point: shapely.Point
    kind: Kind


def list_plots(path: Path) -> list[Entry]:
    """Return the plots in the order of their numbers, and then any areas that the user has drawn."""
    with transaction(path) as database:
        _, areas = _layers(database, path)
        numbers, checked = areas.values("plot"), areas.values("checked")
    number = pd.to_numeric(pd.Series(numbers, dtype=object), errors="coerce").astype(float).sort_values(kind="stable")
    names = number.fillna(number.isna().cumsum() + np.nan_to_num(number.max()))
    return [Entry(fid, f"{name:.0f}", is_yes(checked[fid], "checked", path)) for fid, name in names.items()]


def outlines(path: Path) -> tuple[np.ndarray, str]:
    """Return the polygons of all the plots, and their CRS."""
    with transaction(path) as database:
        _, areas = _layers(database, path)
        return polygons_of(np.array([each.shape for each in areas.all()], object)), areas.crs_wkt


def read_plot(path: Path, fid: int) -> Plot:
    """Return a plot as the file now has it."""
    with transaction(path) as database:
        return _read(*_layers(database, path), fid, path)


def save_plot(path: Path, fid: int, version: str, changes: Sequence[Change]) -> bool:
    """Make the changes and tick the plot as checked, unless it is no longer at `version`. Tell which."""
    with transaction(path, writing=True) as database:
        cars, areas = _layers(database, path)
        if (plot := _read(cars, areas, fid, path)).version != version:
            return False
        stored = {mark.id for mark in plot.marks if mark.is_inside and mark.kind != "doubtful"}
        for change in changes:
            if change.id in stored:
                _change(cars, int(change.id), change.kind)
            elif change.kind in ("car", "lorry"):
                # The page rounds its coordinates, so a click on the very edge may have fallen just outside.
                inside = shapely.get_point(shapely.shortest_line(plot.outline.buffer(-0.002), change.point), 0)
                point = reproject(inside or change.point, plot.metric_wkt, cars.crs_wkt)
                cars.insert(point, cars.flag("ignore", change.kind == "lorry"))
        areas.update(fid, areas.flag("checked", True))
    return True


def _change(cars: Table, fid: int, kind: Kind) -> None:
    if kind in ("car", "lorry"):
        cars.update(fid, cars.flag("ignore", kind == "lorry"))
    else:
        cars.delete(fid)


def _layers(database: sqlite3.Connection, path: Path) -> tuple[Table, Table]:
    try:
        cars, areas = Table(database, path, "cars"), Table(database, path, "areas")
    except KeyError as error:
        raise VectorError(
            f"{path} has no layer {error.args[0]!r}, so it is not a sample. Draw one with: "
            "tilecar sample SCAN -o labels.gpkg"
        ) from None
    if not areas.column("checked"):
        raise VectorError(
            f"{path}: 'areas' has no column 'checked', so it is not a sample. Draw one with tilecar sample."
        )
    if cars.geometry_type not in ("POINT", "MULTIPOINT", "GEOMETRY"):
        raise VectorError(
            f"{path} has its cars as outlines, and the page marks them with points. Edit it in QGIS, or draw a sample "
            "with tilecar sample."
        )
    return cars, areas


def _read(cars: Table, areas: Table, fid: int, path: Path) -> Plot:
    area, areas_wkt, cars_wkt = areas.get(fid), areas.crs_wkt, cars.crs_wkt
    if area is None or not len(parts := polygons_of(np.array([shapely.make_valid(area.shape)]))):
        raise VectorError(f"{path}: feature {fid} of 'areas' has been deleted, or has no area. Choose another plot.")
    wkt = metric_crs(areas_wkt, *parts[0].centroid.coords[0])
    outline = shapely.multipolygons(reproject(parts, areas_wkt, wkt))
    around = shapely.box(*outline.bounds).buffer(CONTEXT_M, join_style="mitre")
    reach = tuple(shapely.bounds(reproject(around, wkt, cars_wkt)))

    near = [car for car in cars.near(reach) if not car.shape.is_empty]
    points = reproject(shapely.centroid(np.array([car.shape for car in near], object)), cars_wkt, wkt)
    marks = [
        Mark(str(car.fid), point, _kind(car, path), outline.intersects(point))
        for car, point in zip(near, points, strict=True)
        if around.intersects(point)
    ]
    is_checked = is_yes(area.values.get("checked"), "checked", path)
    seen = [is_checked, outline.wkb_hex, [(mark.id, mark.point.wkb_hex, mark.kind) for mark in marks if mark.is_inside]]

    [doubtful] = doubtful_in(pd.DataFrame([area.values]), wkt)
    marks += [
        Mark(f"doubtful {number}", point, "doubtful", is_inside=True)
        for number, point in enumerate(shapely.points(doubtful[:, :2]))
        if outline.intersects(point) and not shapely.dwithin(points, point, MATCH_M).any()
    ]
    return Plot(fid, wkt, outline, marks, hashlib.sha256(json.dumps(seen).encode()).hexdigest())


def _kind(car: Feature, path: Path) -> Kind:
    if shapely.get_num_geometries(car.shape) > 1:
        raise VectorError(
            f"{path}: feature {car.fid} of 'cars' has several parts. Split it with QGIS's Multipart to singleparts."
        )
    return "lorry" if is_yes(car.values.get("ignore"), "ignore", path) else "car"
