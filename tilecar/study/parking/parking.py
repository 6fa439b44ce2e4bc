"""`parking`: a parking study from a scan."""

import logging
import os
from dataclasses import asdict, replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from tilecar.core.crs import reproject
from tilecar.core.errors import SettingError
from tilecar.core.polygons import dissolve, overlay, polygons_of
from tilecar.core.quiet import no_new_filters
from tilecar.files.metadata import StudyMetadata
from tilecar.files.output import Output
from tilecar.files.scan import Cars, Scan, open_scan
from tilecar.files.vectors.read import FilePath, has_crs, read_layer, spatial_layers, with_geometry
from tilecar.files.vectors.region import Areas
from tilecar.files.vectors.source import fetched, name_of
from tilecar.study.observed import VISIBLE, Observed
from tilecar.study.parking.bays import Bays
from tilecar.study.parking.car_parks import CarParks
from tilecar.study.parking.corrected import add_corrections
from tilecar.study.parking.inputs import find_column
from tilecar.study.parking.placement import place_cars
from tilecar.study.parking.positions import Poses
from tilecar.study.parking.result import Study, pack_cars
from tilecar.study.parking.spaces import SpaceSizes
from tilecar.study.parking.streets import Streets
from tilecar.study.parking.tables import Tables, name_column
from tilecar.study.sampling.correction import Corrector
from tilecar.study.zones import zone_table
from tilecar.study.zones.zones import Zoning, make_zones

log = logging.getLogger(__name__)


@no_new_filters()
def parking(
    cars: Cars,
    output: FilePath | None = None,
    *,
    streets: Areas | None = None,
    car_parks: Areas | None = None,
    bays: Areas | None = None,
    labels: FilePath | None = None,
    by: str | None = None,
    zones: Areas | None = None,
    capacity: str | None = None,
    exclude: Areas | None = None,
    parallel: float = SpaceSizes.parallel_m,
    diagonal: float = SpaceSizes.diagonal_m,
    perpendicular: float = SpaceSizes.perpendicular_m,
    clearance: float = SpaceSizes.clearance_m,
    car_park_space: float = SpaceSizes.car_park_m2,
    overwrite: bool = False,
) -> Study:
    """Place each car at a kerb, in traffic, in a car park or elsewhere, and say how full each kerb and car park is.

    Args:
        cars: The file that `scan` wrote, with any edits, or the frame that it returned, or some of its rows.
        output: A `.gpkg` file for all the layers, or a `.csv` file for the table by street.
        streets: Centrelines with any columns, or an OpenStreetMap or OSMnx export.
        car_parks: Polygons.
        bays: Polygons or points. Any of these three may be given alone.
        labels: A checked sample from `sample`, with which to correct the counts.
        by: The streets' column by which kerbs are summed. By default it is their name.
        zones: Districts, as polygons, to sum the cars and the kerbs' spaces in.
        capacity: The column that holds a number of spaces, if it is not called `capacity` or `spaces`. That of a
            street is for both of its sides.
        exclude: Ground, such as tree canopy, to take out of both cars and spaces.
        parallel: The metres of kerb that a space takes; likewise `diagonal` and `perpendicular`.
        clearance: The metres before the corner of a junction that have no spaces.
        car_park_space: The square metres of car park that a space takes, with its share of the aisles.
        overwrite: Whether an earlier study at `output` may be replaced.

    Returns:
        The study, with the frames `cars`, `kerbs`, `streets`, `car_parks`, `bays` and `zones`, and its `totals`.
    """
    if streets is None and car_parks is None and bays is None:
        raise SettingError("Give --streets, --car-parks or --bays, or several. To count by zone, use tilecar count.")
    if by and streets is None:
        raise SettingError("--by names a column of the file given with --streets. Give that too.")
    sizes = SpaceSizes(parallel, diagonal, perpendicular, clearance, car_park_space)
    inputs = dict(
        cars=cars, streets=streets, car_parks=car_parks, bays=bays, labels=labels, zones=zones, exclude=exclude
    )
    kind = StudyMetadata.kind
    target = (
        Output(output, zone_table.SUFFIXES, overwrite=overwrite, kind=kind, inputs=inputs.values()) if output else None
    )

    scan = open_scan(cars)
    wkt, observed = scan.metric_wkt, Observed.by([scan], exclude)
    bounds = tuple(shapely.total_bounds(observed.scanned))
    corrector = None if labels is None else Corrector(scan, labels, observed)
    lines = None if streets is None else Streets.read(streets, wkt, bounds, capacity)
    if lines is not None:
        by = lines.layer.column(by) if by else name_column(lines.layer.frame)
    parks = None if car_parks is None else CarParks.read(car_parks, wkt, bounds, observed, capacity)
    districts = None if zones is None else make_zones(Zoning(zones), observed, wkt, observed.scanned)
    table_of_cars, poses = _read_cars(cars, scan, observed)
    marked = (
        None
        if bays is None
        else Bays.read(bays, wkt, bounds, poses.xy, scan.centres("doubtful", wkt), observed, capacity, sizes)
    )
    layers = [each.layer for each in (lines, parks, marked) if each is not None]
    if capacity and not any(find_column(layer.frame, [capacity.strip()]) for layer in layers):
        layers[0].column(capacity)  # which says what there is to choose from
    if scan.metadata.problems:
        log.warning("Some ground of %s failed to scan. It counts as not observed.", scan.name)

    found = place_cars(poses, lines, parks, marked, observed, sizes)
    maker = Tables(found, by, wkt, scan.crs_wkt)
    tables, totals = maker.all(districts), maker.totals()
    if corrector is not None:
        add_corrections(corrector, maker, tables, totals)

    names = {name: name_column(table.rows) for name, table in tables.items()} | ({"streets": by} if by else {})
    settings = asdict(sizes) | {"by": by, "capacity": capacity, "names": names} | _file_names(inputs)
    scanned = scan.metadata
    metadata = StudyMetadata(
        totals=totals, counted=VISIBLE, scanned=scanned.brief, settings=settings, **scanned.inherited
    )
    frames = {name: table.frame() for name, table in tables.items()}
    study = Study(maker.cars(table_of_cars), _coverage(scan, observed), metadata, **frames)
    return replace(study, output=str(target.write(study.write))) if target else study


