"""`sample`: random plots, pre-filled with detections, for the user to correct."""

import uuid
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.features import geometry_mask

from tilecar.core.errors import SettingError, SourceError, VectorError
from tilecar.core.grid import Frame
from tilecar.core.ground import reproject
from tilecar.core.picture import CELL_PX, Picture
from tilecar.imagery.survey import Source
from tilecar.imagery.tile import BUNDLE_TAG
from tilecar.results import labels
from tilecar.results.detections import Detections
from tilecar.results.estimate import draw
from tilecar.results.observed import Observed, as_points
from tilecar.results.output import Output
from tilecar.results.polygons import polygons_of, shared_pieces, touched
from tilecar.results.region import Areas
from tilecar.results.sampled_flight import flight_columns
from tilecar.results.sampled_ground import cells_of, ground_facts
from tilecar.results.scan_file import ScanFile
from tilecar.results.scanned_imagery import ScannedImagery
from tilecar.results.vectors import FilePath, file_of
from tilecar.results.zones import Zones, Zoning, make_zones

_SIZES_M = (20, 500)
_MAX_PLOTS = 10_000
_PREFILL_M = 2.5
"""Cars this near to a plot are filled in too, since they may reach into it."""
_CONTEXT_M = 10
_UNSEEN_SHARE, _UNSEEN_CELLS = 0.02, 125
"""How much of a plot its picture may lack. Masks differ along their edges, by a line of cells across the plot."""


def sample(
    cars: FilePath,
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
        cars: The output of `scan`.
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
    zoning, inputs = Zoning(zones, distance_m=distance, by=by), [cars, file_of(zones)]
    target = Output(output, [".gpkg"], overwrite=overwrite, kind=labels.KIND, inputs=inputs)
    labels.protect_checked(target.path)
    archive = Output(bundle, [".zip"], overwrite=overwrite, inputs=inputs) if bundle else None
    scan = ScanFile(cars)
    imagery = ScannedImagery(scan, source) if archive else None
    if archive and imagery:
        archive.protect(imagery.inputs)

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
        **flight_columns(shapes, found[near], scan.facts.get("model"), wkt),
    }
    areas = gpd.GeoDataFrame(columns, geometry=shapes, crs=wkt).to_crs(scan.crs_wkt)
    marks = gpd.GeoDataFrame(
        {"ignore": np.zeros(near.sum(), bool), "score": found.score[near]}, geometry=points[near], crs=wkt
    )

    pictures = None
    if archive and imagery:
        outlines, has_cars = reproject(shapes, wkt, imagery.crs_wkt), counts[design.index] > 0
        pictures = archive.write(lambda path: _bundle(path, imagery, outlines, has_cars, cars))
    facts = {"seed": seed, "model": scan.facts.get("model"), **ground_facts(observed.pieces, wkt)}
    written = target.write(lambda path: labels.write_labels(path, marks.to_crs(scan.crs_wkt), areas, facts))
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


def _bundle(path: Path, imagery: ScannedImagery, plots: np.ndarray, has_cars: np.ndarray, scan: FilePath) -> None:
    """Write a zip of one lossless GeoTIFF for each plot of a `scan`."""
    tags = {BUNDLE_TAG: uuid.uuid4().hex}
    with imagery, zipfile.ZipFile(path, "w") as archive:
        for number, plot in enumerate(plots, 1):
            picture, frame = imagery.cut(plot.bounds, _CONTEXT_M)
            if not _shows(picture, frame, plot, has_cars=has_cars[number - 1]):
                raise SourceError(
                    f"The imagery does not show plot {number}, though {scan} scanned it. "
                    "Give the imagery that was scanned, all of it, with --source."
                )
            with rasterio.MemoryFile() as file:
                layout = {"compress": "deflate", "predictor": 2, "tiled": True}
                with file.open(
                    driver="GTiff",
                    width=frame.width,
                    height=frame.height,
                    count=3,
                    dtype="uint8",
                    crs=frame.crs_wkt,
                    transform=frame.to_map,
                    **layout,
                ) as image:
                    image.write(picture.pixels.transpose(2, 0, 1))
                    image.update_tags(**tags)
                archive.writestr(f"plot-{number:03d}.tif", file.read())


def _shows(picture: Picture, frame: Frame, plot: shapely.Geometry, *, has_cars: bool) -> bool:
    """Tell whether a picture shows a plot's ground, and is not blank where cars were found."""
    is_inside = geometry_mask([plot], picture.seen.shape, frame.to_map * Affine.scale(CELL_PX), invert=True)
    row, col = np.argwhere(is_inside).T * CELL_PX
    is_blank = len(row) > 0 and not np.ptp(picture.pixels[row, col], axis=0).any()
    unseen = (is_inside & ~picture.seen).sum()
    return unseen <= _UNSEEN_SHARE * is_inside.sum() + _UNSEEN_CELLS and not (is_blank and has_cars)
