"""Corrects a scan's counts with a checked random sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import VectorError
from tilecar.results.estimate import Estimate, estimate
from tilecar.results.labels import Labels, read_labels
from tilecar.results.observed import as_points
from tilecar.results.polygons import shared_pieces, touched
from tilecar.results.scan_file import ScanFile
from tilecar.results.training_ground import find_marks, from_degrees, marks_of_scan
from tilecar.results.vectors import FilePath
from tilecar.results.zones import Zones

LEAST_PLOTS = 8
"""What the total, and each zone, needs for an interval."""
_DESIGN = ["stratum", "stratum_plots", "plot_m"]


@dataclass(frozen=True)
class Correction:
    """Corrected counts."""

    total: Estimate
    """Of all the zones together."""
    rows: dict[int, Estimate]
    """Only for those with enough plots."""
    plots: np.ndarray
    """How many checked plots reach into each row."""


def _weights(labels: Labels, usable: np.ndarray, path: FilePath) -> np.ndarray:
    """Return how many cells each plot stands for. Those of a stratum that were checked stand in for the others."""
    assert labels.table is not None
    design = labels.table.reindex(columns=_DESIGN).apply(pd.to_numeric, errors="coerce")
    drawn = design.notna().all(axis=1).to_numpy()
    if not drawn.any():
        raise VectorError(
            f"{path} is not a random sample: its areas have no strata or weights, so they cannot speak for other "
            "ground. Draw one with tilecar sample."
        )
    usable = usable & drawn
    if usable.sum() < LEAST_PLOTS:
        cause = "that the model was not trained on " if drawn.sum() >= LEAST_PLOTS else ""
        raise VectorError(
            f"{path} has {usable.sum()} checked plots {cause}and a corrected count needs {LEAST_PLOTS}. "
            "Check more plots, or draw a fresh sample."
        )
    checked = design[usable].groupby("stratum")["stratum"].transform("size")
    weights = np.zeros(len(design))
    weights[usable] = design.stratum_plots[usable] / checked
    expected = labels.table.reindex(columns=["strata"])["strata"].max()
    if missing := sorted(set(range(1, int(np.nan_to_num(expected)) + 1)) - set(design.stratum[usable])):
        raise VectorError(
            f"{path} has no usable checked plot of stratum {missing[0]}, so that kind of ground is unknown. "
            f"Check one whose column 'stratum' is {missing[0]}."
        )
    return weights


def correct(
    scan: ScanFile, cars: np.ndarray, zones: Zones, path: FilePath, metric_wkt: str, shift: np.ndarray
) -> Correction:
    """Correct the count of `cars`, the scan's points that count, which have been moved by `shift` metres."""
    labels = read_labels(path, metric_wkt)
    # A model does too well on plots that it learnt from. They count only by what it found when they were held out.
    marks = find_marks(marks_of_scan(scan.facts), labels, metric_wkt)
    weights = _weights(labels, np.array([mark is None or "held_out" in mark for mark in marks]), path)
    assert labels.table is not None
    plot_m2 = float(pd.to_numeric(labels.table["plot_m"]).max()) ** 2
    plots = shapely.transform(labels.areas, lambda xy: xy + shift)

    true = as_points(shapely.get_coordinates(shapely.centroid(labels.cars)) + shift)
    detected = cars[touched(cars, plots)]
    if any(mark and "held_out" in mark for mark in marks):
        threshold = scan.facts["settings"]["min_score"]
        held_out = [
            [xy for *xy, score in mark["held_out"] if score >= threshold]
            for mark in marks
            if mark and "held_out" in mark
        ]
        learnt = plots[[bool(mark and "held_out" in mark) for mark in marks]]
        unseen = from_degrees([xy for each in held_out for xy in each], metric_wkt)
        detected = np.concatenate(
            [detected[~touched(detected, learnt)], as_points(shapely.get_coordinates(unseen) + shift)]
        )

    def tally(points: np.ndarray) -> pd.Series:
        """Count points by row and plot. The row -1 is all the zones together."""
        points = points[zones.observed.holds(points)]
        plot, point = shapely.STRtree(points).query(plots, "intersects")
        member, shape = zones.members(points)
        homes = pd.DataFrame(
            {
                "point": [*member, *np.unique(member)],
                "row": [*zones.row_of[shape], *np.full(len(np.unique(member)), -1)],
            }
        )
        return (
            pd.DataFrame({"plot": plot, "point": point})
            .drop_duplicates("point")
            .merge(homes)
            .value_counts(["row", "plot"])
        )

    plot, seen = shared_pieces(plots, zones.observed.pieces)
    areas = pd.concat([zones.areas_in(seen[plot == i]).to_frame("m2").assign(plot=i) for i in np.flatnonzero(weights)])
    table = pd.DataFrame({"share": areas.set_index("plot", append=True)["m2"].rename_axis(["row", "plot"]) / plot_m2})
    table = table.assign(true=tally(true), detected=tally(detected)).fillna(0).reset_index()

    member, shape = zones.members(cars)
    totals = np.append(np.bincount(zones.row_of[shape], minlength=len(zones.rows)), len(np.unique(member)))
    ground = np.append(zones.observed_m2, zones.all_observed_m2) / plot_m2
    estimates = {
        row: estimate(
            totals[row],
            ground[row],
            each["detected"].to_numpy(),
            each["true"].to_numpy(),
            each["share"].to_numpy(),
            weights[each["plot"]],
        )
        for row, each in table.groupby("row")
        if len(each) >= LEAST_PLOTS
    }
    if -1 not in estimates:
        raise VectorError(
            f"Only {(table.row == -1).sum()} checked plots of {path} lie in the zones, and a corrected count needs "
            f"{LEAST_PLOTS}. Draw the sample with --zones."
        )
    return Correction(estimates.pop(-1), estimates, np.bincount(table.row[table.row >= 0], minlength=len(zones.rows)))
