"""Fits the SVMs, their calibration and the threshold."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tilecar.core.errors import ModelError
from tilecar.detector.papers.rbf_svm import RbfSvm
from tilecar.detector.svm import Calibration, Classifier, LinearSvm
from tilecar.learning.samples import Samples
from tilecar.study.accuracy.matching import Curve

log = logging.getLogger(__name__)

T = TypeVar("T")


def fit_linear_svm(samples: Samples, c: float, weights: np.ndarray | None = None) -> LinearSvm:
    """Fit a linear SVM with squared hinge loss on standardised features, and fold the scaling into its weights.

    It is solved in the primal on the features as they are, since liblinear would copy them at four times the size.
    """
    features, sign = samples.features, np.where(samples.is_car, 1.0, -1.0)
    scaler = StandardScaler()
    for start in range(0, len(features), 2000):
        scaler.partial_fit(features[start : start + 2000])
    spread = np.sqrt(scaler.var_)
    spread += 0.05 * spread.mean() + 1e-9
    costs = c * (np.ones(len(sign)) if weights is None else weights)

    def unfold(solution: np.ndarray) -> LinearSvm:
        direction = (solution[:-1] / spread).astype(np.float32)
        return LinearSvm(direction, float(solution[-1] - direction @ scaler.mean_))

    def objective(solution: np.ndarray) -> tuple[float, np.ndarray]:
        slack = np.maximum(1 - sign * unfold(solution).margin(features), 0)
        pull = -2 * costs * slack * sign
        gradient = (pull.astype(np.float32) @ features - pull.sum() * scaler.mean_) / spread + solution[:-1]
        return solution[:-1] @ solution[:-1] / 2 + costs @ slack**2, np.append(gradient, pull.sum())

    options = {"maxiter": 150 if features.size > 2e7 else 500, "ftol": 1e-6, "maxcor": 30}
    return unfold(minimize(objective, np.zeros(len(spread) + 1), jac=True, method="L-BFGS-B", options=options).x)


def fit_rbf_svm(samples: Samples, c: float, width: float) -> RbfSvm:
    """Fit an SVM with a Gaussian kernel on half-whitened features. `width` is relative to their spread."""
    mean = samples.features.mean(0)
    variance, axes = np.linalg.eigh(np.cov(samples.features.T))
    used = variance > 1e-7 * variance[-1]
    scaling = axes[:, used] / variance[used] ** 0.4
    scaling = (scaling / (width * np.sqrt(2 * np.sum(variance[used] ** 0.2)))).astype(np.float32)
    svm = SVC(C=c, gamma=1, cache_size=1000).fit((samples.features - mean) @ scaling, samples.is_car)
    vectors, weights = svm.support_vectors_.astype(np.float32), svm.dual_coef_[0].astype(np.float32)
    return RbfSvm(mean, scaling, vectors, weights, float(svm.intercept_[0]))


def cross_validate(
    fit: Callable[[Samples, T], Classifier], choices: Sequence[T], samples: Samples, folds: np.ndarray
) -> T:
    """Return the choice whose classifiers rank the samples of unseen folds best. The first wins ties."""
    totals = np.zeros(len(choices))
    for fold in np.unique(folds):
        known, unseen = samples[folds != fold], samples[folds == fold]
        if all(0 < part.is_car.sum() < len(part.is_car) for part in (known, unseen)):
            totals += [
                average_precision_score(unseen.is_car, fit(known, each).margin(unseen.features)) for each in choices
            ]
    log.info(
        "cross-validation: %s",
        dict(zip(choices, (totals / len(np.unique(folds))).round(4).tolist(), strict=True)),
    )
    return choices[int(totals.argmax())]


def calibrate(margin: np.ndarray, is_hit: np.ndarray, threshold: float) -> tuple[Calibration, float]:
    """Fit Platt's sigmoid to detections that the classifier was not trained on.

    Also return `threshold` as a round probability, to which the sigmoid is nudged so that both cut alike.
    """
    # Two made-up detections at either end keep the curve rising when nearly all the real ones are hits.
    margin, is_hit = np.append(margin, [-2, -2, 2, 2]), np.append(is_hit, [False, False, True, True])
    # Platt's softened targets keep the fit finite when the classes do not overlap.
    target = np.where(is_hit, (is_hit.sum() + 1) / (is_hit.sum() + 2), 1 / ((~is_hit).sum() + 2))
    fit = LogisticRegression(C=1e4).fit(
        np.tile(margin, 2)[:, None], np.repeat([True, False], len(margin)), np.concatenate([target, 1 - target])
    )
    slope = float(fit.coef_[0, 0])
    if slope <= 0:
        raise ModelError("The trained model cannot tell the held-back cars from the rest. Label more cars.")
    min_score = round(float(np.clip(expit(slope * threshold + fit.intercept_[0]), 0.06, 0.99)), 2)
    return Calibration(slope, float(logit(min_score)) - slope * threshold), min_score


def best_threshold(curve: Curve, tolerance: float) -> float:
    """Among the thresholds whose F1 is about the best, return the one whose count is nearest the truth."""
    good = np.flatnonzero(curve.f1 >= curve.f1.max() - tolerance)
    best = good[np.abs(curve.precision - curve.recall)[good].argmin()]
    return float(curve.score[best : best + 2].mean())
