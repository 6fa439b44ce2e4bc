"""Corrects a scan's counts with a checked random sample."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.polygons import indexed_polygons, shared_pieces, touched
from tilecar.files.labels import read_in_progress, read_sampled, require_checked
from tilecar.files.scan import Scan
from tilecar.files.vectors.read import FilePath
from tilecar.files.vectors.source import name_of
from tilecar.study.accuracy.training_ground import Mark, find_marks, from_degrees, marks_of_scan
from tilecar.study.detections import Detections, near_plots
from tilecar.study.locator import Locator
from tilecar.study.observed import Observed
from tilecar.study.sampling.estimate import LEAST_PLOTS, Estimate, Scanned, borrow, estimate, is_census
from tilecar.study.sampling.figures import BORROWED, ESTIMATED, EXACT, Correction
from tilecar.study.sampling.flight import check_flight
from tilecar.study.sampling.ground import inferred_ground, recorded_ground
from tilecar.study.sampling.groups import SLIVER_M2, Groups, ZoneGroups
from tilecar.study.sampling.plots import Plots, plot_at
from tilecar.study.sampling.reach import Reach
from tilecar.study.zones.zones import Zones

_UNSAMPLED = 0.02
"""The share of a group's ground, or of its cars, that may lie beyond the sampled ground, as at a rescan's edges."""
_IN_FRINGE = 0.1
"""With more of its cars just off the sampled zones, a group's plots no longer stand for it, and it borrows."""
_KEPT_DETECTIONS = 2_000_000
"""Up to so many are read only once."""
_SUMS = ["detected", "share", "lean", "true"]


