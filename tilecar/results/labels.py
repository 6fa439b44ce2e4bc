"""The one labels format: layers `cars` and `areas`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import OutputError, VectorError
from tilecar.results import container, styles
from tilecar.results.geopackage import Layer, write_geopackage
from tilecar.results.vectors import FilePath, geometries_in, read_layer, spatial_layers

KIND = "labels"
_SINGLE_LAYER = (".shp", ".geojson", ".json", ".fgb", ".kml", ".gml", ".tab", ".parquet")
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
    table: pd.DataFrame | None = None
    """The columns of the file's checked `areas`, row for row."""


def _flag(frame: gpd.GeoDataFrame, column: str, default: bool, path: FilePath) -> np.ndarray:
    """Read a yes-or-no column, whose empty cells mean no."""
    found = next((name for name in frame.columns if name.strip().lower() == column), None)
    if found is None:
        return np.full(len(frame), default)
    words = frame[found].astype("string").fillna("").str.strip().str.lower()
    if odd := sorted(set(words) - set(_FLAGS)):
        raise VectorError(f"{path}: column {found!r} holds {odd[0]!r}. Use true or false.")
    return words.map(_FLAGS).to_numpy(bool)


def _layers(path: Path) -> dict[str, tuple[Path, str]]:
    """Return the file and layer for each name: a file's layers, or a folder's files."""
    if path.is_file() and path.stem.lower() == "cars" and path.suffix.lower() in _SINGLE_LAYER:
        path = path.parent
    if not path.is_dir() or path.suffix.lower() == ".gdb":
        return {name.lower(): (path, name) for name in spatial_layers(path)}
    files = [
        file
        for file in sorted(path.iterdir())
        if file.stem.lower() in ("cars", "areas") and file.suffix.lower() in _SINGLE_LAYER
    ]
    return {file.stem.lower(): (file, layer) for file in files for layer in spatial_layers(file)[:1]}


def read_labels(path: FilePath, crs_wkt: str) -> Labels:
    """Read a labels file into the given CRS."""
    layers = _layers(Path(path).expanduser())
    if missing := [name for name in ("cars", "areas") if name not in layers]:
        raise VectorError(
            f"{path} has no layer {missing[0]!r}. Labels need a layer 'cars', with a point or polygon for each "
            "car, and a layer 'areas', with the polygons inside which every car is labelled. In a format with "
            "one layer to a file, put cars.* and areas.* in one folder and name that."
        )
    cars, areas = read_layer(*layers["cars"]), read_layer(*layers["areas"])
    ground = geometries_in(areas, crs_wkt, path)
    is_checked = _flag(areas, "checked", True, path) & (shapely.area(ground) > 0)
    if not is_checked.any():
        raise VectorError(f"{path}: 'areas' has no checked polygon. Draw or tick the ground that is fully labelled.")
    shapes, ignore = geometries_in(cars, crs_wkt, path), _flag(cars, "ignore", False, path)
    if (shapely.get_dimensions(shapes) == 1).any():
        raise VectorError(f"{path}: 'cars' holds lines. Mark each car with a point or a polygon.")
    vehicles, ignored = shapely.get_parts(shapes[~ignore]), shapes[ignore]
    return Labels(
        vehicles[~shapely.is_empty(vehicles)],
        ignored[~shapely.is_empty(ignored)],
        ground[is_checked],
        areas[is_checked],
    )


def protect_checked(path: Path) -> None:
    """Refuse to go on if `path` is a sample in which someone has already checked plots."""
    if (
        path.exists()
        and container.metadata(path).get("kind") == KIND
        and _flag(read_layer(path, "areas"), "checked", True, path).any()
    ):
        raise OutputError(
            f"{path} has checked plots, so even --overwrite does not replace it. Choose another name, "
            "or delete it yourself."
        )


def write_labels(path: Path, cars: gpd.GeoDataFrame, areas: gpd.GeoDataFrame, facts: dict[str, Any]) -> None:
    """Write a new labels file, styled for editing."""
    are_points = bool((cars.geom_type == "Point").all())
    layers = [
        Layer("cars", cars, "Point" if are_points else "Polygon", styles.labelled_cars(as_points=are_points)),
        Layer("areas", areas, "MultiPolygon", styles.plots()),
    ]
    write_geopackage(path, KIND, layers, facts)
