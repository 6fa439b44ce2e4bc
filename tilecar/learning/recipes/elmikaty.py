"""Trains the cascade of ElMikaty and Stathaki."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tilecar.core.car import CAR_M
from tilecar.detector.model import Model
from tilecar.detector.papers.elmikaty.descriptor import CellDescriptor
from tilecar.detector.papers.elmikaty.oriented_cells import OrientedCells
from tilecar.detector.papers.elmikaty.window_tests import WINDOW_PX, CovarianceTest, HistogramTest, TextureTest
from tilecar.detector.papers.windows import SlidingWindows
from tilecar.detector.stage import Stage
from tilecar.learning.classifiers import cross_validate, fit_linear_svm
from tilecar.learning.finishing import finish
from tilecar.learning.mining import Round, mine
from tilecar.learning.scenes import Scene, group_folds
from tilecar.learning.sheets import Cutouts, cut_out

GSD_M = 0.08
WINDOWS = SlidingWindows((WINDOW_PX, WINDOW_PX), (4, 4), (CAR_M[0] / GSD_M, CAR_M[1] / GSD_M))
_CARS = 8000
_TEST_RECALL = 0.98
"""The share of cars that each window test is to keep."""
_SCREEN_RECALL = 0.95
"""The share of single windows on a car that the first SVM keeps. Each car has many."""
_C = (15.0, 0.1, 0.003, 0.0003, 0.00003)
_MINING_C = 0.0003
_OVERLAPS = (0.5, 0.3, 0.15, 0.05)


def _bound(values: np.ndarray, folds: np.ndarray) -> float:
    """Return the highest lower bound that keeps `_TEST_RECALL` of the cars, whichever fold is left out."""
    rests = [values[folds != fold] for fold in np.unique(folds)]
    return min(float(np.quantile(each, 1 - _TEST_RECALL)) for each in [values, *rests] if len(each))


def _fit_tests(cars: Cutouts, folds: np.ndarray, *, as_printed: bool) -> tuple[list[Stage], Cutouts]:
    """Fit the window tests. Also return the cars whose orientation comes out near enough, with that orientation."""
    covariance = CovarianceTest(0) if as_printed else CovarianceTest(0, epsilon=0.3, side_px=40)
    measures = [
        (HistogramTest(0).measure(*sheet), TextureTest(0).measure(*sheet), *covariance.measure(*sheet))
        for sheet in cars.sheets()
    ]
    distance, texture, value, angle = map(np.concatenate, zip(*measures, strict=True))
    tests = [
        HistogramTest(_bound(distance, folds)),
        TextureTest(-_bound(-texture, folds), 0 if as_printed else _bound(texture, folds)),
        replace(covariance, least=_bound(value, folds)),
    ]
    return tests, replace(cars, angle=angle)[np.abs(np.sin(angle - cars.angle)) < np.sin(np.radians(25))]


def fit(training: Sequence[Scene], validation: Sequence[Scene], seed: int, *, as_printed: bool = False) -> Model:
    """Train on mirrored cars and mined negatives. `as_printed` leaves out the departures from the paper."""
    rng, scene_folds = np.random.default_rng(seed), group_folds(training, 3)
    cars = cut_out(training, (88, 88), _CARS, rng, jitter_px=2, turn=None).with_mirror_images()
    tests, cars = _fit_tests(cars, scene_folds[cars.scene], as_printed=as_printed)
    stages: list[Stage] = [WINDOWS, *tests]
    descriptors: list[Stage] = []

    def add(descriptor: Stage, rounds: Sequence[Round], recall: float) -> None:
        stages.append(descriptor)
        descriptors.append(descriptor)
        samples = mine(stages, cars.samples(descriptors), training, partial(fit_linear_svm, c=_MINING_C), rounds, rng)
        trial = samples[rng.permutation(len(samples.is_car))[:12_000]]
        svm = fit_linear_svm(samples, cross_validate(fit_linear_svm, _C, trial, scene_folds[trial.scene]))
        stages.append(replace(svm, floor=float(np.quantile(svm.margin(samples.features)[samples.is_car], 1 - recall))))

    if as_printed:
        add(
            CellDescriptor(with_greys=False),
            [Round(150, 0.002, 8000), Round(200, 0.02, 10_000), Round(200, 0.1, 12_000)],
            0.9,
        )
    else:
        add(OrientedCells(), [Round(150, 0.002, 8000), Round(200, 0.03, 10_000)], _SCREEN_RECALL)
        add(CellDescriptor(with_greys=True), [Round(200, 0.05, 12_000), Round(300, 0.5, 14_000)], 0.9)
    return finish("elmikaty", stages, validation, _OVERLAPS)
