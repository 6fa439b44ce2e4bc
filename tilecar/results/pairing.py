"""Pairs the cars of two flights by place."""

import numpy as np
from scipy.spatial import KDTree

MAX_SHIFT_M = 4.0
_AGREE_M = 0.6
_SAMPLE = 20_000


def survey_shift(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return what to add to the second flight's metres to lay it on the first: zero, unless the cars clearly say so.

    Parking spaces stay put, so among the offsets between nearby cars of the two flights, the shift is the commonest.
    """
    if min(len(first), len(second)) < 10:
        return np.zeros(2)
    probes = second[:: len(second) // _SAMPLE + 1]
    pairs = KDTree(probes).sparse_distance_matrix(_tree(first), MAX_SHIFT_M, output_type="ndarray")
    offsets = (first[pairs["j"]] - probes[pairs["i"]])[:: len(pairs) // _SAMPLE + 1]
    if len(offsets) < 10:
        return np.zeros(2)
    tree, tries = KDTree(offsets), offsets[:: len(offsets) // 1000 + 1]
    votes = tree.query_ball_point(tries, _AGREE_M, return_length=True)
    by_chance = len(offsets) * (_AGREE_M / MAX_SHIFT_M) ** 2
    if votes.max() < max(8, by_chance + 5 * by_chance**0.5):
        return np.zeros(2)
    # Rows of bays repeat the peak one bay further on. Of about equal peaks, the smallest shift is the likeliest.
    peaks = tries[votes >= votes.max() - 2 * votes.max() ** 0.5]
    shift = peaks[np.hypot(*peaks.T).argmin()]
    for _ in range(5):
        shift = np.median(offsets[tree.query_ball_point(shift, _AGREE_M)], axis=0)
    return shift


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def pair_up(first: np.ndarray, second: np.ndarray, tolerance_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the pairs within the tolerance, taken nearest first, with each car in at most one."""
    pairs = _tree(first).sparse_distance_matrix(_tree(second), tolerance_m, output_type="ndarray")
    pairs = pairs[np.argsort(pairs["v"], kind="stable")]
    partner, is_taken = [-1] * len(first), [False] * len(second)
    for i, j in zip(pairs["i"].tolist(), pairs["j"].tolist(), strict=True):
        if partner[i] < 0 and not is_taken[j]:
            partner[i], is_taken[j] = j, True
    partners = np.array(partner, int)
    return np.flatnonzero(partners >= 0), partners[partners >= 0]
