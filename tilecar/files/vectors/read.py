"""Reads users' vector files."""

import logging
import os
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from tilecar.core.crs import crs_name, nominal_unit_m, reproject, same_crs
from tilecar.core.errors import VectorError
from tilecar.core.urls import is_foreign
from tilecar.files.vectors import geojson
from tilecar.files.vectors.source import (
    LAYER,
    PARQUET,
    TABLES,
    FilePath,
    StoredLayer,
    name_of,
    open_layers,
    split_layer,
)

log = logging.getLogger(__name__)

_ROW_NUMBERS = ("fid", "ogc_fid")
"""What GDAL calls the key that it makes up for a table without one."""
_EXACT_IN_FLOAT = 2**53
_EDGE_STEP_M = 200
"""A straight edge bends in another CRS, but by about a millimetre at most over this length."""
_MAX_EDGE_STEPS = 100_000
_PAST_POLES = 100
"""As a latitude, in degrees or grads."""


def spatial_layers(path: FilePath) -> list[str]:
    """Return the names of a file's layers that have geometry."""
    with open_layers(path) as layers:
        return list(layers)


def read_layer(path: FilePath, layer: str, *, keep_empty: bool = False) -> gpd.GeoDataFrame:
    """Read one layer in two dimensions. Rows without geometry are dropped unless `keep_empty`."""
    with open_layers(path) as layers:
        frame = read_stored(chosen_layer(layers, layer, name_of(path)))
    return frame if keep_empty else with_geometry(frame)


def read_vector(
    source: FilePath | gpd.GeoDataFrame | gpd.GeoSeries, *, with_columns: bool = True
) -> tuple[gpd.GeoDataFrame, str]:
    """Return every row of the one layer that `source` stands for, and a name for it in messages."""
    if isinstance(source, gpd.GeoSeries):
        source = source.to_frame("geometry")
    if isinstance(source, gpd.GeoDataFrame):
        return _index_as_columns(source), "The GeoDataFrame"
    path, layer = split_layer(source)
    with open_layers(path) as layers:
        stored = chosen_layer(layers, layer, name_of(path))
        return read_stored(stored, with_columns=with_columns), stored.file_name


def file_of(source: object) -> object:
    """Return the file that a `FILE|layername=NAME` argument names."""
    return split_layer(source)[0] if isinstance(source, str | os.PathLike) else source


def chosen_layer(layers: dict[str, StoredLayer], layer: str, name: str) -> StoredLayer:
    """Return the layer of that name, or without a name the only one."""
    if not layers and name.lower().endswith(TABLES):
        raise VectorError(
            f"{name} has no column of shapes. A CSV needs its header on the first line, a column named WKT or "
            "geometry that holds each shape as WKT, and a .prj file beside it unless the shapes are in longitude "
            "and latitude."
        )
    if not layers:
        raise VectorError(f"{name} has no layer with geometry. Save the shapes as a GeoPackage.")
    first = next(iter(layers))
    if layer not in layers and (layer or len(layers) > 1):
        raise VectorError(f'{name} has the layers {", ".join(layers)}. Name one, as in "{name}{LAYER}{first}".')
    return layers[layer or first]


def read_stored(stored: StoredLayer, *, with_columns: bool = True) -> gpd.GeoDataFrame:
    """Read every row of a layer that is open. Without its columns, their text need not be legible."""
    if stored.suffix in PARQUET:
        frame = stored.ask(lambda: _index_as_columns(gpd.read_parquet(stored.path)))
        frame.attrs = {}
    else:
        frame = stored.ask(lambda: _read_with_gdal(stored, with_columns))
    if not has_crs(frame) and (crs := _crs_from_outside(stored, frame)):
        frame = frame.set_crs(crs, allow_override=True)
    return frame