def _read_cars(cars: Cars, scan: Scan, observed: Observed) -> tuple[pa.Table, Poses]:
    """Return the cars that are not on excluded ground, with all their columns."""
    if isinstance(cars, gpd.GeoDataFrame):
        frame = with_geometry(cars)
    else:
        with fetched(cars) as path:
            frame = read_layer(path, "cars" if "cars" in spatial_layers(path) else "")
    if not has_crs(frame):
        frame = frame.set_crs(scan.crs_wkt, allow_override=True)
    poses = Poses.of(frame.geometry.values, frame.crs.to_wkt(), scan.metric_wkt)
    is_counted = observed.holds_at(poses.xy)
    return pack_cars(frame if is_counted.all() else frame[is_counted]), poses[is_counted]


def _coverage(scan: Scan, observed: Observed) -> gpd.GeoDataFrame:
    """Return the scan's coverage, with the ground that the study left out marked as excluded."""
    if not len(observed.excluded):
        return scan.coverage
    left_out = polygons_of(overlay(dissolve(observed.scanned), dissolve(observed.excluded), keep_inside=True))
    shapes = [shapely.MultiPolygon(list(each)) for each in (polygons_of(observed.as_one_shape()), left_out)]
    own = gpd.GeoDataFrame(
        {"status": ["scanned", "excluded"], "reason": ""},
        geometry=reproject(np.array(shapes), scan.metric_wkt, scan.crs_wkt),
        crs=scan.coverage.crs,
    )
    return pd.concat([with_geometry(own), scan.coverage[scan.coverage.status != "scanned"]], ignore_index=True)


def _file_names(inputs: dict[str, Any]) -> dict[str, str]:
    return {key: name_of(each) for key, each in inputs.items() if isinstance(each, str | os.PathLike)}
