"""The corrected total while a sample is being checked."""

from pathlib import Path

import numpy as np

from tilecar.files.labels import metadata_of, read_in_progress
from tilecar.files.scan import Cars, open_scan
from tilecar.files.vectors.read import FilePath
from tilecar.study.observed import Observed
from tilecar.study.sampling.correction import Corrector
from tilecar.study.sampling.drawing import Design, sampled_ground, scan_of
from tilecar.study.sampling.estimate import Estimate, Scanned, estimate, is_census
from tilecar.study.sampling.flight import unlisted
from tilecar.study.sampling.groups import Groups
from tilecar.study.sampling.plots import Plots, plot_at

_RECORDED = ["share", "detected", "doubtful"]


def running_total(path: FilePath, cars: Cars | None = None) -> Estimate | None:
    """Return the corrected count of the sampled ground from the plots checked so far, or None if they are too few.

    A sample records what its scan found, so the labels file is all that is read. If it lacks that record, the scan is
    read instead: `cars`, or the one that the sample names.
    """
    metadata = metadata_of(path)
    design = Design.of(metadata)
    if design and design.detected is not None:
        plots = Plots(read_in_progress(path, design.crs))
        if plots.labels.table.reindex(columns=_RECORDED)[plots.is_drawn].notna().to_numpy().all():
            return _from_record(plots, design)
    cars = scan_of(Path(path).expanduser(), metadata) if cars is None else cars
    return None if cars is None else _from_scan(path, cars)


def _from_record(plots: Plots, design: Design) -> Estimate | None:
    usable = plots.labels.is_checked & plots.is_drawn
    if not usable.any():
        return None
    table = plots.labels.table[usable]
    cars, doubtful = ([unlisted([text], design.crs)[:, 2] for text in table[name]] for name in ("detected", "doubtful"))
    detected = np.array([len(each) for each in cars], float)
    lean = np.array([one.sum() + other.sum() for one, other in zip(cars, doubtful, strict=True)]) - detected
    scanned = Scanned(detected, table["share"].to_numpy(float), lean * design.has_doubtful)
    ground = Scanned(*np.array([design.detected, design.share, design.lean], float))
    if plots.shortfall(usable) and not is_census(ground, scanned.total(), len(table)):
        return None
    true = np.bincount(plot_at(plots.true_xy, plots.labels.areas[usable]) + 1, minlength=len(table) + 1)[1:]
    return estimate(ground, scanned, true, plots.weights(usable)[usable])


def _from_scan(path: FilePath, cars: Cars) -> Estimate | None:
    scan = open_scan(cars)
    plots, observed = Plots(read_in_progress(path, scan.metric_wkt)), Observed.by([scan], None)
    if not (plots.labels.is_checked & plots.is_drawn).any():
        return None
    ground = sampled_ground(path, plots, scan, observed)
    return Corrector(scan, path, observed).correct(Groups(1, ground, np.zeros(len(ground), int))).total
