"""The one labels format: layers `cars` and `areas`."""

from dataclasses import dataclass
from pathlib import Path, PurePath

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import OutputError, VectorError
from tilecar.files import container, styles
from tilecar.files.geopackage import Layer, write_geopackage
from tilecar.files.metadata import LabelsMetadata
from tilecar.files.vectors.outlines import as_areas
from tilecar.files.vectors.read import (
    FilePath,
    geometries_in,
    is_drawn,
    read_layer,
    read_stored,
    warn_of_blanks,
    with_geometry,
)
from tilecar.files.vectors.source import ONE_LAYER, name_of, open_layers

_LAYERS = ("cars", "areas")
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


def _is_one_layer(file: PurePath) -> bool:
    """Tell whether a file is one half of labels that are kept as `cars.*` and `areas.*`."""
    return file.stem.lower() in _LAYERS and file.suffix.lower() in ONE_LAYER


def _read_layers(path: FilePath, name: str) -> list[gpd.GeoDataFrame]:
    """Return `cars` and `areas`: a file's layers, or the files of a folder or zip."""
    file = Path(path).expanduser()
    with open_layers(file.parent if _is_one_layer(file) and file.is_file() else path, _is_one_layer) as found:
        layers = {title.strip().lower(): layer for title, layer in found.items()}
        for layer in reversed(found.values()):  # a file's name counts, whatever its layer is called inside
            if _is_one_layer(member := PurePath(layer.file_name)):
                layers[member.stem.lower()] = layer
        if missing := [title for title in _LAYERS if title not in layers]:
            raise VectorError(
                f"{name} has no layer {missing[0]!r}. Labels need a layer 'cars', with a point or polygon for each "
                "car, and a layer 'areas', with the polygons inside which every car is labelled. In a format with "
                "one layer to a file, put cars.* and areas.* in one folder and name that."
            )
        frames = [read_stored(layers[title]) for title in _LAYERS]
    for title, frame in zip(_LAYERS, frames, strict=True):
        warn_of_blanks(frame.geometry.values, f"{name}, layer {title!r}")
    return [as_areas(with_geometry(frame), name) for frame in frames]


def read_labels(path: FilePath, crs_wkt: str) -> Labels:
    """Read a labels file into the given CRS."""
    name = name_of(path)
    cars, areas = _read_layers(path, name)
    ground = geometries_in(areas, crs_wkt, name)
    is_checked = _flag(areas, "checked", True, name) & (shapely.area(ground) > 0)
    if not is_checked.any():
        raise VectorError(f"{name}: 'areas' has no checked polygon. Draw or tick the ground that is fully labelled.")
    shapes, ignore = geometries_in(cars, crs_wkt, name), _flag(cars, "ignore", False, name)
    if (shapely.get_dimensions(shapes) == 1).any():
        raise VectorError(f"{name}: 'cars' holds open lines. Mark each car with a point or a polygon.")
    vehicles, ignored = shapely.get_parts(shapes[~ignore]), shapes[ignore]
    return Labels(vehicles[is_drawn(vehicles)], ignored[is_drawn(ignored)], ground[is_checked], areas[is_checked])


def protect_checked(path: Path) -> None:
    """Refuse to go on if `path` is a sample in which someone has already checked plots."""
    if (
        path.exists()
        and container.items(path).get("kind") == LabelsMetadata.kind
        and _flag(read_layer(path, "areas"), "checked", True, path).any()
    ):
        raise OutputError(
            f"{path} has checked plots, so even --overwrite does not replace it. Choose another name, "
            "or delete it yourself."
        )


def write_labels(path: Path, cars: gpd.GeoDataFrame, areas: gpd.GeoDataFrame, metadata: LabelsMetadata) -> None:
    """Write a new labels file, styled for editing."""
    are_points = bool((cars.geom_type == "Point").all())
    layers = [
        Layer("cars", cars, "Point" if are_points else "Polygon", styles.labelled_cars(as_points=are_points)),
        Layer("areas", areas, "MultiPolygon", styles.plots()),
    ]
    write_geopackage(path, layers, metadata)
