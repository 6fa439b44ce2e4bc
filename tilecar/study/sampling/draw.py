"""Which cells become plots, and how many cells each checked plot then stands for."""

import json

import numpy as np
import pandas as pd

from tilecar.study.sampling.estimate import LEAST_PLOTS

_EMPTY_PLOT = 0.3
"""The errors allowed for in a plot without detections, as a share of those in the average plot."""
_DOUBT_IN_CARS = 5
"""One error that the scores foresee marks a plot out as much as this many detections do."""
_POWER = 0.75
"""Errors grow faster than the root of the number of cars, since they cluster, but slower than the number."""
_PLOTS_PER_STRATUM = 5
_IN_ORDER = 0.8
"""Checked plots are the first of their draw if they are this share of all up to the last of them."""


def claims(cars: np.ndarray, doubt: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return each cell's claim to a plot, from its cars, the errors that its scores foresee and its share of ground."""
    risk = cars + _DOUBT_IN_CARS * doubt
    return (risk + _EMPTY_PLOT * max(risk.sum() / share.sum(), 1) * share) ** _POWER


def zone_strata(
    overlap: pd.DataFrame, claim: np.ndarray, plots: int, have: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the zone in whose strata each cell is drawn, and the least number of plots for each of those zones.

    `overlap` has the `m2` in common of each `zone` and `cell`, and the zones `have` some plots already. If `plots` are
    enough, every zone gets what it needs for a figure of its own. If not, those too small to earn that are pooled.
    """
    cells = np.bincount(overlap.zone, minlength=len(have))
    needed = np.minimum(np.maximum(LEAST_PLOTS - have, 2), cells)
    # A cell goes to the zone that has most of it, but a zone that can be wholly checked takes all its cells.
    ranked = overlap.iloc[np.lexsort((overlap.m2, (cells <= needed)[overlap.zone]))].drop_duplicates(
        "cell", keep="last"
    )
    zone = np.full(len(claim), len(have))
    zone[ranked.cell] = ranked.zone
    least = np.minimum(np.append(needed, 2), np.bincount(zone, minlength=len(have) + 1))
    if least.sum() > plots:
        earned = np.bincount(zone, claim, len(least)) / claim.sum() * (plots - 2)
        least[:-1][earned[:-1] < LEAST_PLOTS] = 0
        least[-1] = 2
        zone[least[zone] == 0] = len(have)
    used, zone = np.unique(zone, return_inverse=True)
    return zone, least[used]


def draw(
    claim: np.ndarray,
    plots: int,
    rng: np.random.Generator,
    zone: np.ndarray | None = None,
    least: np.ndarray | int = 2,
) -> pd.DataFrame:
    """Pick `plots` cells at random within strata of `zone` and `claim`, more where the claim is higher.

    Returns the chosen cells' `stratum`, `stratum_plots` (all its cells) and `weight`, indexed by cell.
    """
    zone = np.zeros(len(claim), int) if zone is None else zone
    zones = np.split(np.argsort(zone, kind="stable"), np.cumsum(np.bincount(zone))[:-1])
    picks: list[pd.DataFrame] = []
    for cells, share in zip(zones, _allot(plots, zones, claim, least), strict=True):
        cells = cells[np.argsort(claim[cells], kind="stable")]
        count, size = max(1, share // _PLOTS_PER_STRATUM), claim[cells]
        level = np.minimum((np.cumsum(size) - size) * count // size.sum(), count - 1)
        level = level[np.searchsorted(size, size)]  # equal claims stay together
        strata = [cells[level == each] for each in np.unique(level)]
        for members, taken in zip(strata, _allot(share, strata, claim, 2), strict=True):
            columns = {"stratum": len(picks) + 1, "stratum_plots": len(members), "weight": len(members) / taken}
            picks.append(pd.DataFrame(columns, index=rng.choice(members, taken, replace=False)))
    table = pd.concat(picks)
    return table.iloc[rng.permutation(len(table))]  # so that any first few are a random sample too


def _allot(plots: int, groups: list[np.ndarray], claim: np.ndarray, least: np.ndarray | int) -> np.ndarray:
    """Share plots among groups of cells by their total claim: `least` at least, and no more than a group has."""
    room, total = np.array([len(group) for group in groups]), np.array([claim[group].sum() for group in groups])
    shares = np.minimum(room, np.minimum(least, plots))
    for _ in range(min(plots, room.sum()) - shares.sum()):
        shares[np.where(shares < room, total / (shares + 0.5), -1).argmax()] += 1
    return shares


def weights(design: pd.DataFrame, usable: np.ndarray) -> np.ndarray:
    """Return how many cells each plot stands for, or 0 if it speaks only for itself.

    `design` has a row for every plot, checked or not, with the columns `plot`, `draw`, `stratum`, `stratum_plots`,
    `strata` and `earlier`.

    A later draw is made among the cells that are left. With the earlier plots on its ground, each standing for
    itself, it is a second sample of that ground (Des Raj's estimator). The two are mixed by their precision.
    """
    weight, number, draws = np.zeros(len(design)), design["plot"].to_numpy(), design["draw"].to_numpy()
    for each in np.unique(draws):
        own = draws == each
        new = _weights_in_draw(design[own], usable[own])
        if not new.any():
            continue
        listed = design["earlier"][own].dropna()
        before = (draws < each) & (np.isin(number, json.loads(listed.iloc[0])) if len(listed) else True)
        old, trust = before & (weight > 0), 1.0
        if old.any():
            left = design["stratum_plots"][own].groupby(design["stratum"][own]).first().sum()
            spread_old, spread_new = _spread(left + before.sum(), old.sum()), _spread(left, np.count_nonzero(new))
            trust = spread_old / (spread_old + spread_new)
            weight[old] = (1 - trust) * weight[old] + trust * before.sum() / old.sum()
        weight[own] = np.where(new > 0, np.maximum(trust * new, 1), 0)
    return weight


def _spread(cells: float, plots: int | np.integer) -> float:
    """Return the variance of a total from a simple random sample, for cells of variance 1."""
    return cells * max(cells - plots, 0) / plots


def _weights_in_draw(design: pd.DataFrame, usable: np.ndarray) -> np.ndarray:
    """A stratum's usable plots stand in for its others.

    While some stratum has none, they can speak for it only if they came up by chance, as the first of the draw.
    """
    stratum = np.unique(design["stratum"], return_inverse=True)[1]
    cells, drawn, found = design["stratum_plots"].to_numpy(), np.bincount(stratum), np.bincount(stratum, usable)
    if np.count_nonzero(found) >= max(len(found), design["strata"].fillna(0).max()):
        return usable * cells / found[stratum]
    number = design["plot"].to_numpy()
    if usable.any() and not usable.all() and usable.sum() >= _IN_ORDER * (number[usable].max() - number.min() + 1):
        return usable * cells / drawn[stratum] / usable.mean()
    return np.zeros(len(design))
