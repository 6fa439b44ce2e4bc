"""Corrects a scan's counts with a checked random sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.polygons import pieces_outside, shared_pieces, touched
from tilecar.files.labels import Labels, read_labels
from tilecar.files.scan import Scan
from tilecar.files.vectors.read import FilePath
from tilecar.study.accuracy.training_ground import Mark, find_marks, from_degrees, marks_of_scan
from tilecar.study.detections import Detections
from tilecar.study.observed import as_points
from tilecar.study.sampling.estimate import Estimate, estimate, is_census
from tilecar.study.sampling.flight import check_flight
from tilecar.study.sampling.ground import inferred_ground, recorded_ground
from tilecar.study.zones.zones import Zones

LEAST_PLOTS = 8
"""What the total, and each zone, needs for an interval, unless its plots cover all of it."""
_DESIGN = ["stratum", "stratum_plots", "plot_m"]
_ALL = -1
"""The row that stands for all the zones together."""
_UNSAMPLED = 0.02
"""The share of a zone's ground, or of its cars, that may lie beyond the sampled ground, as at a rescan's edges."""
_SLIVER_M2 = 1


@dataclass(frozen=True)
class Correction:
    """Corrected counts."""

    total: Estimate
    """Of all the zones together."""
    rows: dict[int, Estimate]
    """Only for those with enough plots."""
    plots: np.ndarray
    """How many checked plots reach into each row."""


@dataclass(frozen=True)
class _Sample:
    """The checked plots of a draw, without any areas that the user has added."""

    path: FilePath
    labels: Labels
    design: pd.DataFrame
    strata: int
    """How many the draw had."""

    @classmethod
    def read(cls, path: FilePath, metric_wkt: str) -> "_Sample":
        labels = read_labels(path, metric_wkt)
        assert labels.table is not None
        columns = labels.table.reindex(columns=[*_DESIGN, "strata"]).apply(pd.to_numeric, errors="coerce")
        is_drawn = columns[_DESIGN].notna().all(axis=1).to_numpy()
        if not is_drawn.any():
            raise VectorError(
                f"{path} is not a random sample: its areas have no strata or weights, so they cannot speak for other "
                "ground. Draw one with tilecar sample."
            )
        drawn = Labels(labels.cars, labels.ignored, labels.areas[is_drawn], labels.table[is_drawn])
        return cls(path, drawn, columns[is_drawn], int(np.nan_to_num(columns["strata"].max())))

    @property
    def plot_m(self) -> float:
        return float(self.design["plot_m"].max())

    def weights(self, usable: np.ndarray) -> np.ndarray:
        """Return how many cells each plot stands for. A stratum's usable plots stand in for its others."""
        design, weights = self.design[usable], np.zeros(len(usable))
        weights[usable] = design.stratum_plots / design.groupby("stratum")["stratum"].transform("size")
        return weights

    def require_enough(self, usable: np.ndarray) -> None:
        """Refuse to speak for unchecked ground from too few plots, or without some kind of ground."""
        if usable.sum() < LEAST_PLOTS:
            cause = "that the model was not trained on " if len(usable) >= LEAST_PLOTS else ""
            raise VectorError(
                f"{self.path} has {usable.sum()} checked plots {cause}and a corrected count needs {LEAST_PLOTS}. "
                "Check more plots, or draw a fresh sample."
            )
        if missing := sorted(set(range(1, self.strata + 1)) - set(self.design.stratum[usable])):
            raise VectorError(
                f"{self.path} has no usable checked plot of stratum {missing[0]}, so that kind of ground is unknown. "
                f"Check one whose column 'stratum' is {missing[0]}."
            )


def correct(
    scan: Scan, found: Detections, zones: Zones, path: FilePath, metric_wkt: str, shift: np.ndarray
) -> Correction:
    """Correct the count of what a scan has `found`. Adding `shift` metres lays it, and its sample, on the zones."""
    sample = _Sample.read(path, metric_wkt)
    if not touched(shapely.point_on_surface(sample.labels.areas), scan.ground("scanned", metric_wkt)).any():
        raise VectorError(
            f"None of the checked plots of {path} lies on ground that {scan.name} scanned, so it is a sample of "
            "another place. Give a sample of this scan, or draw one with tilecar sample."
        )
    check_flight(scan, found, sample.labels, path, metric_wkt)

    # A model does too well on plots that it learnt from. They count only by what it found when they were held out.
    marks = find_marks(marks_of_scan(scan.metadata), sample.labels, metric_wkt)
    usable = np.array([mark is None or "held_out" in mark for mark in marks])
    found = _as_held_out(found, sample.labels.areas, marks, metric_wkt)
    points = as_points(found.xy + shift)
    is_counted = zones.observed.holds(points)
    values = pd.DataFrame({"detected": found.is_car, "lean": found.lean}, dtype=float)[is_counted]
    points = points[is_counted]

    totals = _by_row(points, values, zones).groupby("row")[list(values)].sum()
    totals = totals.reindex(range(_ALL, len(zones.rows)), fill_value=0)
    totals["ground"] = np.append(zones.all_observed_m2, zones.observed_m2) / sample.plot_m**2
    table = _plot_table(sample, points, values, zones, shift)
    table["weight"] = sample.weights(usable)[table["plot"]]
    if not is_census(totals.ground[_ALL], table.share[table.row == _ALL].to_numpy()):
        sample.require_enough(usable)

    unsampled = _unsampled_share(scan, sample, points[values.detected > 0], totals, zones, metric_wkt, shift)
    if unsampled[_ALL] > _UNSAMPLED:
        raise VectorError(
            f"{path} was drawn from other ground than is being counted in {scan.name}: {unsampled[_ALL]:.0%} of that "
            "ground or its cars had no chance of being drawn. Draw a sample of this scan, or give --zones that lie "
            "in the sampled part."
        )
    estimates = {
        row: _estimate(totals.loc[row], plots)
        for row, plots in table.groupby("row")
        if unsampled[row] <= _UNSAMPLED
        and ((plots.weight > 0).sum() >= LEAST_PLOTS or is_census(totals.ground[row], plots.share.to_numpy()))
    }
    if _ALL not in estimates:
        raise VectorError(
            f"Only {(table.weight[table.row == _ALL] > 0).sum()} checked plots of {path} lie in the zones, and a "
            f"corrected count needs {LEAST_PLOTS}. Draw the sample with --zones."
        )
    plots = np.bincount(table.row[(table.row != _ALL) & (table.weight > 0)], minlength=len(zones.rows))
    return Correction(estimates.pop(_ALL), estimates, plots)


