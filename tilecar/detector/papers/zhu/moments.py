"""The odd-Gabor moments (section 3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilecar.detector.papers.kernel import kernel
from tilecar.detector.papers.runs import runs_of
from tilecar.detector.papers.windows import origins
from tilecar.detector.papers.zhu.gabor import odd_responses
from tilecar.detector.stage import Candidates, Stage, View, require


def sign_masks(shape: tuple[int, int], *, with_sine: bool) -> np.ndarray:
    """Return where the angular radial transform's basis functions are positive (Eq. 7 and 8). The first always is."""
    y, x = ((np.arange(side) + 0.5) / side * 2 - 1 for side in shape)
    rho, theta = np.hypot(x, y[:, None]), np.arctan2(y[:, None], x)
    angular = [np.cos(p * theta) for p in range(6)] + [np.sin(p * theta) for p in range(1, 6) if with_sine]
    return np.array([np.cos(np.pi * order * rho) * wave > 1e-9 for order in range(3) for wave in angular])


@kernel
def _moments(
    first: np.ndarray,
    second: np.ndarray,
    windows: np.ndarray,
    shape: tuple[int, int],
    spans: np.ndarray,
    ends: np.ndarray,
    areas: np.ndarray,
    apart: bool,
) -> np.ndarray:
    """Return each window's moments. `spans` are the masks' runs in its running sums, and `ends` divide them by mask."""
    (rows, cols), masks = shape, len(areas)
    out = np.empty((len(windows), 1 + apart, 2 * masks - 1), np.float32)
    maps, sums = np.empty((3, cols), np.float32), np.zeros((rows * (cols + 1), 2))
    for n in range(len(windows)):
        least, most = np.float32(1e30), np.float32(0)
        for row in range(rows):
            a, b = first[windows[n, 0] + row, windows[n, 1] :], second[windows[n, 0] + row, windows[n, 1] :]
            for col in range(np.uint64(cols)):
                maps[2, col] = energy = np.sqrt(a[col] * a[col] + b[col] * b[col])
                maps[0, col], maps[1, col] = abs(a[col]) if apart else energy, abs(b[col])
            one, other, at = 0.0, 0.0, np.uint64(row * (cols + 1) + 1)
            for col in range(np.uint64(cols)):
                one, other = one + maps[0, col], other + maps[1, col]
                sums[at + col, 0], sums[at + col, 1] = one, other
                least, most = min(least, maps[2, col]), max(most, maps[2, col])
        gain, flat = np.float32(255) / max(most - least, np.float32(1)), sums.reshape(-1)
        for mask in range(masks):
            one = other = 0.0
            for run in range(ends[mask], ends[mask + 1]):
                start, end = spans[run, 0], spans[run, 1]
                one += flat[end] - flat[start]
                other += flat[end + np.uint32(1)] - flat[start + np.uint32(1)]
            for which in range(1 + apart):
                out[n, which, mask] = (np.float32(other if which else one) - least * areas[mask]) * gain
                if mask:
                    out[n, which, masks - 1 + mask] = out[n, which, 0] - out[n, which, mask]
    return out.reshape(len(windows), -1)


@dataclass(frozen=True, eq=False)
class RadialMoments(Stage):
    """Sums each window's energy, mapped to 0–255, over the positive and negative parts of each basis function."""

    shape: tuple[int, int]
    sigma: float
    with_sine: bool = False
    """A departure: also use the imaginary parts. The real ones cannot tell the window's top from its bottom."""
    apart: bool = False
    """A departure: take the moments of the two responses' magnitudes, not of their joint energy."""

    def __post_init__(self) -> None:
        require(min(self.shape) > 0 and max(self.shape) <= 256 and 0 < self.sigma < 10, "the moments do not fit")

    @cached_property
    def _masks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        masks = sign_masks(self.shape, with_sine=self.with_sine)
        runs = runs_of(masks)
        ends = np.searchsorted(runs[:, 0], np.arange(len(masks) + 1)).astype(np.uint32)
        return 2 * (runs[:, 1:2] * (self.shape[1] + 1) + runs[:, 2:]), ends, masks.sum((1, 2)).astype(np.float32)

    def run(self, view: View, found: Candidates) -> Candidates:
        responses, windows = view.once(odd_responses, self.sigma), origins(view, found, self.shape)
        return found.described(_moments(*responses, windows, self.shape, *self._masks, bool(self.apart)))
