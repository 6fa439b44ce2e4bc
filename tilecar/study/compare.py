"""`compare`: two flights, on the ground that both observed."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from tilecar.core.crs import same_crs, transformer
from tilecar.core.dates import span, start_of
from tilecar.core.errors import SettingError, VectorError
from tilecar.core.polygons import polygons_of, shared_pieces, subdivide
from tilecar.core.quiet import no_new_filters
from tilecar.core.terms import NON_COMMERCIAL
from tilecar.files import styles
from tilecar.files.batches import ROWS, Batches, points_as_wkb
from tilecar.files.geopackage import Layer
from tilecar.files.metadata import ComparisonMetadata, ScanMetadata
from tilecar.files.output import Output
from tilecar.files.scan import Cars, Scan, open_scan
from tilecar.files.vectors.read import FilePath
from tilecar.files.vectors.region import Areas
from tilecar.study.count import interval_columns, interval_facts
from tilecar.study.detections import Detections, lowest_score_of
from tilecar.study.observed import VISIBLE, Observed
from tilecar.study.pairing import pair_up, survey_shift
from tilecar.study.parking.changes import compare_studies
from tilecar.study.parking.result import TABLES, Study, as_study, table_layer
from tilecar.study.sampling.correction import correct
from tilecar.study.tally import tally
from tilecar.study.zones import zone_table
from tilecar.study.zones.zones import Zones, Zoning, make_zones

log = logging.getLogger(__name__)

_FLIGHTS = ("before", "after")
_MAX_TOLERANCE_M = 10


@no_new_filters()
def compare(
    before: Cars | Study,
    after: Cars | Study,
    output: FilePath | None = None,
    *,
    zones: Areas | None = None,
    grid: float | None = None,
    distance: float | None = None,
    by: str | None = None,
    capacity: str | None = None,
    exclude: Areas | None = None,
    labels_before: FilePath | None = None,
    labels_after: FilePath | None = None,
    tolerance: float = 1.5,
    overwrite: bool = False,
) -> gpd.GeoDataFrame:
    """Compare two scans on the ground that both observed, after taking out any shift between the surveys.

    Two parking studies are compared kerb by kerb, and take none of the options for zones and samples.

    Args:
        before: The scan of the first flight, as for `count`, or its study.
        after: That of the second.
        output: A `.gpkg` file, which also gets the layer `places`, or a `.csv` file.
        zones: As for `count`; so are `grid`, `distance`, `by`, `capacity` and `exclude`.
        labels_before: A checked sample of the first flight.
        labels_after: One of the second. With both, each flight is corrected and the change gets an interval.
            Scans by different models need them.
        tolerance: How many metres apart two cars may stand and still occupy one place.
        overwrite: Whether an earlier comparison at `output` may be replaced.

    Returns:
        The zones with `cars_before`, `cars_after`, `change` and `observed_share`. `attrs["compare"]` holds the
        totals, the numbers of `places` in the zones, `shift_m`, and the `min_score` at which both were counted.
        If the cars do not tell the shift, it and `places` are None, and the layer is left out. For studies, the
        rows are the streets, or else the car parks or bays, and the totals have a part for each layer.
    """
    if (labels_before is None) != (labels_after is None):
        raise SettingError("Give a sample for each flight, with --labels-before and --labels-after, or for neither.")
    if not 0 < tolerance <= _MAX_TOLERANCE_M:
        raise SettingError(f"--tolerance {tolerance}: give a number of metres above 0, up to {_MAX_TOLERANCE_M}.")
    zoning = Zoning(zones, grid, distance, by, capacity)
    inputs = [
        before.output if isinstance(before, Study) else before,
        after.output if isinstance(after, Study) else after,
    ]
    inputs += [labels_before, labels_after, zones, exclude]
    kind = ComparisonMetadata.kind
    target = Output(output, zone_table.SUFFIXES, overwrite=overwrite, kind=kind, inputs=inputs) if output else None
    first, second = as_study(before), as_study(after)
    if first and second:
        if any(each is not None for each in (zones, grid, exclude, labels_before)):
            raise SettingError("Studies are compared by their own layers. Give zones and samples to tilecar parking.")
        return _of_studies(first, second, target)
    if first or second:
        raise VectorError("One flight is a parking study and the other is not. Give two studies, or two scans.")
    scans, samples = [open_scan(before), open_scan(after)], [labels_before, labels_after]
    min_score = _common_min_score(*scans, have_samples=labels_before is not None)
    wkt, observed = scans[0].metric_wkt, Observed.by(scans, exclude)
    if not len(observed.pieces):
        names = " and ".join(scan.name for scan in scans)
        raise VectorError(f"{names} observed no ground in common. Compare scans of the same place.")

    found = [Detections.of(scan, wkt, min_score) for scan in scans]
    centres = [_by_place(each.xy[each.is_car]) for each in found]
    shift = survey_shift(*centres)
    shifts = [np.zeros(2), np.zeros(2) if shift is None else shift]
    if shifts[1].round().any():  # less than half a metre takes no car off the imagery
        observed = _common_ground(scans[0], scans[1], exclude, shifts[1])
    zoned = make_zones(zoning, observed, wkt, observed.pieces)
    spots, is_occupied = _occupied_spots(centres[0], centres[1], shift, tolerance)
    is_occupied &= observed.holds_at(spots)

    spot, shape = zoned.members_at(spots)
    columns, totals = _counts(zoned, [(spot[each], shape[each]) for each in is_occupied[:, spot]])
    places = _places(spots, is_occupied, spot[zoned.observed_share[zoned.row_of[shape]] > 0])
    # Without the shift, nobody knows which cars share a place. That does not matter if only one flight has any.
    are_places_known = shift is not None or not (totals["cars_before"] and totals["cars_after"])
    totals |= {
        "places": {name: len(each) for name, each in places.items()} if are_places_known else None,
        "shift_m": None if shift is None else (0 - shift.round(2)).tolist(),
        "min_score": min_score,
    }
    if corrections := [
        correct(scans[i], found[i], zoned, path, wkt, shifts[i]) for i, path in enumerate(samples) if path is not None
    ]:
        old, new = corrections
        changes = {row: new.rows[row] - each for row, each in old.rows.items() if row in new.rows}
        for name, rows, total in (
            ("cars_before", old.rows, old.total),
            ("cars_after", new.rows, new.total),
            ("change", changes, new.total - old.total),
        ):
            columns |= interval_columns(name, rows, len(zoned.rows))
            totals |= interval_facts(name, total)
        columns |= {
            f"correction_{flight}": pd.array(each.basis, "string")
            for flight, each in zip(_FLIGHTS, corrections, strict=True)
        }

    table = zone_table.with_columns(zoned.rows, columns)
    layers = [_places_layer(places, wkt, scans[0].crs_wkt)] if target and are_places_known else []
    totals |= {"by": zoned.by} if by else {}
    return _deliver(table, layers, _metadata(totals, scans[0].metadata, scans[1].metadata), target)


def _of_studies(before: Study, after: Study, target: Output | None) -> gpd.GeoDataFrame:
    scanned = before.metadata.scanned, after.metadata.scanned
    is_one_model = scanned[0].model == scanned[1].model
    min_score = max(each.settings.min_score for each in scanned) if is_one_model else None
    changes = compare_studies(before, after, min_score)
    main = next(name for name in TABLES if name in changes.tables)
    if not (is_one_model or "change_corrected" in changes.totals or None in (each.model for each in scanned)):
        raise VectorError(
            "The two studies rest on different models, so part of any change would be the models'. Scan both flights "
            "with one model, or correct each study with a checked sample, by tilecar parking --labels."
        )
    totals = changes.totals | {"of": main, "by": after.metadata.settings["names"].get(main)}
    totals |= {"places": None, "shift_m": None, "min_score": min_score}
    layers = [
        table_layer(name, table, styles.changes(table, [1 if name == "kerbs" else 2]), f"Counts of {VISIBLE}.")
        for name, table in changes.tables.items()
        if target and name != main
    ]
    return _deliver(changes.tables[main], layers, _metadata(totals, *scanned), target)


def _metadata(totals: dict[str, Any], before: ScanMetadata, after: ScanMetadata) -> ComparisonMetadata:
    """Record both flights' dates, credits and terms, with the stricter terms first."""
    if before.date and after.date and start_of(after.date) < start_of(before.date) and after.date not in before.date:
        log.warning("The first flight, of %s, is later than the second, of %s.", before.date, after.date)
    terms = sorted(
        filter(None, {before.model_terms, after.model_terms}), key=lambda each: (each != NON_COMMERCIAL, each)
    )
    return ComparisonMetadata(
        totals=totals | {"date_before": before.date, "date_after": after.date},
        counted=VISIBLE,
        scanned=after.brief,
        scanned_before=before.brief,
        date=span([before.date, after.date]),
        attribution=list(dict.fromkeys(before.attribution + after.attribution)),
        model_terms=" ".join(terms),
        model_credits=list(dict.fromkeys(before.model_credits + after.model_credits)),
        model_accuracy=after.model_accuracy if before.model == after.model else "",
    )


