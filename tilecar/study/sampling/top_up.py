"""`sample --add`: more plots for a sample, which keeps all that it holds."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import OutputError, SettingError, VectorError
from tilecar.core.quiet import no_new_filters
from tilecar.files import container, labels
from tilecar.files.output import Output
from tilecar.files.scan import Cars, Scan, open_scan
from tilecar.files.tables import Table, transaction
from tilecar.files.vectors.read import FilePath, is_drawn
from tilecar.files.vectors.region import Areas
from tilecar.imagery.options import Source
from tilecar.study.accuracy.matching import MATCH_M
from tilecar.study.detections import Detections, near_plots
from tilecar.study.locator import Locator
from tilecar.study.observed import Observed
from tilecar.study.sampling import drawing
from tilecar.study.sampling.draw import weights
from tilecar.study.sampling.flight import check_flight
from tilecar.study.sampling.frame import Frame, cell_keys
from tilecar.study.sampling.plots import Plots
from tilecar.study.sampling.support import support
from tilecar.study.sampling.zoning import sample_zones
from tilecar.study.zones.zones import Zoning

log = logging.getLogger(__name__)


@no_new_filters()
def add_plots(
    path: FilePath,
    count: int,
    cars: Cars | None = None,
    *,
    zones: Areas | None = None,
    distance: float | None = None,
    by: str | None = None,
    bundle: FilePath | None = None,
    source: Source | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> gpd.GeoDataFrame:
    """Draw `count` more plots from a sample's ground, or from its part in `zones`, and return them.

    They are appended to the file in one transaction. `cars` is by default the scan that the sample names, and the
    other arguments are those of `sample`.
    """
    path, zoning, seed = Path(path).expanduser(), Zoning(zones, distance_m=distance, by=by), drawing.seed_or_new(seed)
    if not path.is_file() or not container.is_database(path):
        raise VectorError(f"{path} is not a sample to add to. Give the GeoPackage that tilecar sample wrote.")
    metadata = labels.metadata_of(path)
    if cars is None and (cars := drawing.scan_of(path, metadata)) is None:
        raise VectorError(f"The scan that {path} was drawn from is not at hand. Name it: tilecar sample CARS --add N.")
    scan, record = open_scan(cars), drawing.Design.of(metadata)
    plots, observed = Plots(labels.read_in_progress(path, scan.metric_wkt)), Observed.by([scan], None)
    if not plots.is_drawn.any():
        raise VectorError(f"{path} {plots.shortfall(plots.is_drawn)}")
    if not 1 <= count <= drawing.MAX_PLOTS - len(plots.design):
        raise SettingError(f"--add {count}: give at least 1, and no more than makes {drawing.MAX_PLOTS:,} plots.")
    bundler = None
    if bundle:
        is_own = record is not None and record.bundle is not None and record.bundle == drawing.relative(bundle, path)
        archive = Output(bundle, [".zip"], overwrite=overwrite or is_own, inputs=[cars, zones])
        bundler = drawing.Bundler(archive, scan, source)

    old, groups = plots.labels.areas[plots.is_drawn], sample_zones(zoning, scan, observed)
    frame = _frame(path, plots, scan, observed)
    old_cells = pd.Index(frame.keys).get_indexer(pd.Index(_keys(old, plots.plot_m)))
    overlap = None if groups is None else frame.overlaps(groups)
    design, is_earlier = _draw(frame, old_cells, overlap, count, seed, path)
    shapes = frame.shapes(design.index.to_numpy())
    found = near_plots(Detections.batches(scan, scan.metric_wkt), np.append(plots.labels.areas, shapes))
    drawn = labels.Labels(plots.labels.cars, plots.labels.ignored, old, plots.labels.table[plots.is_drawn])
    check_flight(scan, found, drawn, path, scan.metric_wkt)

    design["stratum"] += int(plots.design[["stratum", "strata"]].max().max())
    numbers = int(plots.design["plot"].max()) + 1 + np.arange(len(design))
    more = {"plot": numbers, "draw": int(plots.design["draw"].max()) + 1, "in_zones": plots.is_in_zones}
    if not is_earlier.all():
        more["earlier"] = json.dumps(plots.design["plot"][is_earlier].astype(int).tolist(), separators=(",", ":"))
    areas = drawing.plot_rows(frame, design, shapes, found, scan, **more)
    marks = drawing.car_rows(_not_yet_marked(near_plots([found], shapes), plots), scan)

    pictures = None
    if bundler:
        pictures = bundler.write(np.append(old, shapes), np.append(plots.design["plot"].astype(int), numbers), found)
    elif record and record.bundle:
        log.warning("The bundle %s lacks the new plots. Give --bundle with --add to cut it afresh.", record.bundle)
    if record:
        is_same = (scan.metadata.model, frame.scanned.detected.sum()) == (metadata.model, record.detected)
        record = replace(
            record,
            detected=record.detected if is_same else None,
            bundle=drawing.relative(pictures, path) or record.bundle,
        )
    items = {"design": record and asdict(record), "scan": drawing.relative(cars, path) or metadata.scan}
    _append(path, len(plots.labels.areas), marks, areas, items)

    cells = np.append(old_cells, design.index)
    weight = weights(pd.concat([plots.design, pd.DataFrame(areas)], ignore_index=True), np.ones(len(cells), bool))
    promise = support(frame, cells[cells >= 0], weight[cells >= 0], overlap)
    return drawing.with_facts(areas, scan, path, pictures, cars=len(marks), seed=seed, support=promise)


def _frame(path: Path, plots: Plots, scan: Scan, observed: Observed) -> Frame:
    ground = drawing.sampled_ground(path, plots, scan, observed)
    if not len(ground) or not shapely.intersects(shapely.box(*shapely.total_bounds(ground)), plots.labels.areas).any():
        raise VectorError(
            f"{path} is a sample of another place than {scan.name}. Give the scan that it was drawn from."
        )
    return Frame.of(ground, plots.plot_m, Detections.batches(scan, scan.metric_wkt))


def _keys(plots: np.ndarray, size_m: float) -> np.ndarray:
    bounds = np.nan_to_num(shapely.bounds(plots))
    return cell_keys((bounds[:, :2] + bounds[:, 2:]) / 2, size_m)


def _draw(
    frame: Frame, taken: np.ndarray, overlap: pd.DataFrame | None, count: int, seed: int, path: Path
) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw among the cells that are not `taken`, in any zones that they `overlap`. Tell which taken ones lie there."""
    wanted = np.arange(len(frame)) if overlap is None else np.unique(overlap["cell"])
    if not len(wanted):
        raise VectorError(f"The zones lie off the ground that {path} was drawn from. Draw a new sample for them.")
    if not len(left := np.setdiff1d(wanted, taken)):
        raise VectorError(f"{path} already has every plot of that ground. Check them all, and the count is exact.")
    have = np.empty(0, int)
    if overlap is not None:
        have = np.bincount(overlap["zone"], overlap["cell"].isin(taken)).astype(int)
        overlap = overlap[overlap["cell"].isin(left)].assign(cell=lambda pairs: np.searchsorted(left, pairs["cell"]))
    # With the seed of the first draw, the same random numbers would otherwise come again.
    design = frame[np.isin(np.arange(len(frame)), left)].draw(count, [seed, len(taken)], overlap, have)
    return design.set_axis(left[design.index]), np.isin(taken, wanted)


def _not_yet_marked(found: Detections, plots: Plots) -> Detections:
    """Leave out what lies in the earlier areas, where it may have been deleted as false, and what has a mark."""
    marks = Locator(np.append(plots.labels.cars, plots.labels.ignored), MATCH_M / 2)
    areas = plots.labels.areas
    return found[~Locator(areas[is_drawn(areas)]).holds(found.xy) & ~marks.holds(found.xy)]


def _append(
    path: Path, had: int, marks: gpd.GeoDataFrame, areas: gpd.GeoDataFrame, items: Mapping[str, object]
) -> None:
    with transaction(path, writing=True) as database:
        table = Table(database, path, "areas")
        if sum(not each.shape.is_empty for each in table.all()) != had:
            raise OutputError(f"The plots of {path} changed while this command ran, so none was added. Run it again.")
        labels.append(table, areas)
        labels.append(Table(database, path, "cars"), marks)
        for name, value in items.items():
            container.set_item(database, name, value)
