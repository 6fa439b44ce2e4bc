"""The eigenvalues of the covariance of a block of four cells.

At most four are not zero, and they are those of the cells' 4×4 Gram matrix. Jacobi rotations find them without
a branch, so the processor works on many blocks at once.
"""

from typing import Any

import numpy as np

from tilecar.detector.papers.elmikaty.lanes import LANES, dot
from tilecar.detector.papers.kernel import inlined, kernel

COLUMNS = 224
"""Room for the blocks of one window."""

_Six = tuple[float, float, float, float, float, float]
_Ten = tuple[Any, ...]
_TINY = np.float32(1e-12)


@inlined
def add_gram_matrices(cells: np.ndarray, blocks: np.ndarray, grams: np.ndarray, first: int) -> None:
    """Add the upper triangle of each block's Gram matrix to a column of `grams` (10, n), from `first` on.

    `cells` is (n, `LANES`).
    """
    for block in range(len(blocks)):
        a, b, c, d = (
            blocks[block, 0] * LANES,
            blocks[block, 1] * LANES,
            blocks[block, 2] * LANES,
            blocks[block, 3] * LANES,
        )
        n = np.uint64(first + block)
        grams[0, n] += dot(cells, a, a)
        grams[1, n] += dot(cells, a, b)
        grams[2, n] += dot(cells, a, c)
        grams[3, n] += dot(cells, a, d)
        grams[4, n] += dot(cells, b, b)
        grams[5, n] += dot(cells, b, c)
        grams[6, n] += dot(cells, b, d)
        grams[7, n] += dot(cells, c, c)
        grams[8, n] += dot(cells, c, d)
        grams[9, n] += dot(cells, d, d)


@inlined
def _rotate(pp: float, qq: float, pq: float, rp: float, rq: float, sp: float, sq: float) -> _Six:
    """Turn the plane (p, q) so that `pq` becomes zero."""
    half_gap = (qq - pp) * np.float32(0.5)
    tan = pq / (half_gap + np.copysign(np.sqrt(half_gap * half_gap + pq * pq + _TINY * _TINY), half_gap))
    cos = np.float32(1) / np.sqrt(np.float32(1) + tan * tan)
    sin = tan * cos
    return (
        pp - tan * pq,
        qq + tan * pq,
        cos * rp - sin * rq,
        sin * rp + cos * rq,
        cos * sp - sin * sq,
        sin * sp + cos * sq,
    )


@inlined
def _round(
    aa: float,
    ab: float,
    ac: float,
    ad: float,
    bb: float,
    bc: float,
    bd: float,
    cc: float,
    cd: float,
    dd: float,
) -> _Ten:
    """Clear `ab` and `cd`, then rename b, c and d so that three rounds visit every pair."""
    aa, bb, ac, bc, ad, bd = _rotate(aa, bb, ab, ac, bc, ad, bd)
    cc, dd, ac, ad, bc, bd = _rotate(cc, dd, cd, ac, ad, bc, bd)
    return aa, ac, ad, np.float32(0), cc, np.float32(0), bc, dd, bd, bb


@kernel
def eigenvalues(grams: np.ndarray) -> None:
    """Replace the first four rows of `grams` (10, `COLUMNS`) by the eigenvalues: falling, and L2-normalised."""
    g, row = (
        grams.reshape(-1),
        COLUMNS,
    )  # a fixed stride lets the compiler see that the columns are independent
    for n in range(COLUMNS):
        s = np.float32(1) / (g[n] + g[n + 4 * row] + g[n + 7 * row] + g[n + 9 * row] + _TINY)
        m = (
            g[n] * s, g[n + row] * s, g[n + 2 * row] * s, g[n + 3 * row] * s, g[n + 4 * row] * s,
            g[n + 5 * row] * s, g[n + 6 * row] * s, g[n + 7 * row] * s, g[n + 8 * row] * s, g[n + 9 * row] * s,
        )  # fmt: skip
        m = _round(*_round(*_round(*_round(*_round(*m)))))  # written out, since a loop here is not vectorised
        m = _round(*_round(*_round(*_round(*_round(*m)))))
        a, b, c, d = max(m[0], m[4]), min(m[0], m[4]), max(m[7], m[9]), min(m[7], m[9])
        a, b, c, d = max(a, c), max(b, d), min(a, c), min(b, d)
        s = np.float32(1) / np.sqrt(a * a + b * b + c * c + d * d + _TINY)
        g[n], g[n + row], g[n + 2 * row], g[n + 3 * row] = a * s, max(b, c) * s, min(b, c) * s, d * s