def _deliver(
    table: gpd.GeoDataFrame, layers: list[Layer], metadata: ComparisonMetadata, target: Output | None
) -> gpd.GeoDataFrame:
    written = target and target.write(
        lambda path: zone_table.write_zones(path, table, styles.changes, metadata, layers)
    )
    table.attrs["compare"] = (
        metadata.totals | metadata.inherited | {"counted": VISIBLE, "output": written and str(written)}
    )
    return table


def _common_min_score(before: Scan, after: Scan, *, have_samples: bool) -> float | None:
    """Return the threshold at which to count both scans: the first's, if the second's file reaches down to it.

    The scores of two models are not on one scale, so there is none for them, and only samples can level their counts.
    """
    models = {scan.metadata.model for scan in (before, after)}
    if len(models) == 1:
        return max(before.metadata.settings.min_score, lowest_score_of(after))
    if not have_samples and None not in models:  # cars that were put together by other means name no model
        raise VectorError(
            f"{before.name} and {after.name} were scanned with different models, so part of any change would be the "
            "models'. Scan both with one model, or give a checked sample of each with --labels-before and "
            "--labels-after."
        )
    return None


def _common_ground(before: Scan, after: Scan, exclude: Areas | None, shift: np.ndarray) -> Observed:
    """Return what both observed, once the second survey has been laid on the first."""
    first = Observed.by([before], exclude)
    second = shapely.transform(subdivide(after.ground("scanned", before.metric_wkt)), lambda xy: xy + shift)
    pieces, scanned = (polygons_of(shared_pieces(each, second)[1]) for each in (first.pieces, first.scanned))
    return replace(first, pieces=pieces, scanned=scanned, is_common=True)