def _read_with_gdal(stored: StoredLayer, with_columns: bool) -> gpd.GeoDataFrame:
    # Left to itself pyogrio takes undeclared text for Latin-1 in a shapefile, and for the locale's encoding elsewhere.
    # Told an encoding, it overrides what a shapefile declares, which it reports as UTF-8.
    source: str | bytes = stored.path
    how = {"layer": stored.layer, "encoding": None if stored.suffix == ".shp" else "UTF-8", **stored.options}
    info = pyogrio.read_info(source, **how)
    if info["driver"] == "ESRI Shapefile":
        is_declared = pyogrio.read_info(source, stored.layer)["encoding"] == "UTF-8"
        how["encoding"] = "UTF-8" if with_columns and not is_declared else None
    elif info["driver"] == "GeoJSON" and not is_foreign(stored.path):
        source, how = geojson.mended(Path(stored.path).read_bytes()), {}
        info = pyogrio.read_info(source)
    is_padded = info["driver"] in ("DXF", "CSV")
    columns: list[str] | None = None if with_columns or is_padded else []
    frame = pyogrio.read_dataframe(source, columns=columns, force_2d=True, on_invalid="fix", fid_as_index=True, **how)
    if is_padded:
        frame = frame[~_is_padding(frame, info["driver"])].copy()
    if with_columns:
        _restore_types(frame, info, source, how)
        _restore_key(frame, info["fid_column"])
    return frame.reset_index(drop=True)


def _is_padding(frame: gpd.GeoDataFrame, driver: str) -> pd.Series:
    """Tell which rows are no features: a drawing's lettering, which comes as points, or a spreadsheet's empty rows."""
    if driver == "DXF":
        return frame["Text"].notna() & (frame.geom_type == "Point")
    cells = frame.drop(columns=frame.geometry.name).fillna("").astype(str)
    return frame.geometry.isna() & cells.map(str.strip).eq("").all(axis=1)


def _restore_types(frame: gpd.GeoDataFrame, info: dict[str, Any], source: str | bytes, how: dict[str, Any]) -> None:
    """Undo what NumPy's types did: a null makes floats of whole numbers and booleans, and dates gain a time."""
    for name, dtype in zip(info["fields"], info["dtypes"], strict=True):
        if name not in frame or name == frame.geometry.name:
            continue
        if dtype == "datetime64[D]" and frame[name].dtype.kind == "M":
            frame[name] = frame[name].dt.date.where(frame[name].notna(), None)
        elif dtype.startswith(("int", "bool")) and frame[name].dtype.kind == "f":
            if frame[name].abs().max() >= _EXACT_IN_FLOAT:  # Arrow has nulls, and so keeps the last digits
                table = pyogrio.read_arrow(source, columns=[name], read_geometry=False, **how)[1]
                frame[name] = pd.array(table[name].to_pylist(), "Int64")
            else:
                frame[name] = frame[name].astype("boolean" if dtype == "bool" else "Int64")


def _restore_key(frame: gpd.GeoDataFrame, key: str) -> None:
    """Make a column of the table's key, which GDAL keeps apart, unless it merely numbers the rows."""
    is_made_up = key.lower() in _ROW_NUMBERS and np.array_equal(frame.index, np.arange(len(frame)) + 1)
    if key and key not in frame and not is_made_up:
        frame.insert(0, key, frame.index)


