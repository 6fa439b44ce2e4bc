"""Which of the resolutions on offer serves a model."""

from collections.abc import Sequence

COARSEST_M, FINEST_M = 0.40, 0.003
"""The pixels that can be scanned at all."""
_SERVES = 1.6
"""A model loses nothing on pixels up to this many times its own. This chooses among the levels of a service, the
overviews of a file and the levels of JPEG 2000."""
SLACK = 1.02
"""What a CRS's scale adds to a round pixel size."""
_NEEDLESS = 8
"""Pixels this many times finer than those that serve are not worth fetching."""


def serving_m(gsd_m: float) -> float:
    """Return the size of the coarsest pixels that serve a model."""
    return min(_SERVES * gsd_m, COARSEST_M)


def by_preference(pixels_m: Sequence[float], gsd_m: float) -> list[int]:
    """Return the numbers of the levels to try, in order.

    First comes the coarsest that serves the model, then the coarser ones that still show cars, then finer ones.
    If all are too coarse, it is the finest alone.
    """
    limit_m, coarsest_m = serving_m(gsd_m), COARSEST_M * 1.01
    order = sorted((number for number, size in enumerate(pixels_m) if size > 0), key=pixels_m.__getitem__)
    serving = [number for number in reversed(order) if pixels_m[number] <= limit_m]
    coarser = [number for number in order if limit_m < pixels_m[number] <= coarsest_m]
    finer = [number for number in serving[1:] if pixels_m[number] * _NEEDLESS > limit_m]
    return serving[:1] + coarser + finer or order[:1]
