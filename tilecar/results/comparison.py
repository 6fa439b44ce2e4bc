"""`compare`: two flights, on the ground that both observed."""

from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np

from tilecar.core.errors import SettingError, VectorError
from tilecar.results import styles, zone_table
from tilecar.results.correction import correct
from tilecar.results.counting import interval_columns, interval_facts, tally_zones
from tilecar.results.geopackage import Layer
from tilecar.results.observed import VISIBLE, Observed, as_points
from tilecar.results.output import Output
from tilecar.results.pairing import pair_up, survey_shift
from tilecar.results.region import Areas
from tilecar.results.scan_file import ScanFile
from tilecar.results.vectors import FilePath, file_of
from tilecar.results.zones import Zoning, make_zones

KIND = "comparison"
_FLIGHTS = ("before", "after")
_MAX_TOLERANCE_M = 10


def compare(
    before: FilePath,
    after: FilePath,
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

    Args:
        before: The scan of the first flight.
        after: The scan of the second.
        output: A `.gpkg` file, which also gets the layer `places`, or a `.csv` file.
        zones: As for `count`; so are `grid`, `distance`, `by`, `capacity` and `exclude`.
        labels_before: A checked sample of the first flight.
        labels_after: One of the second. With both, each flight is corrected and the change gets an interval.
        tolerance: How many metres apart two cars may stand and still occupy one place.
        overwrite: Whether an earlier comparison at `output` may be replaced.

    Returns:
        The zones with `cars_before`, `cars_after`, `change` and `observed_share`. `attrs["compare"]` holds the
        totals, the numbers of places and the shift.
    """
    if (labels_before is None) != (labels_after is None):
        raise SettingError("Give a sample for each flight, with --labels-before and --labels-after, or for neither.")
    if not 0 < tolerance <= _MAX_TOLERANCE_M:
        raise SettingError(f"--tolerance {tolerance}: give a number of metres above 0, up to {_MAX_TOLERANCE_M}.")
    zoning = Zoning(zones, grid, distance, by, capacity)
    inputs = [before, after, labels_before, labels_after, file_of(zones), file_of(exclude)]
    target = Output(output, zone_table.SUFFIXES, overwrite=overwrite, kind=KIND, inputs=inputs) if output else None
    scans = [ScanFile(before), ScanFile(after)]
    wkt, observed = scans[0].metric_wkt, Observed.by(scans, exclude)
    if not len(observed.pieces):
        raise VectorError(f"{before} and {after} observed no ground in common. Compare scans of the same place.")
    zoned = make_zones(zoning, observed, wkt, observed.pieces)

    centres = [_by_place(scan.spots("cars", wkt, with_scores=False).xy) for scan in scans]
    shifts = [np.zeros(2), survey_shift(*centres)]
    centres[1] = centres[1] + shifts[1]
    first, second = pair_up(centres[0], centres[1], tolerance)
    is_paired = [np.isin(np.arange(len(each)), paired) for each, paired in zip(centres, (first, second), strict=True)]
    every = as_points(np.vstack([centres[0], centres[1][~is_paired[1]]]))
    # One place is in one zone, and on one side of every edge, so the second flight's cars take the first's points.
    place = [np.arange(len(centres[0])), len(centres[0]) + np.cumsum(~is_paired[1]) - 1]
    place[1][second] = first
    is_counted = observed.holds(every)
    points, counted = ([values[each] for each in place] for values in (every, is_counted))
    places = {
        "both": points[0][counted[0] & is_paired[0]],
        **{flight: points[i][counted[i] & ~is_paired[i]] for i, flight in enumerate(_FLIGHTS)},
    }

    columns: dict[str, Any] = {}
    totals: dict[str, Any] = {
        "places": {name: len(each) for name, each in places.items()},
        "shift_m": (0 - shifts[1].round(2)).tolist(),
    }
    for i, flight in enumerate(_FLIGHTS):
        columns[f"cars_{flight}"], occupancy, totals[f"cars_{flight}"] = tally_zones(zoned, points[i][counted[i]])
        if occupancy is not None:
            columns[f"occupancy_{flight}"] = occupancy
    totals["change"] = totals["cars_after"] - totals["cars_before"]
    columns |= {
        "change": columns["cars_after"] - columns["cars_before"],
        "observed_share": zoned.observed_share.round(6),
    }
    if labels_before is not None and labels_after is not None:
        old, new = (
            correct(scans[i], points[i][counted[i]], zoned, path, wkt, shifts[i])
            for i, path in enumerate((labels_before, labels_after))
        )
        changes = {row: new.rows[row] - each for row, each in old.rows.items() if row in new.rows}
        for name, rows, total in (
            ("cars_before", old.rows, old.total),
            ("cars_after", new.rows, new.total),
            ("change", changes, new.total - old.total),
        ):
            columns |= interval_columns(name, rows, len(zoned.rows))
            totals |= interval_facts(name, total)

    table = zone_table.with_columns(zoned.rows, columns)

    def write(path: Path) -> None:
        occupied = np.repeat(np.array(list(places), object), [len(each) for each in places.values()])
        frame = gpd.GeoDataFrame({"occupied": occupied}, geometry=np.concatenate(list(places.values())), crs=wkt)
        layer = Layer("places", frame.to_crs(scans[0].crs_wkt), "Point", styles.places(), f"Places of {VISIBLE}.")
        zone_table.write_zones(path, KIND, table, styles.changes, {"totals": totals}, [layer])

    written = target and target.write(write)
    table.attrs["compare"] = totals | {"counted": VISIBLE, "output": written and str(written)}
    return table


def _by_place(xy: np.ndarray) -> np.ndarray:
    """Put neighbours next to each other, which makes every spatial index much quicker to build."""
    return xy[np.argsort(xy[:, 1] // 200 * 1e8 + xy[:, 0])]
