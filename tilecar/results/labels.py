"""The one labels format: layers `cars` and `areas`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.errors import VectorError
from tilecar.results import styles
from tilecar.results.geopackage import Layer, write_geopackage
from tilecar.results.vectors import FilePath, geometries_in, read_layer, spatial_layers

KIND = "labels"
_FLAGS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n", ""], False),
}


@dataclass(frozen=True)
class Labels:
    """What is known to be on some ground, as arrays of shapely geometries."""

    cars: np.ndarray
    """Points or polygons."""
    ignored: np.ndarray
    """Things that are neither a car nor background."""
    areas: np.ndarray
    """The ground on which every car is labelled."""


def _flag(frame: gpd.GeoDataFrame, column: str, default: bool, path: FilePath) -> np.ndarray:
    """Read a yes-or-no column, whose empty cells mean no."""
    found = next((name for name in frame.columns if name.strip().lower() == column), None)
    if found is None:
        return np.full(len(frame), default)
    words = frame[found].astype("string").fillna("").str.strip().str.lower()
    if odd := sorted(set(words) - set(_FLAGS)):
        raise VectorError(f"{path}: column {found!r} holds {odd[0]!r}. Use true or false.")
    return words.map(_FLAGS).to_numpy(bool)


def read_labels(path: FilePath, crs_wkt: str) -> Labels:
    """Read a labels file into the given CRS."""
    layers = {name.lower(): name for name in spatial_layers(path)}
    if missing := [name for name in ("cars", "areas") if name not in layers]:
        raise VectorError(
            f"{path} has no layer {missing[0]!r}. Labels need a layer 'cars', with a point or polygon for each "
            "car, and a layer 'areas', with the polygons inside which every car is labelled."
        )
    cars, areas = read_layer(path, layers["cars"]), read_layer(path, layers["areas"])
    ground = geometries_in(areas, crs_wkt, path)[_flag(areas, "checked", True, path)]
    ground = ground[shapely.area(ground) > 0]
    if not len(ground):
        raise VectorError(
            f"{path}: 'areas' has no checked polygon. Draw or tick the ground that is fully labelled."
        )
    shapes, ignore = geometries_in(cars, crs_wkt, path), _flag(cars, "ignore", False, path)
    return Labels(shapes[~ignore], shapes[ignore], ground)


def write_labels(path: Path, cars: gpd.GeoDataFrame, areas: gpd.GeoDataFrame, facts: dict[str, Any]) -> None:
    """Write a new labels file, styled for editing."""
    are_points = bool((cars.geom_type == "Point").all())
    layers = [
        Layer("cars", cars, "Point" if are_points else "Polygon", styles.labelled_cars(as_points=are_points)),
        Layer("areas", areas, "MultiPolygon", styles.plots()),
    ]
    write_geopackage(path, KIND, layers, facts)