def _occupied_spots(
    first: np.ndarray, second: np.ndarray, shift: np.ndarray | None, tolerance_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return points, and for each flight which of them hold a car. Without a shift, no cars are paired.

    One place is in one zone, and on one side of every edge, so a pair of cars has only the first one's point.
    """
    is_kept, is_new = np.zeros(len(first), bool), np.ones(len(second), bool)
    if shift is not None:
        second = second + shift
        kept, taken = pair_up(first, second, tolerance_m)
        is_kept[kept], is_new[taken] = True, False
    is_first = np.arange(len(first) + is_new.sum()) < len(first)
    is_second = np.append(is_kept, np.ones(is_new.sum(), bool))
    return np.vstack([first, second[is_new]]).round(6), np.array([is_first, is_second])


def _counts(zones: Zones, members: list[tuple[np.ndarray, np.ndarray]]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the zones' columns and the totals, from each flight's pairs of a point and a shape."""
    columns: dict[str, Any] = {}
    totals: dict[str, Any] = {}
    for flight, pairs in zip(_FLIGHTS, members, strict=True):
        columns[f"cars_{flight}"], occupancy, totals[f"cars_{flight}"] = tally(zones, [pairs])
        if occupancy is not None:
            columns[f"occupancy_{flight}"] = occupancy
    for figures in (columns, totals):
        figures["change"] = figures["cars_after"] - figures["cars_before"]
    return columns | {"observed_share": zones.observed_share.round(6)}, totals


def _places(spots: np.ndarray, is_occupied: np.ndarray, in_zones: np.ndarray) -> dict[str, np.ndarray]:
    """Return the points that count in some zone, by when they were occupied."""
    before, after = is_occupied & (np.bincount(in_zones, minlength=len(spots)) > 0)
    return {"both": spots[before & after], "before": spots[before & ~after], "after": spots[after & ~before]}


def _places_layer(places: dict[str, np.ndarray], metric_wkt: str, crs_wkt: str) -> Layer:
    schema = pa.schema({"occupied": pa.string(), "geometry": pa.binary()})

    def read() -> Iterator[pa.RecordBatch]:
        for occupied, spots in places.items():
            for xy in np.split(spots, range(ROWS, len(spots), ROWS)):
                if not same_crs(metric_wkt, crs_wkt):
                    xy = np.column_stack(transformer(metric_wkt, crs_wkt).transform(*xy.T))
                yield pa.record_batch([pa.repeat(occupied, len(xy)), points_as_wkb(xy)], schema)

    rows = Batches(read, schema, sum(map(len, places.values())), crs_wkt)
    return Layer("places", rows, "Point", styles.places(), f"Places of {VISIBLE}.")


def _by_place(xy: np.ndarray) -> np.ndarray:
    """Put neighbours next to each other, which makes every spatial index much quicker to build."""
    return xy[np.argsort(xy[:, 1] // 200 * 1e8 + xy[:, 0])]
