"""Fits the SVM, its calibration and the threshold."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from tilecar.detector.svm import Calibration, LinearSvm
from tilecar.learning.samples import Samples
from tilecar.results.matching import Curve


def fit_linear_svm(samples: Samples, c: float, weights: np.ndarray | None = None) -> LinearSvm:
    """Fit a linear SVM on standardised features, and fold the scaling into its weights."""
    mean, spread = samples.features.mean(0), samples.features.std(0)
    spread += 0.05 * spread.mean() + 1e-9
    svm = LinearSVC(C=c, dual=False, tol=1e-3).fit(
        (samples.features - mean) / spread, samples.is_car, weights
    )
    direction = svm.coef_[0] / spread
    return LinearSvm(direction.astype(np.float32), float(svm.intercept_[0] - direction @ mean))


def fit_calibration(margin: np.ndarray, is_hit: np.ndarray) -> Calibration:
    """Fit Platt's sigmoid to detections that the classifier was not trained on."""
    # Platt's softened targets keep the fit finite when the classes do not overlap.
    hits, misses = is_hit.sum(), (~is_hit).sum()
    target = np.where(is_hit, (hits + 1) / (hits + 2), 1 / (misses + 2))
    fit = LogisticRegression(C=1e4).fit(
        np.tile(margin, 2)[:, None],
        np.repeat([True, False], len(margin)),
        np.concatenate([target, 1 - target]),
    )
    return Calibration(float(fit.coef_[0, 0]), float(fit.intercept_[0]))


def best_threshold(curve: Curve, tolerance: float = 0.003) -> float:
    """Among the thresholds whose F1 is about the best, return the one whose count is nearest the truth."""
    good = np.flatnonzero(curve.f1 >= curve.f1.max() - tolerance)
    best = good[np.abs(curve.precision - curve.recall)[good].argmin()]
    return float(curve.score[best : best + 2].mean())
