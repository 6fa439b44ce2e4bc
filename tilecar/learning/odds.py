"""How often each scene is drawn in training, so that no one survey or car park crowds out the rest."""

from collections.abc import Sequence

import numpy as np

from tilecar.learning.scenes import Scene

_SHARP_M = 0.18
_COARSE_M = 0.28


def evened(scenes: Sequence[Scene], amounts: np.ndarray) -> np.ndarray:
    """Return a weight for each of the cars, candidates or square metres of which each scene has some amount.

    A survey's share grows as the square root of its amount, and so does a scene's within its survey. Sharp imagery
    counts more, since it can be made soft, while soft imagery cannot be made sharp.
    """
    survey, source_m = np.array([(scene.survey, scene.source_m) for scene in scenes]).T
    survey, share = survey.astype(int), np.sqrt(amounts)
    share *= (np.sqrt(np.bincount(survey, amounts)) / np.maximum(np.bincount(survey, share), 1e-9))[survey]
    share *= np.select([source_m < _SHARP_M, source_m > _COARSE_M], [1.8, 0.7], 1)
    return share / share.sum() / np.maximum(amounts, 1)
