"""`count`: cars by zone, and `density`: cars on a grid."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import SettingError
from tilecar.core.polygons import polygons_of
from tilecar.core.quiet import no_new_filters
from tilecar.files import styles
from tilecar.files.metadata import CountMetadata
from tilecar.files.output import Output
from tilecar.files.scan import Cars, open_scan
from tilecar.files.vectors.read import FilePath, geometries_in
from tilecar.files.vectors.region import Areas
from tilecar.study.observed import VISIBLE, Observed
from tilecar.study.sampling.correction import Corrector
from tilecar.study.sampling.estimate import Estimate
from tilecar.study.sampling.groups import ZoneGroups
from tilecar.study.tally import tally
from tilecar.study.zones import zone_table
from tilecar.study.zones.zones import MAX_SQUARES, Zoning, make_zones

if TYPE_CHECKING:
    import xarray

log = logging.getLogger(__name__)


@no_new_filters()
def count(
    cars: Cars,
    zones: Areas | None = None,
    output: FilePath | None = None,
    *,
    grid: float | None = None,
    distance: float | None = None,
    by: str | None = None,
    capacity: str | None = None,
    exclude: Areas | None = None,
    labels: FilePath | None = None,
    overwrite: bool = False,
) -> gpd.GeoDataFrame:
    """Count the visible cars, moving ones included, in each zone.

    Args:
        cars: The file that `scan` wrote, with any edits, or the frame that it returned, or some of its rows.
        zones: Polygons, or lines with `distance`. With neither this nor `grid`, the scanned ground is one zone.
        output: A `.gpkg` or `.csv` file to write.
        grid: Use squares of this many metres as zones.
        distance: How many metres from a line its cars may stand.
        by: Sum the zones that share a value in this column.
        capacity: The column that holds each zone's number of spaces.
        exclude: Ground, such as tree canopy, to take out of both counts and capacity.
        labels: A checked sample from `sample`, with which to correct the counts.
        overwrite: Whether an earlier count at `output` may be replaced.

    Returns:
        The zones with `cars` (null where unseen), `cars_per_ha` and `observed_share`; with `capacity`, also
        `observed_capacity` and `occupancy`; with `labels`, also `plots`, `cars_corrected`, `cars_low`,
        `cars_high`, the same three of occupancy, and `correction` (exact, estimated or borrowed). `attrs["count"]`
        holds the totals, and the flight's `date` and `attribution`.
    """
    zoning, inputs = Zoning(zones, grid, distance, by, capacity), [cars, labels, zones, exclude]
    target = (
        Output(output, zone_table.SUFFIXES, overwrite=overwrite, kind=CountMetadata.kind, inputs=inputs)
        if output
        else None
    )
    scan = open_scan(cars)
    wkt, observed = scan.metric_wkt, Observed.by([scan], exclude)
    zoned = make_zones(zoning, observed, wkt, polygons_of(geometries_in(scan.coverage, wkt, scan.name)))
    batches = (batch.xy[observed.holds_at(batch.xy)] for batch in scan.batches("cars", wkt, with_scores=False))

    counts, occupancy, total = tally(zoned, map(zoned.members_at, batches))
    with np.errstate(invalid="ignore", divide="ignore"):
        per_ha = counts.to_numpy(float, na_value=np.nan) / zoned.observed_m2 * 1e4
    columns = {
        "cars": counts,
        "cars_per_ha": per_ha.round(3),
        "observed_share": zoned.observed_share.round(6),
    }
    if occupancy is not None:
        columns |= {"observed_capacity": zoned.observed_capacity.round(3), "occupancy": occupancy}
    totals: dict[str, Any] = {
        "cars": total,
        "zones": len(zoned.rows),
        "unseen_zones": int(counts.isna().sum()),
    }
    if by:
        totals["by"] = zoned.by
    if labels is not None:
        correction = Corrector(scan, labels, observed).correct(ZoneGroups(zoned))
        correction.require_any()
        spaces = None if zoned.capacity is None else zoned.observed_capacity
        columns |= correction.columns(spaces)
        totals |= correction.totals(spaces)
    if scan.metadata.problems:
        log.warning("Some ground of %s failed to scan. It counts as not observed.", scan.name)

    table = zone_table.with_columns(zoned.rows, columns)
    metadata = CountMetadata(totals=totals, counted=VISIBLE, scanned=scan.metadata.brief, **scan.metadata.inherited)

    def write(path: Path) -> None:
        zone_table.write_zones(path, table, styles.zones, metadata)

    written = target and target.write(write)
    table.attrs["count"] = totals | scan.metadata.inherited | {"counted": VISIBLE, "output": written and str(written)}
    return table


def interval_facts(name: str, estimate: Estimate) -> dict[str, float]:
    """Name a corrected figure and the ends of its 95% interval."""
    values = (estimate.cars, *estimate.interval)
    return {f"{name}_{part}": round(value, 1) for part, value in zip(("corrected", "low", "high"), values, strict=True)}


def interval_columns(name: str, estimates: dict[int, Estimate], rows: int) -> dict[str, pd.Series]:
    """Return those three as columns, null where a row has no estimate."""
    facts = [interval_facts(name, estimate) for estimate in estimates.values()]
    names = [f"{name}_{part}" for part in ("corrected", "low", "high")]
    return dict(pd.DataFrame(facts, list(estimates), names, float).reindex(range(rows)).items())


@no_new_filters()
def density(cars: Cars, cell_m: float = 100, *, exclude: Areas | None = None) -> "xarray.DataArray":
    """Return visible cars per observed hectare on a square grid, with NaN where nothing was observed.

    The CRS is in `attrs["crs"]`, and in a `spatial_ref` coordinate that rioxarray reads.
    """
    import xarray

    table = count(cars, grid=cell_m, exclude=exclude)
    col, row = np.floor(shapely.get_coordinates(table.centroid.values) / cell_m).astype(int).T
    cols, rows = np.arange(col.min(), col.max() + 1), np.arange(row.max(), row.min() - 1, -1)
    if len(cols) * len(rows) > 20 * MAX_SQUARES:
        raise SettingError(f"The scan spans {len(cols):,} × {len(rows):,} cells of {cell_m:g} m. Choose larger cells.")
    values = np.full((len(rows), len(cols)), np.nan)
    values[row.max() - row, col - col.min()] = table["cars_per_ha"]
    wkt = table.crs.to_wkt()
    coords = {
        "y": (rows + 0.5) * cell_m,
        "x": (cols + 0.5) * cell_m,
        "spatial_ref": ((), 0, {"crs_wkt": wkt}),
    }
    return xarray.DataArray(values, coords, ("y", "x"), "cars_per_ha", {"crs": wkt, "counted": VISIBLE})
