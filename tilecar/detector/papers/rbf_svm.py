"""The SVM with a Gaussian kernel, and its two-level form (Zhu et al., section 5)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilecar.detector.stage import require
from tilecar.detector.svm import Classifier

_KERNEL_VALUES = 1 << 16
"""How many are worked out at once, so that they stay in the cache."""


def _lifted(points: np.ndarray) -> np.ndarray:
    """Return each row a as (a, |a|², 1)."""
    return np.column_stack([points, np.einsum("ij,ij->i", points, points), np.ones(len(points), points.dtype)])


def _opposed(points: np.ndarray) -> np.ndarray:
    """Return each row b as a column (2b, -1, -|b|²), whose product with a lifted a is -|a - b|²."""
    return np.vstack([2 * points.T, -_lifted(points).T[:-3:-1]])


def gaussian_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return exp(-|a - b|²) for every row a of `first` and b of `second`."""
    return np.exp(_lifted(first) @ _opposed(second))


@dataclass(frozen=True, eq=False)
class RbfSvm(Classifier):
    """A weighted sum of Gaussians (Eq. 11)."""

    mean: np.ndarray
    scaling: np.ndarray
    """(features, d): takes centred features to the space where the kernel is exp(-distance²)."""
    vectors: np.ndarray
    """(n, d), in that space."""
    weights: np.ndarray
    bias: float

    def __post_init__(self) -> None:
        require(self.scaling.shape == (len(self.mean), self.vectors.shape[1]), "the SVM's scaling does not fit")
        require(self.weights.shape == (len(self.vectors),) and len(self.vectors), "the SVM's weights do not fit")

    @cached_property
    def _rows(self) -> int:
        return max(128, _KERNEL_VALUES // len(self.vectors))

    @cached_property
    def _columns(self) -> np.ndarray:
        return _opposed(self.vectors)

    def scaled(self, features: np.ndarray) -> np.ndarray:
        """Return features in the kernel's space."""
        return (features - self.mean) @ self.scaling

    def margin(self, features: np.ndarray) -> np.ndarray:
        margin = np.empty(len(features))
        for start in range(0, len(features), self._rows):
            batch = np.s_[start : start + self._rows]
            exponents = _lifted(self.scaled(features[batch])) @ self._columns
            margin[batch] = np.exp(exponents, out=exponents) @ self.weights
        return margin + self.bias


@dataclass(frozen=True, eq=False)
class TwoLevelSvm(Classifier):
    """Runs a small approximation on every candidate, and the whole SVM only on those that it cannot dismiss."""

    reduced: RbfSvm
    full: RbfSvm
    gate: float
    """The approximate margin below which a candidate is dismissed."""

    def margin(self, features: np.ndarray) -> np.ndarray:
        passes = self.reduced.margin(features) >= self.gate
        margin = np.full(len(features), -np.inf)
        margin[passes] = self.full.margin(features[passes])
        return margin
