"""The ground that the user asks about: `--aoi`, less `--exclude`."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import shapely
from pyproj.exceptions import ProjError

from tilecar.core.errors import VectorError
from tilecar.core.grid import Bounds
from tilecar.core.ground import nominal_unit_m, same_crs, transformer
from tilecar.results.polygons import dissolve, polygons_of, touched
from tilecar.results.vectors import FilePath, geometries_in, read_vector

Areas: TypeAlias = FilePath | gpd.GeoDataFrame | gpd.GeoSeries
"""A vector file, as `FILE` or `FILE|layername=NAME`, or polygons with a CRS."""


def read_polygons(areas: Areas, crs_wkt: str, bounds: Bounds) -> np.ndarray:
    """Return what a layer has of polygons in and around `bounds`, in the given CRS."""
    frame, name = read_vector(areas)
    frame = frame[shapely.get_dimensions(frame.geometry.values) == 2]
    if not len(frame):
        raise VectorError(f"{name} holds no polygons. Give areas; QGIS's Buffer tool makes them from lines and points.")
    own_wkt = frame.crs.to_wkt() if frame.crs else crs_wkt
    shapes = polygons_of(geometries_in(frame, own_wkt, name))
    # Cut in the layer's own CRS first: the far end of a country may not exist in the imagery's.
    grown = shapely.box(*bounds).buffer(500 / nominal_unit_m(crs_wkt)).bounds
    try:
        window = grown if same_crs(own_wkt, crs_wkt) else transformer(crs_wkt, own_wkt).transform_bounds(*grown)
    except ProjError:
        window = (np.nan,) * 4
    if np.isfinite(window).all() and window[0] < window[2]:
        extent = shapely.bounds(shapes)
        crosses = ((extent[:, :2] < window[:2]) | (extent[:, 2:] > window[2:])).any(1)
        shapes[crosses] = shapely.intersection(shapes[crosses], shapely.box(*window))
    return polygons_of(geometries_in(gpd.GeoSeries(polygons_of(shapes), crs=own_wkt), crs_wkt, name))


@dataclass(frozen=True)
class Region:
    """Polygons in the map's CRS."""

    aoi: np.ndarray | None
    """None stands for everywhere."""
    exclude: np.ndarray

    @classmethod
    def read(cls, aoi: Areas | None, exclude: Areas | None, crs_wkt: str, bounds: Bounds) -> "Region":
        """Read both, as far as they concern `bounds`."""
        return cls(
            None if aoi is None else read_polygons(aoi, crs_wkt, bounds),
            np.empty(0, object) if exclude is None else read_polygons(exclude, crs_wkt, bounds),
        )

    @property
    def is_everywhere(self) -> bool:
        """Whether nothing is left out."""
        return self.aoi is None and not len(self.exclude)

    @cached_property
    def included(self) -> np.ndarray | None:
        """`aoi` as separate polygons."""
        return None if self.aoi is None else dissolve(self.aoi)

    @cached_property
    def excluded(self) -> np.ndarray:
        """`exclude` as separate polygons."""
        return dissolve(self.exclude)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Tell which shapely points are wanted."""
        wanted = ~touched(points, self.exclude)
        return wanted if self.aoi is None else wanted & touched(points, self.aoi)

    def reaches(self, polygons: np.ndarray) -> np.ndarray:
        """Tell which polygons may hold wanted ground."""
        wanted = ~touched(polygons, self.excluded, "covers")
        return wanted if self.aoi is None else wanted & touched(polygons, self.aoi)
