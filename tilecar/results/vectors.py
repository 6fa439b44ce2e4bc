"""Reads users' vector files."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from tilecar.core.errors import VectorError
from tilecar.core.ground import crs_name, nominal_unit_m, reproject, same_crs
from tilecar.core.urls import is_foreign

FilePath = str | os.PathLike[str]
_LAYER = "|layername="  # as QGIS spells it


def _is_parquet(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith((".parquet", ".geoparquet"))  # which pyogrio's GDAL does not read


def spatial_layers(path: FilePath) -> list[str]:
    """Return the names of a file's layers that have geometry."""
    if not is_foreign(os.fspath(path)) and not Path(path).exists():
        raise VectorError(f"{path} does not exist. Check the spelling, or give the full path.")
    try:
        return [Path(path).stem] if _is_parquet(path) else [name for name, kind in pyogrio.list_layers(path) if kind]
    except DataSourceError as error:
        why = str(error).split(";")[0].rstrip(".")
        raise VectorError(f"{path} is not a vector file: {why}. Save it as a GeoPackage.") from None


@contextmanager
def _reading(path: FilePath, layer: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's remarks on what it has mended
            yield
    except UnicodeError:
        raise VectorError(
            f"{path} holds text that is not in the encoding that it declares. Save it as UTF-8."
        ) from None
    except (DataSourceError, DataLayerError, OSError, ValueError) as error:
        raise VectorError(f"{path}: layer {layer!r} could not be read: {error}. Save it again from QGIS.") from None


def read_layer(path: FilePath, layer: str, *, keep_empty: bool = False) -> gpd.GeoDataFrame:
    """Read one layer in two dimensions. Rows without geometry are dropped unless `keep_empty`."""
    with _reading(path, layer):
        if _is_parquet(path):
            frame = gpd.read_parquet(path)
            frame.attrs = {}
        else:
            frame = pyogrio.read_dataframe(path, layer=layer, force_2d=True, on_invalid="fix")
            info = pyogrio.read_info(path, layer=layer)
            for name, kind in zip(info["fields"], info["dtypes"], strict=True):
                if kind.startswith(("int", "bool")) and frame[name].dtype.kind == "f":  # for the sake of a null
                    frame[name] = frame[name].astype("boolean" if kind == "bool" else "Int64")
    return frame if keep_empty else _with_geometry(frame)


def read_middles(path: FilePath, layer: str, column: str | None) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Return the middle of each shape's bounds, its number in `column` or NaN, and the layer's CRS.

    This builds no geometry, which would take most of the time for a million cars.
    """
    with _reading(path, layer):
        if _is_parquet(path):
            table = gpd.read_parquet(path)
            bounds, crs = table.bounds.to_numpy().T, table.crs
        else:
            bounds, crs = pyogrio.read_bounds(path, layer)[1], pyogrio.read_info(path, layer=layer)["crs"]
            table = pyogrio.read_dataframe(path, layer, columns=[column], read_geometry=False) if column else {}
        values = table[column].to_numpy(float, na_value=np.nan) if column in table else np.full(bounds.shape[1], np.nan)
    is_there = np.nan_to_num(bounds).any(0)  # GDAL gives NaN for no geometry, and zeros for an empty one
    return (bounds[:2] + bounds[2:]).T[is_there] / 2, values[is_there], crs and CRS(crs).to_wkt()


def geometries_in(frame: gpd.GeoDataFrame | gpd.GeoSeries, crs_wkt: str, name: object) -> np.ndarray:
    """Return a layer's geometries, made valid, in another CRS. `name` is for messages."""
    if frame.crs is None or frame.crs.name.lower().startswith("undefined"):
        raise VectorError(f"{name} has no CRS. Assign its CRS in QGIS and save it again; a shapefile needs its .prj.")
    shapes = np.array(frame.geometry.values)
    is_there = shapely.get_num_coordinates(shapes) > 0
    try:
        if not same_crs(frame.crs.to_wkt(), crs_wkt):  # a long straight edge bends
            step = 200 / nominal_unit_m(frame.crs.to_wkt())
            long = (step < (length := shapely.length(shapes))) & (length < 1e5 * step)
            shapes[long] = shapely.segmentize(shapes[long], step)
        moved = reproject(shapes, frame.crs.to_wkt(), crs_wkt)
    except (RuntimeError, shapely.errors.GEOSException):
        moved = None
    past_poles = frame.crs.is_geographic and (np.abs(shapely.bounds(shapes[is_there])[:, 1::2]) > 100).any()
    if moved is None or past_poles or not np.isfinite(shapely.bounds(moved[is_there])).all():
        raise VectorError(
            f"{name} cannot be placed in {crs_name(crs_wkt)}: its coordinates do not fit its CRS, "
            f"{frame.crs.name}. Assign the right CRS in QGIS and save it again."
        )
    broken = is_there & ~shapely.is_valid(moved)
    moved[broken] = shapely.make_valid(moved[broken], method="structure", keep_collapsed=False)
    return moved


def file_of(source: object) -> object:
    """Return the file that a `FILE|layername=NAME` argument names."""
    return source.partition(_LAYER)[0] if isinstance(source, str) else source


def read_vector(
    source: FilePath | gpd.GeoDataFrame | gpd.GeoSeries, *, keep_empty: bool = False
) -> tuple[gpd.GeoDataFrame, str]:
    """Return the one layer that `source` stands for, and a name for it in messages."""
    if isinstance(source, gpd.GeoDataFrame | gpd.GeoSeries):
        frame = source.to_frame("geometry") if isinstance(source, gpd.GeoSeries) else source
        return frame if keep_empty else _with_geometry(frame), "The GeoDataFrame"
    path, _, layer = os.fspath(source).partition(_LAYER)
    layers = spatial_layers(path)
    if not layers:
        raise VectorError(f"{path} has no layer with geometry. Save the shapes as a GeoPackage.")
    if layer not in layers and (layer or len(layers) > 1):
        raise VectorError(f'{path} has the layers {", ".join(layers)}. Name one, as in "{path}{_LAYER}{layers[0]}".')
    return read_layer(path, layer or layers[0], keep_empty=keep_empty), path


def _with_geometry(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    is_there = shapely.get_num_coordinates(frame.geometry.values) > 0
    return frame if is_there.all() else frame[is_there]
