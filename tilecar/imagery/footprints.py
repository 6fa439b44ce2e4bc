"""Where the assets lie, in one CRS."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import shapely
from pyproj.exceptions import ProjError
from rasterio.windows import Window

from tilecar.core.crs import area_m2, crs_name, crs_of, nominal_unit_m, reproject, same_crs
from tilecar.core.errors import SourceError
from tilecar.core.grid import apply, corners, rounded
from tilecar.imagery.asset import Asset

MAX_AREA_KM2 = 100_000


def place_assets(assets: Sequence[Asset]) -> tuple[str, np.ndarray]:
    """Return the CRS that holds the most ground, and every asset's footprint in it."""
    outlines = shapely.polygons([corners(asset.transform, asset.height, asset.width) for asset in assets])
    wkts = np.array([asset.crs_wkt for asset in assets], object)
    areas = Counter({wkt: round(area_m2(outlines[wkts == wkt], wkt)) for wkt in sorted(set(wkts))})
    if areas.total() > MAX_AREA_KM2 * 1e6:
        largest = max(assets, key=lambda asset: asset.height * asset.width)
        raise SourceError(
            f"The imagery claims {areas.total() / 1e6:,.0f} km², and one scan takes at most {MAX_AREA_KM2:,}. "
            f"Check the header of {largest.name}, or scan the region in parts."
        )
    crs_wkt = max(areas, key=lambda wkt: sum(areas[other] for other in areas if same_crs(wkt, other)))
    for wkt in areas:
        try:
            moved = _moved(outlines[wkts == wkt], wkt, crs_wkt)
        except (ProjError, shapely.errors.GEOSException):
            moved = None
        if moved is None or not np.isfinite(shapely.area(moved)).all():
            name = next(asset.name for asset in assets if asset.crs_wkt == wkt)
            raise SourceError(
                f"{name} is in {crs_name(wkt)} and cannot be placed in {crs_name(crs_wkt)}, "
                "the CRS of most of the imagery. Scan it on its own."
            )
        outlines[wkts == wkt] = moved
    crs_wkt = crs_of(crs_wkt).to_wkt()
    # Rounded to about a millimetre, so that neighbours' edges meet exactly.
    step = 10.0 ** round(np.log10(1e-3 / nominal_unit_m(crs_wkt)))
    return crs_wkt, shapely.transform(outlines, lambda points: rounded(points, step))


def ground_under(asset: Asset, windows: Sequence[Window], crs_wkt: str) -> np.ndarray:
    """Return the ground under windows of an asset. One at the asset's edge reaches past it, and so leaves no sliver."""
    ends = np.reshape([each.toranges() for each in windows], (-1, 2, 2)).astype(float)
    ends += 4 * ((ends >= [[asset.height], [asset.width]]).astype(float) - (ends <= 0))
    boxes = shapely.box(ends[:, 1, 0], ends[:, 0, 0], ends[:, 1, 1], ends[:, 0, 1])
    return _moved(shapely.transform(boxes, lambda xy: apply(asset.transform, xy)), asset.crs_wkt, crs_wkt)


def _moved(polygons: np.ndarray, own_wkt: str, crs_wkt: str) -> np.ndarray:
    if same_crs(own_wkt, crs_wkt):
        return polygons
    return reproject(shapely.segmentize(polygons, 100 / nominal_unit_m(own_wkt)), own_wkt, crs_wkt)  # edges bend
