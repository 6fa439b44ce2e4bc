"""From the chunks' outcomes to the layers of the result."""

from collections.abc import Iterable

import geopandas as gpd
import numpy as np
import pyarrow as pa
import shapely

from tilecar.core import boxes
from tilecar.core.polygons import dissolve, indexed_polygons, overlay, polygons_of, shared_pieces, squares
from tilecar.files.batches import Batches, boxes_as_wkb
from tilecar.files.vectors.region import Region
from tilecar.imagery.catalog.catalog import Catalog
from tilecar.imagery.prepare import Imagery
from tilecar.pipeline.outcomes import Outcomes
from tilecar.pipeline.record import COLUMNS, RECORD, SCORE
from tilecar.pipeline.spool import Ranking, Spool

_CELL_BLOCKS = 8
"""With `--aoi` or `--exclude`, coverage is cut into squares of this many blocks, so that no polygon is huge."""
KEPT = np.dtype([*RECORD.descr, ("source", "<u4")])
"""A detection that has survived, with the number of its asset."""


class Survivors:
    """One layer of detections, which is gathered strip by strip and read best first."""

    def __init__(self, spool: Spool, catalog: Catalog) -> None:
        self._ranking, self._crs_wkt = Ranking(spool), catalog.crs_wkt
        self._names = pa.array([asset.name for asset in catalog.assets], pa.large_string())
        self._low, self._high = np.full(2, np.inf), np.full(2, -np.inf)

    def add(self, kept: np.ndarray) -> None:
        """Add those of a strip, best first."""
        self._ranking.add(kept)
        corners = boxes.corners(kept["box"]).reshape(-1, 2).T.copy()
        self._low = np.minimum(self._low, corners.min(1, initial=np.inf))
        self._high = np.maximum(self._high, corners.max(1, initial=-np.inf))

    def batches(self) -> Batches:
        """Return the rows as users see them."""
        schema, bounds = self._rows(np.empty(0, KEPT)).schema, (*self._low, *self._high)
        return Batches(lambda: map(self._rows, self._ranking), schema, len(self._ranking), self._crs_wkt, bounds)

    def _rows(self, kept: np.ndarray) -> pa.RecordBatch:
        columns = {column.name: column.written(kept) for column in COLUMNS}
        source, geometry = self._names.take(kept["source"]), boxes_as_wkb(boxes.corners(kept["box"]))
        return pa.record_batch(columns | {"source": source, "geometry": geometry})


def merge_cars(
    strips: Iterable[np.ndarray], imagery: Imagery, region: Region, min_score: float, spools: tuple[Spool, Spool]
) -> tuple[Batches, Batches]:
    """Return the wanted survivors of the NMS as `cars` and `doubtful`, which can be read while the spools are open."""
    cars, doubtful = (Survivors(spool, imagery.catalog) for spool in spools)
    for strip in strips:
        found = strip if region.is_everywhere else strip[region.holds(shapely.points(strip["box"][:, 0]))]
        kept = np.empty(len(found), KEPT)
        kept[list(RECORD.names or ())] = found
        kept["source"] = imagery.mosaic.sources(found["box"][:, 0], found["skipped_files"])
        is_car = SCORE.written(kept) >= min_score
        cars.add(kept[is_car])
        doubtful.add(kept[~is_car])
    return cars.batches(), doubtful.batches()


def _cut(parts: np.ndarray, owner: np.ndarray, polygons: np.ndarray, *, inside: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return what `parts` have inside, or outside, `polygons`, and the owner of each piece."""
    pieces, origin = indexed_polygons(overlay(parts, polygons, keep_inside=inside))
    return pieces, owner[origin]


def merge_coverage(outcomes: Outcomes, catalog: Catalog, region: Region, block_size: float) -> gpd.GeoDataFrame:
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
    for why, ground in sorted(outcomes.failed.items()):
        take("failed", why, dissolve(polygons_of(np.array(ground))))
    take("nodata", "masked, or blank", dissolve(np.array(outcomes.nodata, object)))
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
