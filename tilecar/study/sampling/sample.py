"""`sample`: random plots, pre-filled with detections, for the user to correct."""

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.crs import reproject
from tilecar.core.errors import SettingError, VectorError
from tilecar.core.polygons import polygons_of, shared_pieces, touched
from tilecar.core.quiet import no_new_filters
from tilecar.files import labels
from tilecar.files.metadata import LabelsMetadata
from tilecar.files.output import Output
from tilecar.files.scan import Cars, open_scan
from tilecar.files.vectors.read import FilePath
from tilecar.files.vectors.region import Areas
from tilecar.imagery.options import Source
from tilecar.study.detections import Detections
from tilecar.study.observed import Observed, as_points
from tilecar.study.sampling.bundle import write_bundle
from tilecar.study.sampling.estimate import draw
from tilecar.study.sampling.flight import flight_columns
from tilecar.study.sampling.ground import cells_of, ground_item
from tilecar.study.scanned_imagery import imagery_of
from tilecar.study.zones.zones import Zones, Zoning, make_zones

_SIZES_M = (20, 500)
_MAX_PLOTS = 10_000
_PREFILL_M = 2.5
"""Cars this near to a plot are filled in too, since they may reach into it."""


@no_new_filters()
def sample(
    cars: Cars,
    output: FilePath,
    *,
    plots: int = 30,
    size: float = 50,
    zones: Areas | None = None,
    distance: float | None = None,
    by: str | None = None,
    bundle: FilePath | None = None,
    source: Source | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> gpd.GeoDataFrame:
    """Write a labels file of random plots, with the scan's cars filled in and every plot still unchecked.

    Args:
        cars: The file that `scan` wrote, with any edits, or the frame that it returned, or some of its rows.
        output: The `.gpkg` file to write.
        plots: How many plots to draw.
        size: The side of a plot in metres.
        zones: Also stratify by these zones, so that each gets plots; `distance` and `by` are as for `count`.
        bundle: A `.zip` file for the plots' imagery.
        source: The imagery for `bundle`, if it has moved since the scan.
        seed: Fixes the draw. By default each is new, and its seed is recorded.
        overwrite: Whether an earlier sample may be replaced. One with checked plots never is.

    Returns:
        The plots, with their strata and weights.
    """
    if not 2 <= plots <= _MAX_PLOTS or not _SIZES_M[0] <= size <= _SIZES_M[1]:
        raise SettingError(
            f"Give --plots from 2 to {_MAX_PLOTS:,}, and --size from {_SIZES_M[0]} to {_SIZES_M[1]} metres."
        )
    zoning, inputs = Zoning(zones, distance_m=distance, by=by), [cars, zones]
    target = Output(output, [".gpkg"], overwrite=overwrite, kind=LabelsMetadata.kind, inputs=inputs)
    labels.protect_checked(target.path)
    archive = Output(bundle, [".zip"], overwrite=overwrite, inputs=inputs) if bundle else None
    scan = open_scan(cars)
    imagery = imagery_of(scan, source) if archive else None
    if archive and imagery:
        archive.protect(imagery.catalog.inputs)

    wkt, observed = scan.metric_wkt, Observed.by([scan], None)
    cells, found = cells_of(observed.pieces, size), Detections.of(scan, wkt)
    points = as_points(found.xy)
    counts, doubt = _sums_by_cell(cells, points, found.is_car, np.abs(found.lean))
    zone = (
        _zone_of(cells, make_zones(zoning, observed, wkt, cells), plots) if zones is not None else np.zeros(len(cells))
    )
    seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
    design = draw(counts, zone, plots, np.random.default_rng(seed), doubt)

    cell, ground = shared_pieces(cells[design.index], observed.pieces)
    shapes = np.array([shapely.union_all(polygons_of(ground[cell == i])) for i in range(len(design))])
    near = found.is_car & touched(points, shapely.buffer(shapes, _PREFILL_M))
    columns = {
        "plot": np.arange(len(design)) + 1,
        "checked": False,
        **design.reset_index(drop=True),
        "strata": design.stratum.max(),
        "plot_m": float(size),
        **flight_columns(shapes, found[near], scan.metadata.model, wkt),
    }
    areas = gpd.GeoDataFrame(columns, geometry=shapes, crs=wkt).to_crs(scan.crs_wkt)
    marks = gpd.GeoDataFrame(
        {"ignore": np.zeros(near.sum(), bool), "score": found.score[near]}, geometry=points[near], crs=wkt
    )

    pictures = None
    if archive and imagery:
        outlines, has_cars = reproject(shapes, wkt, imagery.catalog.crs_wkt), counts[design.index] > 0
        pictures = archive.write(lambda path: write_bundle(path, imagery, outlines, has_cars, scan.name))
    metadata = LabelsMetadata(seed=seed, model=scan.metadata.model, sampled_ground=ground_item(observed.pieces, wkt))
    written = target.write(lambda path: labels.write_labels(path, marks.to_crs(scan.crs_wkt), areas, metadata))
    areas.attrs["sample"] = {
        "cars": len(marks),
        "seed": seed,
        "output": str(written),
        "bundle": pictures and str(pictures),
    }
    return areas


def _sums_by_cell(cells: np.ndarray, points: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    cell, point = shapely.STRtree(points).query(cells, "intersects")
    return [np.bincount(cell, each[point], len(cells)) for each in values]


def _zone_of(cells: np.ndarray, zones: Zones, plots: int) -> np.ndarray:
    """Give each cell to the zone that has most of it. Those in none form a stratum of their own."""
    rows, cell, areas = zones.overlaps(cells)
    order, row = np.argsort(areas, kind="stable"), np.full(len(cells), -1)
    row[cell[order]] = rows[order]
    if (needed := 2 * len(np.unique(row))) > plots:
        raise VectorError(
            f"The zones need at least {needed} plots, two for each. Raise --plots, or group the zones with --by."
        )
    return row
