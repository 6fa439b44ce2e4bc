"""Arithmetic on whole-pixel windows that `rasterio.windows` lacks. A window may lie partly outside its raster."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise, product

import numpy as np
from affine import Affine
from rasterio.errors import WindowError
from rasterio.windows import Window, intersection

from tilecar.core.grid import apply


def between(rows: Iterable[int], cols: Iterable[int]) -> Window:
    """Return the window over rows and columns, each given as (start, stop)."""
    (top, bottom), (left, right) = rows, cols
    return Window(left, top, right - left, bottom - top)


def shape_of(window: Window) -> tuple[int, int]:
    """Return the shape of an array that holds a window."""
    return window.height, window.width


def shared(first: Window, second: Window) -> Window | None:
    """Return what two windows have in common."""
    try:
        return intersection(first, second)
    except WindowError:
        return None


def relative(window: Window, outer: Window) -> Window:
    """Return a window counted from the corner of `outer`."""
    return Window(window.col_off - outer.col_off, window.row_off - outer.row_off, window.width, window.height)


def index_in(window: Window, outer: Window) -> tuple[slice, slice]:
    """Return the index of a window in an array that holds `outer`."""
    return relative(window, outer).toslices()


def grown(window: Window, margin: int) -> Window:
    """Return a window with a margin on every side."""
    left, top, width, height = window.flatten()
    return Window(left - margin, top - margin, width + 2 * margin, height + 2 * margin)


def transformed(window: Window, transform: Affine, margin: float) -> Window:
    """Return the smallest window that holds another once it is transformed, with a margin."""
    rows, cols = window.toranges()
    points = apply(transform, np.array([(col, row) for row in rows for col in cols], float))
    (left, top), (right, bottom) = points.min(0) - margin, points.max(0) + margin
    return between((math.floor(top), math.ceil(bottom)), (math.floor(left), math.ceil(right)))


def cut(window: Window, row_edges: Iterable[int], col_edges: Iterable[int]) -> Iterator[Window]:
    """Cut a window along rows and columns. Those that lie outside it are ignored."""
    rows, cols = (
        pairwise([start, *(edge for edge in edges if start < edge < stop), stop])
        for (start, stop), edges in zip(window.toranges(), (row_edges, col_edges), strict=True)
    )
    return (between(*each) for each in product(rows, cols))


def without(window: Window, holes: Iterable[Window]) -> list[Window]:
    """Return windows that together are `window` less the holes."""
    parts = [window]
    for hole in holes:
        pieces = (cut(part, *hole.toranges()) if shared(part, hole) else [part] for part in parts)
        parts = [piece for each in pieces for piece in each if not shared(piece, hole)]
    return parts
