"""The ground that the user asks about: `--aoi`, less `--exclude`."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.grid import Bounds
from tilecar.core.polygons import dissolve, polygons_of, touched
from tilecar.files.vectors.outlines import as_areas
from tilecar.files.vectors.placement import place
from tilecar.files.vectors.read import FilePath, is_drawn, read_vector

log = logging.getLogger(__name__)

Areas: TypeAlias = FilePath | gpd.GeoDataFrame | gpd.GeoSeries
"""A vector file, as `FILE` or `FILE|layername=NAME`, or polygons with a CRS."""

_MARGIN_M = 500
"""What lies further than this from the survey is cut off."""


def read_polygons(areas: Areas, crs_wkt: str, bounds: Bounds) -> np.ndarray:
    """Return what a layer has of polygons in and around `bounds`, in the given CRS."""
    frame, name = read_vector(areas, with_columns=False)
    frame = as_areas(frame, name)
    shapes = frame.geometry.values
    is_area = (shapely.get_dimensions(shapes) == 2) & is_drawn(shapes)
    if not is_area.any():
        raise VectorError(f"{name} holds no polygons. Give areas; QGIS's Buffer tool makes them from lines and points.")
    if len(others := np.flatnonzero(is_drawn(shapes) & ~is_area)):
        log.warning(
            "%s: %d feature(s), first number %d, are points or open lines, so they cover no ground. Make them areas.",
            name,
            len(others),
            others[0] + 1,
        )
    polygons = polygons_of(place(frame, name, crs_wkt, bounds, _MARGIN_M).near)
    if not shapely.intersects(shapely.box(*bounds), polygons).any():
        log.warning("None of the polygons of %s lies on the surveyed ground. Check that its CRS is right.", name)
    return polygons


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

    @cached_property
    def _indexes(self) -> list[shapely.STRtree]:
        return [shapely.STRtree(each) for each in (self.exclude, self.aoi) if each is not None]

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Tell which shapely points are wanted. Polygons far from them all cost nothing."""
        extent = shapely.box(*shapely.total_bounds(points)) if len(points) else None
        is_excluded, *in_aoi = (touched(points, each.geometries[each.query(extent)]) for each in self._indexes)
        return ~is_excluded & in_aoi[0] if in_aoi else ~is_excluded

    def reaches(self, polygons: np.ndarray) -> np.ndarray:
        """Tell which polygons may hold wanted ground."""
        wanted = ~touched(polygons, self.excluded, "covers")
        return wanted if self.aoi is None else wanted & touched(polygons, self.aoi)
