"""The linear SVM, and the calibration that turns any classifier's margin into a probability."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from tilecar.detector.stage import Candidates, Stage, View, require


@dataclass(frozen=True, eq=False)
class Classifier(Stage):
    """Scores candidates by their features."""

    floor: float = field(default=-math.inf, kw_only=True)
    """Candidates that score less are dropped."""

    def margin(self, features: np.ndarray) -> np.ndarray:
        """Return the score of each row of `features`: about 1 and up for cars, -1 and down for the rest."""
        raise NotImplementedError

    def run(self, view: View, found: Candidates) -> Candidates:
        score = self.margin(found.features)
        return replace(found, score=score)[score >= self.floor]


@dataclass(frozen=True, eq=False)
class LinearSvm(Classifier):
    """Scores each candidate by its signed distance from a hyperplane."""

    weights: np.ndarray
    bias: float

    def __post_init__(self) -> None:
        require(self.weights.ndim == 1, "the SVM's weights are not a vector")

    def margin(self, features: np.ndarray) -> np.ndarray:
        return (features @ self.weights).astype(float) + self.bias


@dataclass(frozen=True, eq=False)
class Calibration(Stage):
    """Platt's sigmoid."""

    slope: float
    offset: float

    def probability(self, margin: np.ndarray) -> np.ndarray:
        """Return the chance that a candidate with this margin is a car."""
        return 0.5 + 0.5 * np.tanh((self.slope * margin + self.offset) / 2)

    def run(self, view: View, found: Candidates) -> Candidates:
        return replace(found, score=self.probability(found.score))
