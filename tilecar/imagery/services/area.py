"""The ground to fetch. A service, unlike a file, may cover a country."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from affine import Affine
from pyproj.exceptions import ProjError
from rasterio.features import rasterize
from rasterio.windows import Window

from tilecar.core import windows
from tilecar.core.crs import area_m2, jacobian, nominal_unit_m, reproject, same_crs, transformer
from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds, apply
from tilecar.core.polygons import polygons_of
from tilecar.imagery.footprints import MAX_AREA_KM2
from tilecar.imagery.services.tileset import LON_LAT, Tile, TileSet

SMALL_KM2 = 5
"""A service of up to this size is scanned whole if no area is given."""
CONTEXT_M = 6.0
"""What is fetched around the area, so that a car on its edge is seen as in a file."""
_SHEET_PX = 1 << 16
"""The side of the squares into which a large area is cut. Ground between far-apart ones costs nothing."""
_EDGE_PX = 0.01


@dataclass(frozen=True)
class Area:
    """What the user wants of a service. It is read only if there is one."""

    included: Callable[[], tuple[np.ndarray, str]] | None = None
    """Gives polygons and their CRS."""
    excluded: Callable[[str, Bounds], np.ndarray] | None = None
    """Gives the polygons around some bounds, in their CRS."""
    context_m: float = CONTEXT_M

    @cached_property
    def lon_lat(self) -> shapely.Geometry | None:
        """The included ground in degrees."""
        if self.included is None:
            return None
        polygons, crs_wkt = self.included()
        return _moved(polygons, crs_wkt, LON_LAT)

    def locate(self, name: str, extent: Bounds | None) -> tuple[float, float]:
        """Return the longitude and latitude of the middle of what is wanted of an extent in degrees."""
        box = None if extent is None else shapely.box(*extent)
        if self.lon_lat is None:
            if box is None or not area_m2(box, LON_LAT) <= SMALL_KM2 * 1e6:
                raise needs_area(name, None if box is None else area_m2(box, LON_LAT))
            wanted = box
        elif (wanted := self.lon_lat if box is None else self.lon_lat & box.buffer(1e-4)).is_empty:
            raise self.misses(name, extent)
        west, south, east, north = wanted.bounds
        return (west + east) / 2, (south + north) / 2

    def misses(self, name: str, extent: Bounds | None) -> SourceError:
        """Return the error for an area that has nothing of a service."""
        where = ", which spans longitudes {0:.4f} to {2:.4f} and latitudes {1:.4f} to {3:.4f}".format(
            *extent or [0] * 4
        )
        return SourceError(
            f"The area leaves none of {name}{where * bool(extent)}. "
            "Check that the polygons lie where they should, and that their CRS is right."
        )

    def ground(self, name: str, tileset: TileSet) -> shapely.Geometry:
        """Return the ground whose tiles are needed, in their CRS. It may be empty."""
        crs_wkt, extent = tileset.crs_wkt, tileset.extent and shapely.box(*tileset.extent)
        if (wanted := self.lon_lat) is None:
            if not extent:
                raise needs_area(name, None)
            ground = extent
        else:
            if near := tileset.extent and bounds_in(tileset.extent, crs_wkt, LON_LAT):
                wanted &= shapely.box(*near).buffer(0.01)  # the far end of a country may not exist in this CRS
            ground = _moved(polygons_of(wanted), LON_LAT, crs_wkt)
            ground = ground & extent if extent else ground
        if self.excluded and not ground.is_empty:
            ground -= shapely.union_all(self.excluded(crs_wkt, ground.bounds))
        if not ground.area:
            return shapely.Polygon()
        if area_m2(ground, crs_wkt) > MAX_AREA_KM2 * 1e6:
            raise SourceError(f"One scan of {name} takes at most {MAX_AREA_KM2:,} km². Give a smaller --aoi.")
        unit_m = np.hypot(*jacobian(crs_wkt, *ground.centroid.coords[0]))
        in_metres = shapely.transform(ground, lambda xy: xy * unit_m).buffer(self.context_m, quad_segs=4)
        ground = shapely.transform(in_metres, lambda xy: xy / unit_m)
        return ground & extent if extent else ground


def needs_area(name: str, size_m2: float | None) -> SourceError:
    """Return the error for a large service without an area."""
    is_known = size_m2 is not None and np.isfinite(size_m2)
    size = f"covers {(size_m2 or 0) / 1e6:,.0f} km²" if is_known else f"may cover far more than {SMALL_KM2} km²"
    return SourceError(f"{name} {size}. Say which ground to scan with --aoi, as in --aoi district.gpkg.")


def bounds_in(bounds: Bounds | None, own_wkt: str, crs_wkt: str) -> Bounds | None:
    """Return the bounds in another CRS, or None if they have no meaning there."""
    if bounds is None or not (bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        return None
    if same_crs(own_wkt, crs_wkt):
        return bounds
    with contextlib.suppress(ProjError):
        west, south, east, north = moved = transformer(own_wkt, crs_wkt).transform_bounds(*bounds)
        is_local = own_wkt != LON_LAT or bounds[2] - bounds[0] < 30  # a projection garbles a continent
        return moved if is_local and np.isfinite(moved).all() and west < east and south < north else None
    return None


def _moved(polygons: np.ndarray, own_wkt: str, crs_wkt: str) -> shapely.Geometry:
    polygons = reproject(shapely.segmentize(polygons, 1000 / nominal_unit_m(own_wkt)), own_wkt, crs_wkt)  # edges bend
    polygons = polygons[np.isfinite(shapely.area(polygons))]
    return shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))


def sheets(tileset: TileSet, ground: shapely.Geometry) -> Iterator[tuple[Window, Tile, np.ndarray]]:
    """Cut the ground into rectangles. Yield each one's pixels, its first tile, and which of its tiles are needed."""
    size_px = np.array(tileset.size_px)
    to_tiles = ~(tileset.transform @ Affine.scale(*size_px))
    parts = polygons_of(shapely.transform(ground, lambda xy: apply(to_tiles, xy)).buffer(-_EDGE_PX / size_px.max()))
    side, tree = max(1, _SHEET_PX // int(size_px.max())), shapely.STRtree(parts)
    start = np.floor(shapely.total_bounds(parts)[:2]) if len(parts) else np.zeros(2)
    cells: set[tuple[int, int]] = set()
    for left, top, right, bottom in ((shapely.bounds(parts) - np.tile(start, 2)) // side).astype(int).tolist():
        cells.update((row, col) for row in range(top, bottom + 1) for col in range(left, right + 1))
    for row, col in sorted(cells):
        corner = start + np.multiply((col, row), side)
        cell = shapely.box(*corner, *corner + side)
        if not len(pieces := polygons_of(shapely.intersection(parts[tree.query(cell)], cell))):
            continue
        ends = shapely.total_bounds(pieces)
        first, last = np.floor(ends[:2]).astype(int), np.ceil(ends[2:]).astype(int)
        wanted = rasterize(pieces, (last - first)[::-1], transform=Affine.translation(*first), all_touched=True)
        window = Window(*(first * size_px).tolist(), *((last - first) * size_px).tolist())
        if tileset.extent:
            corners = apply(~tileset.transform, np.reshape(tileset.extent, (2, 2)))
            low, high = np.floor(corners.min(0) + _EDGE_PX).astype(int), np.ceil(corners.max(0) - _EDGE_PX).astype(int)
            window = windows.shared(window, Window(*low.tolist(), *(high - low).tolist()))
        if window:
            yield window, Tile(*first[::-1].tolist()), wanted > 0
