"""From the chunks' outcomes to the layers of the result."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core import boxes
from tilecar.core.polygons import dissolve, indexed_polygons, overlay, polygons_of, shared_pieces, squares
from tilecar.detector.nms import suppress
from tilecar.files.vectors.region import Region
from tilecar.imagery.catalog.catalog import Catalog
from tilecar.imagery.prepare import Imagery
from tilecar.pipeline.job import Outcome
from tilecar.pipeline.record import COLUMNS, RECORD

_CELL_BLOCKS = 8
"""With `--aoi` or `--exclude`, coverage is cut into squares of this many blocks, so that no polygon is huge."""
_BATCH = 200_000


def merge_cars(outcomes: Sequence[Outcome], imagery: Imagery, region: Region, max_overlap: float) -> gpd.GeoDataFrame:
    """Run the one global NMS and return the wanted survivors, best first."""
    found = np.concatenate([np.empty(0, RECORD), *(outcome.detections for outcome in outcomes)])
    found = found[suppress(found["box"], found["score"], max_overlap)]
    mosaic, catalog = imagery.mosaic, imagery.catalog
    source, wanted = np.zeros(len(found), int), np.ones(len(found), bool)
    for start in range(0, len(found), _BATCH):
        batch = found[start : start + _BATCH]
        source[start : start + _BATCH] = mosaic.sources(batch["box"][:, 0], batch["skipped_files"])
        if not region.is_everywhere:
            wanted[start : start + _BATCH] = region.holds(shapely.points(batch["box"][:, 0]))
    found, names = found[wanted], np.array([asset.name for asset in catalog.assets], object)
    columns = {column.name: column.written(found) for column in COLUMNS}
    columns["source"] = pd.array(names[source[wanted]], dtype="str")
    return gpd.GeoDataFrame(columns, geometry=boxes.polygons(found["box"]), crs=catalog.crs_wkt)


def _cut(parts: np.ndarray, owner: np.ndarray, polygons: np.ndarray, *, inside: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return what `parts` have inside, or outside, `polygons`, and the owner of each piece."""
    pieces, origin = indexed_polygons(overlay(parts, polygons, keep_inside=inside))
    return pieces, owner[origin]


def merge_coverage(
    outcomes: Sequence[Outcome], catalog: Catalog, region: Region, block_size: float
) -> gpd.GeoDataFrame:
    """Divide the files' ground among the four statuses. A file without a place gets a row without geometry."""
    rest = polygons_of(shapely.simplify(catalog.ground, block_size * 1e-9))
    if not region.is_everywhere:
        rest = polygons_of(shared_pieces(squares(rest, block_size * _CELL_BLOCKS), rest)[1])
    feature = np.arange(len(rest))  # what is cut from one of these is one feature for each status and reason
    rows: list[tuple[str, str, np.ndarray, np.ndarray]] = []

    def take(status: str, reason: str, polygons: np.ndarray, *, inside: bool = True) -> None:
        nonlocal rest, feature
        rows.append((status, reason, *_cut(rest, feature, polygons, inside=inside)))
        rest, feature = _cut(rest, feature, polygons, inside=not inside)

    if region.included is not None:
        take("excluded", "outside the area of interest", region.included, inside=False)
    # The other statuses lose the excluded ground only at the end, so that its many holes are cut once.
    rows.append(("excluded", "in an excluded area", *_cut(rest, feature, region.excluded, inside=True)))
    failed: dict[str, list[shapely.Geometry]] = {}
    for outcome in outcomes:
        for why, ground in outcome.failed:
            failed.setdefault(why, []).append(ground)
    for why in sorted(failed):
        take("failed", why, dissolve(polygons_of(np.array(failed[why]))))
    blank = np.array([polygon for outcome in outcomes for polygon in outcome.nodata], object)
    take("nodata", "masked, or blank", dissolve(blank))
    rows.append(("scanned", "", rest, feature))

    records = []
    for status, reason, parts, owner in reversed(rows):
        if status != "excluded":
            parts, owner = _cut(parts, owner, region.excluded, inside=False)
        if (keep := shapely.area(parts) > (block_size * 1e-4) ** 2).any():
            shapes = shapely.multipolygons(parts[keep], indices=np.unique(owner[keep], return_inverse=True)[1])
            records += [(status, reason, shape) for shape in shapely.normalize(shapes)]
    records += [("failed", why, None) for why in catalog.unreadable.values()]
    return gpd.GeoDataFrame(records, columns=["status", "reason", "geometry"], crs=catalog.crs_wkt)
