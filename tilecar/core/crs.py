"""How map coordinates relate to metres on the ground, and to each other."""

from functools import lru_cache

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS, Transformer

_EQUATOR_RADIUS_M = 6_378_137.0


@lru_cache(maxsize=256)
def crs_of(wkt: str) -> CRS:
    """Parse a CRS once, leaving out any vertical part."""
    return CRS.from_user_input(wkt).to_2d()


def crs_text(wkt: str) -> str:
    """Return the shortest text that means exactly this CRS."""
    return ":".join(code) if (code := crs_of(wkt).to_authority(min_confidence=100)) else wkt


def crs_name(wkt: str) -> str:
    """Return a short name for messages."""
    crs = crs_of(wkt)
    return ":".join(code) if (code := crs.to_authority()) else crs.name


@lru_cache(maxsize=256)
def transformer(source_wkt: str, target_wkt: str) -> Transformer:
    """Return a transformer that takes and gives x before y."""
    return Transformer.from_crs(crs_of(source_wkt), crs_of(target_wkt), always_xy=True)


@lru_cache(maxsize=256)
def same_crs(first_wkt: str, second_wkt: str) -> bool:
    """Tell whether two definitions mean the same coordinates."""
    return first_wkt == second_wkt or crs_of(first_wkt).equals(crs_of(second_wkt), ignore_axis_order=True)


def reproject(geometry: np.ndarray, source_wkt: str, target_wkt: str) -> np.ndarray:
    """Move shapely geometries into another CRS, vertex by vertex."""
    if same_crs(source_wkt, target_wkt):
        return geometry
    return shapely.transform(geometry, transformer(source_wkt, target_wkt).transform, interleaved=False)


@lru_cache(maxsize=256)
def nominal_unit_m(wkt: str) -> float:
    """Return the metres in one map unit where the CRS has no distortion (for degrees, on the equator)."""
    crs = crs_of(wkt)
    factor = crs.axis_info[0].unit_conversion_factor
    return factor * _EQUATOR_RADIUS_M if crs.is_geographic else factor


@lru_cache(maxsize=256)
def _ellipsoid(wkt: str) -> tuple[Transformer, float, float, float] | None:
    """Return the way to longitude and latitude, radians per their unit, the radius and eccentricity²."""
    geodetic = crs_of(wkt).geodetic_crs
    if geodetic is None or (geod := geodetic.get_geod()) is None:
        return None
    return transformer(wkt, geodetic.to_wkt()), geodetic.axis_info[0].unit_conversion_factor, geod.a, geod.es


@lru_cache(maxsize=256)
def is_on_earth(wkt: str) -> bool:
    """Tell a true CRS from a local one, and from a GeoPackage's "undefined" ones."""
    return crs_of(wkt).geodetic_crs is not None and not crs_of(wkt).name.lower().startswith("undefined")


def jacobian(wkt: str, x: ArrayLike, y: ArrayLike) -> np.ndarray:
    """Return matrices (..., 2, 2) that turn a step (dx, dy) at each point into metres (east, north).

    They are not finite where the point is off the globe. A local CRS is taken at its word.
    """
    x, y = np.asarray(x, float), np.asarray(y, float)
    unit_m = nominal_unit_m(wkt)
    if (ellipsoid := _ellipsoid(wkt)) is None:
        return np.broadcast_to(np.eye(2) * unit_m, (*x.shape, 2, 2))
    to_geodetic, radians, radius_m, e2 = ellipsoid
    step = 10 / unit_m
    lon, lat = to_geodetic.transform(np.stack([x + step, x, x - step, x], -1), np.stack([y, y + step, y, y - step], -1))
    with np.errstate(invalid="ignore"):
        lon, lat = lon * radians, np.where(np.abs(lat * radians) <= np.pi / 2, lat * radians, np.nan)
        mid = lat.mean(-1, keepdims=True)
        w = 1 - e2 * np.sin(mid) ** 2
        d_lon = (lon[..., :2] - lon[..., 2:] + np.pi) % (2 * np.pi) - np.pi
        east = d_lon * radius_m / np.sqrt(w) * np.cos(mid)
        north = (lat[..., :2] - lat[..., 2:]) * radius_m * (1 - e2) / w**1.5
    return np.stack([east, north], -2) / (2 * step)


def area_m2(geometry: ArrayLike, wkt: str) -> float:
    """Return the true area of polygons, each part measured with the scale at its centre."""
    parts = shapely.get_parts(geometry)
    parts = parts[shapely.area(parts) > 0]
    if not len(parts):
        return 0.0
    x, y = shapely.get_coordinates(shapely.centroid(parts)).T
    return float(np.sum(shapely.area(parts) * np.abs(np.linalg.det(jacobian(wkt, x, y)))))


def metric_crs(wkt: str, x: float, y: float) -> str:
    """Return a CRS whose units are true metres around a point: the given one if they are to 0.2%, else UTM or UPS."""
    if _ellipsoid(wkt) is None or np.allclose(np.linalg.svd(jacobian(wkt, x, y))[1], 1, rtol=0.002):
        return wkt
    lon, lat = transformer(wkt, "EPSG:4326").transform(x, y)
    zone = 61 if abs(lat) > 84 else int((lon + 180) // 6) % 60 + 1
    return CRS.from_epsg((32600 if lat >= 0 else 32700) + zone).to_wkt()
