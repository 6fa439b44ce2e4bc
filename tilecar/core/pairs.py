"""One-to-one matching of two sets."""

import numpy as np


def greedy_partners(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Take candidate pairs of indices in their order, passing over those with a member that is already taken.

    Returns the partner of each of the `count` members of the first set, or -1.
    """
    partners, is_taken = [-1] * count, [False] * (int(second.max(initial=-1)) + 1)
    for i, j in zip(first.tolist(), second.tolist(), strict=True):
        if partners[i] < 0 and not is_taken[j]:
            partners[i], is_taken[j] = j, True
    return np.array(partners, int)