class Corrector:
    """A checked sample that fits a scan. It corrects the counts of any groups of that scan's cars."""

    def __init__(
        self,
        scan: Scan,
        path: FilePath,
        observed: Observed,
        *,
        found: Detections | None = None,
        metric_wkt: str | None = None,
        shift: np.ndarray | float = 0.0,
    ) -> None:
        """By default the scan is read in batches, into its own metric CRS.

        Adding `shift` metres lays what it has `found`, and its sample, on the `observed` ground and the groups.
        """
        self._scan, self._path, self._name, self._observed = scan, path, name_of(path), observed
        self._wkt, self._shift = metric_wkt or scan.metric_wkt, shift
        self._kept = None if found is None else [found]
        self._plots = Plots(require_checked(read_in_progress(path, self._wkt), path))
        checked = self._plots.labels.checked
        if not touched(checked.areas, scan.ground("scanned", self._wkt)).any():
            raise VectorError(
                f"None of the checked plots of {self._name} lies on ground that {scan.name} scanned, so it is a sample "
                "of another place. Give a sample of this scan, or draw one with tilecar sample."
            )
        near = near_plots(self._read(), checked.areas)
        check_flight(scan, near, checked, path, self._wkt)

        # A model does too well on plots that it learnt from. They count only by what it found when they were held out.
        marks = find_marks(marks_of_scan(scan.metadata), checked, self._wkt)
        self._learnt, self._held_out = _held_out(near, checked.areas, marks, self._wkt)
        usable = self._plots.labels.is_checked.copy()
        usable[usable] = [mark is None or "held_out" in mark for mark in marks]
        self._shortfall = self._plots.shortfall(usable)

        shapes, self._weight = self._plots.checked_ground(self._plots.weights(usable))
        plot, seen = shared_pieces(self._shifted(shapes), observed.pieces)
        self._seen, piece = indexed_polygons(seen)
        self._plot_of = plot[piece]
        self._marks = self._marks_in_plots(Detections.joined(list(self._as_counted([near]))))

    def correct(self, groups: Groups) -> Correction:
        """Return each group's corrected count, and that of all together."""
        observed_m2, reach = groups.observed_m2(self._observed), self._reach(groups)
        is_seen = observed_m2 > 0
        sums = sum(self._sums(groups, is_seen, reach, batch) for batch in self._as_counted(self._read()))
        detected, lean, beyond, off = np.asarray(sums)
        # In all these arrays, the groups are followed by their total.
        observed_m2, beyond_m2 = (np.append(each, each.sum()) for each in (observed_m2, reach.beyond_m2))
        ground = Scanned(detected, observed_m2 / self._plots.plot_m**2, lean)
        unsampled = np.maximum(beyond_m2 / np.maximum(observed_m2, 1e-9), (beyond - 1) / np.maximum(detected, 1))

        table = self._plot_table(groups, is_seen)
        checked, known = _scanned(_by_group(table[[*_SUMS, "group"]], len(detected)))
        is_met = table["m2"] > SLIVER_M2
        plots, drawn = (
            np.bincount(table["group"][each], minlength=len(detected))
            for each in (is_met, is_met & (table["weight"] > 0))
        )
        basis = np.full(len(detected), None, object)
        if self._shortfall is None:
            is_sampled = unsampled <= _UNSAMPLED
            basis[is_sampled] = BORROWED
            basis[is_sampled & (drawn >= LEAST_PLOTS) & (off <= 1 + _IN_FRINGE * detected)] = ESTIMATED
        basis[is_census(ground, checked, np.bincount(table["group"], minlength=len(detected)))] = EXACT
        basis[observed_m2 == 0] = None

        figures = np.full((3, len(basis)), np.nan)
        figures[:, basis == EXACT] = (known + (ground - checked).detected)[basis == EXACT]
        for group, own in table[(basis == ESTIMATED)[table["group"]]].groupby("group"):
            each = estimate(ground[group], *_scanned(own), own["weight"].to_numpy())
            figures[:, group] = each.cars, each.low, each.high
        if (borrows := basis == BORROWED).any():
            lenders = table[table["group"] == groups.count] if drawn[-1] >= LEAST_PLOTS else self._whole_plots
            lenders = lenders[lenders["weight"] > 0]
            own_sums = ground[borrows], checked[borrows], known[borrows]
            figures[:, borrows] = borrow(*own_sums, *_scanned(lenders), lenders["weight"].to_numpy())

        cars, low, high = figures[:, :-1]
        total = None if basis[-1] is None else Estimate(*figures[:, -1].tolist())
        obstacle = self._obstacle(bool(is_seen.any()), unsampled[-1])
        return Correction(cars, low, high, basis[:-1], plots[:-1], is_seen, total, basis[-1], obstacle)

    def _obstacle(self, is_any_seen: bool, unsampled: float) -> str:
        if not is_any_seen:
            return f"Only 0 checked plots of {self._name} lie in the zones, since none was observed. Give other zones."
        if self._shortfall:
            return f"{self._name} {self._shortfall}"
        return (
            f"{self._name} was drawn from other ground than is being counted in {self._scan.name}: {unsampled:.0%} of "
            "that ground or its cars had no chance of being drawn. Draw a sample of this ground, or give --zones that "
            "lie in the sampled part."
        )

    def _shifted(self, shapes: np.ndarray) -> np.ndarray:
        return shapely.transform(shapes, lambda xy: xy + self._shift) if np.any(self._shift) else shapes

    def _read(self) -> Iterator[Detections]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[Detections] = []
        count = 0
        for batch in Detections.batches(self._scan, self._wkt):
            count += len(batch.xy)
            kept = [*kept, batch] if count <= _KEPT_DETECTIONS else []
            yield batch
        self._kept = kept or None

    def _as_counted(self, batches: Iterable[Detections]) -> Iterator[Detections]:
        """Put what was held out in place of what was learnt, lay all on the groups, and leave out what is excluded."""

        def counted(found: Detections) -> Detections:
            found = replace(found, xy=found.xy + self._shift)
            return found[self._observed.holds_at(found.xy)]

        for batch in batches:
            yield counted(batch[~self._learnt.holds(batch.xy)])
        yield counted(self._held_out)

    def _marks_in_plots(self, found: Detections) -> pd.DataFrame:
        """Return the `x`, `y` and `plot` of the detections and the true cars in the plots, with what each adds."""
        true = self._plots.true_xy + self._shift
        marks = pd.DataFrame(np.vstack([found.xy, true]), columns=["x", "y"])
        marks["true"] = (marks.index >= len(found.xy)).astype(float)
        marks["detected"], marks["lean"] = (np.append(each, np.zeros(len(true))) for each in (found.is_car, found.lean))
        piece = plot_at(marks[["x", "y"]].to_numpy(), self._seen)
        return marks[piece >= 0].assign(plot=self._plot_of[piece[piece >= 0]])

    def _plot_table(self, groups: Groups, is_seen: np.ndarray) -> pd.DataFrame:
        """Return the sums of the part of each `plot` that is in each `group`."""
        mark, group = _with_total(*groups.members(self._marks[["x", "y"]].to_numpy()), is_seen)
        areas = groups.overlaps(self._seen, self._plot_of).rename(columns={"owner": "plot"})
        areas = areas[is_seen[areas["group"]]]
        parts = [self._marks.iloc[mark].assign(group=group), areas, areas.assign(group=groups.count)]
        return self._summed(pd.concat(parts))

    @cached_property
    def _whole_plots(self) -> pd.DataFrame:
        areas = pd.DataFrame({"plot": self._plot_of, "m2": shapely.area(self._seen)})
        return self._summed(pd.concat([self._marks, areas]).assign(group=0))

    def _summed(self, parts: pd.DataFrame) -> pd.DataFrame:
        table = parts.groupby(["group", "plot"], as_index=False).sum().astype({"group": int, "plot": int})
        return table.assign(share=table["m2"] / self._plots.plot_m**2, weight=self._weight[table["plot"]])

    @staticmethod
    def _sums(groups: Groups, is_seen: np.ndarray, reach: Reach, found: Detections) -> np.ndarray:
        """Return four rows: each group's cars, its `lean`, its cars beyond the sample, and those off its ground."""
        car, group = _with_total(*groups.members(found.xy), is_seen)
        counted, places = car[group == groups.count], np.zeros((2, len(found.xy)), bool)
        places[:, counted] = reach.place(found.xy[counted])
        values = found.is_car, found.lean, *(places & found.is_car)
        return np.array([np.bincount(group, each[car], groups.count + 1) for each in values])

    @cached_property
    def _recorded_ground(self) -> np.ndarray | None:
        read = read_sampled if self._plots.is_in_zones else recorded_ground
        return read(self._path, self._wkt)

    def _reach(self, groups: Groups) -> Reach:
        plots, sampled = self._plots, self._recorded_ground
        if self._shortfall:
            return Reach(groups, np.zeros(len(groups.ground), bool), np.empty(0, object), None)
        if sampled is None:
            among = (
                groups.seen_ground(self._observed)[0] if plots.is_in_zones else self._scan.ground("scanned", self._wkt)
            )
            sampled = inferred_ground(*plots.first_draw, plots.plot_m, among)
        return Reach.of(groups, self._observed, self._shifted(sampled), has_fringe=plots.is_in_zones)