def _index_as_columns(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Number the rows from 0. A named index, such as `dissolve` leaves, is a key, and is kept."""
    keys = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(keys) if keys else frame).reset_index(drop=True)


def has_crs(frame: gpd.GeoDataFrame | gpd.GeoSeries) -> bool:
    """Tell whether a layer has a CRS, and not GeoPackage's placeholder for none."""
    return frame.crs is not None and not frame.crs.name.lower().startswith("undefined")


def _crs_from_outside(stored: StoredLayer, frame: gpd.GeoDataFrame) -> CRS | None:
    """Return the CRS of a file that holds none: that of its .prj, or WGS 84 for a CSV in degrees."""
    if prj := stored.beside(".prj"):
        try:
            return CRS.from_user_input(stored.ask(lambda: prj.read_text("utf-8-sig")))
        except CRSError:
            raise VectorError(f"{stored.file_name}: its .prj file holds no CRS. Put the CRS's WKT in it.") from None
    if stored.suffix in TABLES and (np.abs(shapely.get_coordinates(frame.geometry.values)) <= 180).all():
        return CRS.from_epsg(4326)
    return None


def is_drawn(shapes: np.ndarray) -> np.ndarray:
    """Tell which shapes are neither missing nor empty."""
    return shapely.get_num_coordinates(shapes) > 0


def warn_of_blanks(shapes: np.ndarray, name: str) -> None:
    """Name the features that have no shape, or one that could not be read."""
    if len(blank := np.flatnonzero(~is_drawn(shapes))):
        log.warning(
            "%s: %d feature(s), first number %d, have no usable shape, so they mark nothing. Draw them again.",
            name,
            len(blank),
            blank[0] + 1,
        )


def with_geometry(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the rows that have a shape."""
    is_there = is_drawn(frame.geometry.values)
    return frame if is_there.all() else frame[is_there]


def with_shapes(frame: gpd.GeoDataFrame, shapes: np.ndarray) -> gpd.GeoDataFrame:
    """Return a copy of a layer with other shapes in the same CRS."""
    return frame.set_geometry(gpd.GeoSeries(shapes, frame.index, frame.crs, name=frame.geometry.name))


def own_crs(frame: gpd.GeoDataFrame | gpd.GeoSeries, name: object) -> str:
    """Return a layer's CRS, and refuse one that has none or whose coordinates cannot be in it."""
    if not has_crs(frame):
        raise VectorError(
            f"{name} has no CRS. Assign its CRS in QGIS and save it again. A shapefile, CSV or DXF file takes its "
            "CRS from a .prj file of the same name."
        )
    if frame.crs.is_geographic and (np.abs(shapely.bounds(frame.geometry.values)[:, 1::2]) > _PAST_POLES).any():
        raise VectorError(
            f"{name} cannot be placed: its coordinates do not fit its CRS, {frame.crs.name}, for they lie past the "
            "poles. Either they are not degrees, or x and y are swapped. Put that right in QGIS and save it again."
        )
    return frame.crs.to_wkt()


def moved(shapes: np.ndarray, own_wkt: str, crs_wkt: str, name: object) -> np.ndarray:
    """Return shapes, made valid, in another CRS. One that lies too far off to exist there becomes None."""
    shapes = np.array(shapes, object)
    try:
        if not same_crs(own_wkt, crs_wkt):
            step, length = _EDGE_STEP_M / nominal_unit_m(own_wkt), shapely.length(shapes)
            is_long = (step < length) & (length < _MAX_EDGE_STEPS * step)
            shapes[is_long] = shapely.segmentize(shapes[is_long], step)
        shapes = reproject(shapes, own_wkt, crs_wkt)
    except (RuntimeError, shapely.errors.GEOSException):
        raise _unplaceable(name, own_wkt, crs_wkt) from None
    shapes[is_drawn(shapes) & ~np.isfinite(shapely.bounds(shapes)).all(1)] = None
    is_broken = is_drawn(shapes) & ~shapely.is_valid(shapes)
    shapes[is_broken] = shapely.make_valid(shapes[is_broken], method="structure", keep_collapsed=False)
    return shapes


def geometries_in(frame: gpd.GeoDataFrame | gpd.GeoSeries, crs_wkt: str, name: object) -> np.ndarray:
    """Return a layer's geometries as `moved` does, and refuse it if none can be placed. `name` is for messages."""
    own_wkt = own_crs(frame, name)
    shapes = moved(frame.geometry.values, own_wkt, crs_wkt, name)
    if is_drawn(frame.geometry.values).any() and shapely.is_missing(shapes[is_drawn(frame.geometry.values)]).all():
        raise _unplaceable(name, own_wkt, crs_wkt)
    return shapes


def _unplaceable(name: object, own_wkt: str, crs_wkt: str) -> VectorError:
    return VectorError(
        f"{name} cannot be placed in {crs_name(crs_wkt)}: its coordinates do not fit its CRS, "
        f"{CRS(own_wkt).name}. Assign the right CRS in QGIS and save it again."
    )
