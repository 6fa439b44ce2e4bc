"""The one labels format: layers `cars` and `areas`."""

from dataclasses import dataclass
from pathlib import Path, PurePath

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.crs import nominal_unit_m
from tilecar.core.errors import OutputError, VectorError
from tilecar.core.polygons import polygons_of
from tilecar.files import container, styles
from tilecar.files.geopackage import Layer, write_geopackage
from tilecar.files.metadata import LabelsMetadata
from tilecar.files.qml import CLEAR, Rule, fill, style
from tilecar.files.tables import Table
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
SAMPLED = "sampled"
_SQL_TYPES = {"i": "INTEGER", "f": "REAL"}
_MARK_M = 0.9
"""Half the side of the square that marks a car among polygons."""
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


@dataclass(frozen=True)
class LabelsInProgress:
    """A labels file with its unchecked areas too."""

    cars: np.ndarray
    ignored: np.ndarray
    areas: np.ndarray
    table: pd.DataFrame
    is_checked: np.ndarray

    @property
    def checked(self) -> Labels:
        """What is finished."""
        return Labels(self.cars, self.ignored, self.areas[self.is_checked], self.table[self.is_checked])


def _flag(frame: gpd.GeoDataFrame, column: str, default: bool, path: FilePath) -> np.ndarray:
    """Read a yes-or-no column, whose empty cells mean no."""
    found = next((name for name in frame.columns if name.strip().lower() == column), None)
    if found is None:
        return np.full(len(frame), default)
    return np.array([is_yes(word, found, path) for word in frame[found].astype("string").fillna("")], bool)


def is_yes(cell: object, column: str, path: FilePath) -> bool:
    """Read one cell of a yes-or-no column."""
    word = "" if cell is None else str(cell).strip().lower()
    if word not in _FLAGS:
        raise VectorError(f"{path}: column {column!r} holds {word!r}. Use true or false.")
    return _FLAGS[word]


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
    return require_checked(read_in_progress(path, crs_wkt), path).checked


def require_checked(labels: LabelsInProgress, path: FilePath) -> LabelsInProgress:
    """Refuse labels of which nothing is finished."""
    if not labels.is_checked.any():
        raise VectorError(
            f"{name_of(path)}: 'areas' has no checked polygon. Draw or tick the ground that is fully labelled."
        )
    return labels


def read_in_progress(path: FilePath, crs_wkt: str) -> LabelsInProgress:
    """Read a labels file into the given CRS, however much of it is checked."""
    name = name_of(path)
    cars, areas = _read_layers(path, name)
    ground = geometries_in(areas, crs_wkt, name)
    is_checked = _flag(areas, "checked", True, name) & (shapely.area(ground) > 0)
    shapes, ignore = geometries_in(cars, crs_wkt, name), _flag(cars, "ignore", False, name)
    if (shapely.get_dimensions(shapes) == 1).any():
        raise VectorError(f"{name}: 'cars' holds open lines. Mark each car with a point or a polygon.")
    vehicles, ignored = shapely.get_parts(shapes[~ignore]), shapes[ignore]
    return LabelsInProgress(vehicles[is_drawn(vehicles)], ignored[is_drawn(ignored)], ground, areas, is_checked)


def metadata_of(path: FilePath) -> LabelsMetadata:
    """Return what a sample records of itself. Other labels, and layers that were exported, give the defaults."""
    return LabelsMetadata.parse(container.items(Path(path).expanduser()), name_of(path))


def read_sampled(path: FilePath, crs_wkt: str) -> np.ndarray | None:
    """Return the polygons that a sample was confined to by its zones, if it has that layer."""
    with open_layers(path, _is_one_layer) as found:
        if SAMPLED not in found:
            return None
        frame = read_stored(found[SAMPLED], with_columns=False)
    return polygons_of(geometries_in(frame, crs_wkt, name_of(path)))


def protect_checked(path: Path) -> None:
    """Refuse to go on if `path` is a sample in which someone has already checked plots."""
    if (
        path.exists()
        and container.items(path).get("kind") == LabelsMetadata.kind
        and _flag(read_layer(path, "areas"), "checked", True, path).any()
    ):
        raise OutputError(
            f"{path} has checked plots, so even --overwrite does not replace it. Add plots to it with "
            "--add N, choose another name, or delete it yourself."
        )


def write_labels(
    path: Path,
    cars: gpd.GeoDataFrame,
    areas: gpd.GeoDataFrame,
    metadata: LabelsMetadata,
    sampled: gpd.GeoDataFrame | None = None,
) -> None:
    """Write a new labels file, styled for editing. A sample of zones also keeps the ground that was `sampled`."""
    are_points = bool((cars.geom_type == "Point").all())
    layers = [
        Layer("cars", cars, "Point" if are_points else "Polygon", styles.labelled_cars(as_points=are_points)),
        Layer("areas", areas, "MultiPolygon", styles.plots()),
    ]
    if sampled is not None:
        outline = style([Rule("Sampled ground", fill(CLEAR, (255, 255, 255, 160), 0.2))])
        layers.append(Layer(SAMPLED, sampled, "Polygon", outline, "The ground that the plots were drawn from."))
    write_geopackage(path, layers, metadata)


def append(table: Table, rows: gpd.GeoDataFrame) -> None:
    """Add rows to a layer of a labels file, with any columns that it lacks, and leave its own as they are."""
    shapes = rows.geometry.to_crs(table.crs_wkt).to_numpy()
    if "POLYGON" in table.geometry_type:
        is_point = shapely.get_dimensions(shapes) == 0
        shapes[is_point] = shapely.buffer(shapes[is_point], _MARK_M / nominal_unit_m(table.crs_wkt), cap_style="square")
    for shape, row in zip(shapes, rows.drop(columns="geometry").to_dict("records"), strict=True):
        cells: dict[str, object] = {}
        for name, value in row.items():
            if isinstance(value, bool):
                table.ensure(name, "BOOLEAN")
                cells |= table.flag(name, value)
            else:
                cells[table.ensure(name, _SQL_TYPES.get(rows[name].dtype.kind, "TEXT"))] = value
        table.insert(shape, cells)