class ZoneCorrection(NamedTuple):
    """The parts of a `Correction` that has a total."""

    total: Estimate
    rows: dict[int, Estimate]
    basis: np.ndarray


def correct(
    scan: Scan, found: Detections, zones: Zones, path: FilePath, metric_wkt: str, shift: np.ndarray
) -> ZoneCorrection:
    """Correct what a scan has `found` in zones, and refuse a sample that cannot speak for them all."""
    corrector = Corrector(scan, path, zones.observed, found=found, metric_wkt=metric_wkt, shift=shift)
    correction = corrector.correct(ZoneGroups(zones))
    return ZoneCorrection(correction.require_total(), correction.rows, correction.basis)


def _held_out(
    near: Detections, plots: np.ndarray, marks: list[Mark | None], metric_wkt: str
) -> tuple[Locator, Detections]:
    """Return the plots that a model learnt from, and what it found there without having learnt."""
    held_out = {plot: mark["held_out"] for plot, mark in enumerate(marks) if mark and "held_out" in mark}
    listed = np.reshape([car for each in held_out.values() for car in each], (-1, 3))
    xy, score = shapely.get_coordinates(from_degrees(listed[:, :2].tolist(), metric_wkt)), listed[:, 2]
    learnt, found = Locator(plots[list(held_out)]), replace(near, xy=xy, score=score, is_car=score >= near.min_score)
    # Where the scan shows no doubtful detections, those of the plots would have nothing to be set against.
    return learnt, found[learnt.holds(xy) & (found.is_car | near.has_doubtful)]


def _with_total(car: np.ndarray, group: np.ndarray, is_seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the pairs of a car and an observed group, and pair each of those cars once with the total."""
    car, group = car[is_seen[group]], group[is_seen[group]]
    once = np.flatnonzero(np.bincount(car))
    return np.append(car, once), np.append(group, np.full(len(once), len(is_seen)))


def _by_group(table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table.groupby("group").sum().reindex(range(count), fill_value=0)


def _scanned(table: pd.DataFrame) -> tuple[Scanned, np.ndarray]:
    detected, share, lean, true = table[_SUMS].to_numpy(float).T
    return Scanned(detected, share, lean), true