def _as_held_out(found: Detections, plots: np.ndarray, marks: list[Mark | None], metric_wkt: str) -> Detections:
    """Put in place of what a model found on plots that it learnt from, what it found there without having learnt."""
    held_out = {plot: mark["held_out"] for plot, mark in enumerate(marks) if mark and "held_out" in mark}
    if not held_out:
        return found
    listed, learnt = np.reshape([car for each in held_out.values() for car in each], (-1, 3)), plots[list(held_out)]
    points = from_degrees(listed[:, :2].tolist(), metric_wkt)
    unseen = Detections(shapely.get_coordinates(points), listed[:, 2], listed[:, 2] >= found.min_score, found.min_score)
    # Where the scan shows no doubtful detections, those of the plots would have nothing to be set against.
    is_wanted = touched(points, learnt) & (unseen.is_car | (not found.is_car.all()))
    return found[~touched(shapely.points(found.xy), learnt)] + unseen[is_wanted]


def _by_row(points: np.ndarray, values: pd.DataFrame, zones: Zones) -> pd.DataFrame:
    """Repeat each point's values for every row that it is in, `_ALL` included."""
    member, shape = zones.members(points)
    in_any = np.unique(member)
    return values.iloc[np.append(member, in_any)].assign(row=np.append(zones.row_of[shape], np.full(len(in_any), _ALL)))


def _plot_table(
    sample: _Sample, points: np.ndarray, values: pd.DataFrame, zones: Zones, shift: np.ndarray
) -> pd.DataFrame:
    """Return for each `row` and `plot` that meet: the `share` of a plot, its `true` cars, and its sums of `values`."""
    plots = shapely.transform(sample.labels.areas, lambda xy: xy + shift)
    owner, seen = shared_pieces(plots, zones.observed.pieces)

    def tally(points: np.ndarray, values: pd.DataFrame) -> pd.DataFrame:
        piece, point = shapely.STRtree(points).query(seen, "intersects")
        point, first = np.unique(point, return_index=True)  # one on the border of two plots counts once
        rows = _by_row(points[point], values.iloc[point].assign(plot=owner[piece[first]]), zones)
        return rows.groupby(["row", "plot"]).sum()

    true = as_points(shapely.get_coordinates(shapely.centroid(sample.labels.cars)) + shift)
    areas = pd.concat({plot: zones.areas_in(seen[owner == plot]) for plot in range(len(plots))}, names=["plot", "row"])
    table = (areas.swaplevel() / sample.plot_m**2).to_frame("share")
    table = table.join(tally(true, pd.DataFrame({"true": np.ones(len(true))}))).join(tally(points, values))
    return table.fillna(0).reset_index().astype({"row": int, "plot": int})


def _unsampled_share(
    scan: Scan,
    sample: _Sample,
    cars: np.ndarray,
    totals: pd.DataFrame,
    zones: Zones,
    metric_wkt: str,
    shift: np.ndarray,
) -> pd.Series:
    """Return for each row the share of its ground that the sample was not drawn from, or of its cars if more."""
    ground = recorded_ground(sample.path, metric_wkt)
    if ground is None:
        weights = sample.weights(np.ones(len(sample.design), bool))
        ground = inferred_ground(sample.labels.areas, weights, sample.plot_m, scan.ground("scanned", metric_wkt))
    outside = pieces_outside(zones.observed.pieces, shapely.transform(ground, lambda xy: xy + shift))
    outside = outside[shapely.area(outside) > _SLIVER_M2]
    if not len(outside):
        return pd.Series(0.0, totals.index)
    cars = cars[touched(cars, outside)]
    counts = _by_row(cars, pd.DataFrame(index=range(len(cars))), zones).row.value_counts()
    shares = [zones.areas_in(outside) / sample.plot_m**2 / totals.ground, (counts - 1) / totals.detected]
    return pd.concat(shares, axis=1).max(axis=1).fillna(0)


def _estimate(total: pd.Series, plots: pd.DataFrame) -> Estimate:
    detected, true, share, weight, lean = plots[["detected", "true", "share", "weight", "lean"]].to_numpy(float).T
    return estimate(total.detected, total.ground, detected, true, share, weight, lean, total.lean)
