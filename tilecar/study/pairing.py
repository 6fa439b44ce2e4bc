"""Pairs the cars of two flights by place."""

import numpy as np
from scipy.ndimage import convolve, maximum_filter
from scipy.spatial import KDTree

from tilecar.core.pairs import greedy_partners

MAX_SHIFT_M = 25.0
_SEARCH_M = 2 * MAX_SHIFT_M
"""Rows of bays echo a larger shift. Looking further shows that the echoes keep growing."""
_AGREE_M = 0.6
"""How far from a shift the offset of two cars may be, and still vote for it."""
_BIN_M = 0.2
_APART_M = 1.6
"""Peaks that are nearer than this are one. Bays are further apart."""
_RIVALS = 8
_PROBES = 20_000
_ALIGNED_M = 1.0
_LEAD, _LEAD_IF_ALIGNED = 2.5, 1.0
"""By how many standard errors a shift must beat every other. Most surveys are aligned, so that needs less proof."""


def survey_shift(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Return what to add to the second flight's metres to lay it on the first, or None if the cars do not tell.

    Parking spaces stay put, so among the offsets between nearby cars of the two flights, the shift is the commonest.
    But a row of bays fits itself nearly as well one bay further on, and few cars fit by chance. So the commonest
    offset counts only if it clearly beats the next ones, by McNemar's test on the cars that each finds a partner for.
    """
    probes = second[:: len(second) // _PROBES + 1]
    pairs = _tree(probes).sparse_distance_matrix(_tree(first), _SEARCH_M, output_type="ndarray")
    if not len(pairs):
        return None
    offsets = first[pairs["j"]] - probes[pairs["i"]]

    def settle(peak: np.ndarray) -> tuple[np.ndarray, set[int]]:
        """Move to the middle of a peak, and return that with the probes that vote for it."""
        near = np.flatnonzero((np.abs(offsets - peak) < _APART_M).all(1))
        for _ in range(5):
            voters = near[np.hypot(*(offsets[near] - peak).T) <= _AGREE_M + _BIN_M]
            peak = np.median(offsets[voters], axis=0) if len(voters) else peak
        return peak, set(pairs["i"][voters].tolist())

    (shift, voters), *others = sorted(map(settle, _peaks(offsets)), key=lambda peak: -len(peak[1]))
    rivals = [theirs for peak, theirs in others if np.hypot(*(peak - shift)) > _APART_M]
    lead = min((len(voters) - len(theirs)) / max(len(voters ^ theirs), 1) ** 0.5 for theirs in [set(), *rivals])
    size_m = np.hypot(*shift)
    return shift if size_m <= MAX_SHIFT_M and lead > (_LEAD_IF_ALIGNED if size_m < _ALIGNED_M else _LEAD) else None


def _peaks(offsets: np.ndarray) -> np.ndarray:
    """Return the few offsets that most others agree with, one for each peak."""
    side, reach = 2 * round(_SEARCH_M / _BIN_M) + 1, round(_AGREE_M / _BIN_M)
    bins = np.rint((offsets + _SEARCH_M) / _BIN_M).astype(int)
    counts = np.bincount(bins[:, 0] * side + bins[:, 1], minlength=side**2).reshape(side, side)
    disc = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1]) <= reach
    votes = convolve(counts, disc.astype(int), mode="constant")
    votes = votes + np.linspace(0, 0.5, side**2).reshape(side, side)  # so that a flat top has one highest point
    is_top = (votes == maximum_filter(votes, round(_APART_M / _BIN_M) + 1)) & (votes >= 1)
    return np.argwhere(is_top)[np.argsort(-votes[is_top])[: _RIVALS + 1]] * _BIN_M - _SEARCH_M


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def pair_up(first: np.ndarray, second: np.ndarray, tolerance_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the pairs within the tolerance, taken nearest first, with each car in at most one."""
    pairs = _tree(first).sparse_distance_matrix(_tree(second), tolerance_m, output_type="ndarray")
    is_sole = (np.bincount(pairs["i"])[pairs["i"]] == 1) & (np.bincount(pairs["j"])[pairs["j"]] == 1)
    rivals = pairs[~is_sole][np.argsort(pairs["v"][~is_sole], kind="stable")]
    partners = greedy_partners(rivals["i"], rivals["j"], len(first))
    partners[pairs["i"][is_sole]] = pairs["j"][is_sole]
    return np.flatnonzero(partners >= 0), partners[partners >= 0]
