"""Reads users' vector files."""

import os
import warnings

import geopandas as gpd
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from tilecar.core.errors import VectorError
from tilecar.core.ground import crs_name, reproject

FilePath = str | os.PathLike[str]
_LAYER = "|layername="  # as QGIS spells it


def spatial_layers(path: FilePath) -> list[str]:
    """Return the names of a file's layers that have geometry."""
    try:
        return [name for name, kind in pyogrio.list_layers(path) if kind]
    except DataSourceError as error:
        if not os.path.exists(path):  # noqa: PTH110 (it may be a URL)
            raise VectorError(f"{path} does not exist. Check the spelling, or give the full path.") from None
        why = str(error).split(";")[0].rstrip(".")
        raise VectorError(f"{path} is not a vector file: {why}. Save it as a GeoPackage.") from None


def read_layer(path: FilePath, layer: str, columns: list[str] | None = None) -> gpd.GeoDataFrame:
    """Read one layer, in two dimensions and without the rows that have no geometry."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's remarks on what it has mended
            frame = pyogrio.read_dataframe(
                path, layer=layer, columns=columns, force_2d=True, on_invalid="fix"
            )
    except (DataSourceError, DataLayerError, UnicodeError) as error:
        raise VectorError(
            f"{path}: layer {layer!r} could not be read: {error}. Save it again from QGIS."
        ) from None
    return _with_geometry(frame)


def geometries_in(frame: gpd.GeoDataFrame | gpd.GeoSeries, crs_wkt: str, name: object) -> np.ndarray:
    """Return a layer's geometries, made valid, in another CRS. `name` is for messages."""
    if frame.crs is None or frame.crs.name.lower().startswith("undefined"):
        raise VectorError(
            f"{name} has no CRS. Assign its CRS in QGIS and save it again; a shapefile needs its .prj."
        )
    try:
        moved = reproject(np.array(frame.geometry.values), frame.crs.to_wkt(), crs_wkt)
    except (RuntimeError, shapely.errors.GEOSException):
        moved = None
    if moved is None or not np.isfinite(shapely.bounds(moved)).all():
        raise VectorError(
            f"{name} cannot be placed in {crs_name(crs_wkt)}: its coordinates do not fit its CRS, "
            f"{frame.crs.name}. Assign the right CRS in QGIS and save it again."
        )
    broken = ~shapely.is_valid(moved)
    moved[broken] = shapely.make_valid(moved[broken], method="structure")
    return moved


def file_of(source: object) -> object:
    """Return the file that a `FILE|layername=NAME` argument names."""
    return source.partition(_LAYER)[0] if isinstance(source, str) else source


def read_vector(source: FilePath | gpd.GeoDataFrame | gpd.GeoSeries) -> tuple[gpd.GeoDataFrame, str]:
    """Return the one layer that `source` stands for, and a name for it in messages."""
    if isinstance(source, gpd.GeoDataFrame | gpd.GeoSeries):
        frame = source.to_frame("geometry") if isinstance(source, gpd.GeoSeries) else source
        return _with_geometry(frame), "The GeoDataFrame"
    path, _, layer = os.fspath(source).partition(_LAYER)
    layers = spatial_layers(path)
    if not layers:
        raise VectorError(f"{path} has no layer with geometry. Save the shapes as a GeoPackage.")
    if layer not in layers and (layer or len(layers) > 1):
        raise VectorError(
            f'{path} has the layers {", ".join(layers)}. Name one, as in "{path}{_LAYER}{layers[0]}".'
        )
    return read_layer(path, layer or layers[0]), path


def _with_geometry(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    return frame[~(shapely.is_missing(frame.geometry.values) | frame.geometry.is_empty)]
