"""Trains the cascade of ElMikaty and Stathaki."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tilecar.core.car import CAR_M
from tilecar.detector.model import Model
from tilecar.detector.papers.elmikaty.descriptor import CellDescriptor, sizes
from tilecar.detector.papers.elmikaty.gradient_template import GradientTemplate, UprightGradients
from tilecar.detector.papers.elmikaty.layouts import FINE, layout
from tilecar.detector.papers.elmikaty.oriented_cells import OrientedCells
from tilecar.detector.papers.elmikaty.window_tests import WINDOW_PX, CovarianceTest, HistogramTest, TextureTest
from tilecar.detector.papers.rbf_svm import RbfSvm
from tilecar.detector.papers.windows import SlidingWindows
from tilecar.detector.papers.zhu.activation import Activation
from tilecar.detector.stage import Stage
from tilecar.learning.classifiers import cross_validate, fit_linear_svm, fit_rbf_svm
from tilecar.learning.finishing import finish
from tilecar.learning.mining import Round, keeping, mine
from tilecar.learning.samples import Samples
from tilecar.learning.scenes import Scene, group_folds
from tilecar.learning.sheets import Cutouts, cut_out

GSD_M, PRINTED_GSD_M = 0.1, 0.08
_CARS = 8000
_VARIED = 0.4
"""The share of the cars and scenes that is made to look as if other cameras had taken it."""
_TEST_RECALL, _PRINTED_TEST_RECALL = 0.998, 0.98
"""The share of cars that each window test is to keep. Their grey levels differ by survey, and the template is cheap."""
_EPSILON = 0.3
_TEMPLATE_ROUNDS = (Round(100, 0.01, 16_000),)
_TEMPLATE_RECALL = 0.975
_SCREEN_RECALL = 0.96
"""The shares of single windows on a car that the template and the first SVM keep. Each car has many."""
_PRINTED_C = (15.0, 0.1, 0.003, 0.0003, 0.00003)
_C = (0.001, 0.0002, 0.00004)
_MINING_C = 0.0003
_RBF_SAMPLES, _RBF_AXES, _RBF_C, _RBF_WIDTH = 24_000, 112, 2.0, 0.9
_RBF_SHARE = 0.65
"""The weight of the RBF SVM's margin in the score. The rest is the linear SVM's."""
_OVERLAPS = (0.5, 0.3, 0.15, 0.05)


def _bound(values: np.ndarray, folds: np.ndarray, recall: float) -> float:
    """Return the highest lower bound that keeps `recall` of the cars, whichever fold is left out."""
    rests = [values[folds != fold] for fold in np.unique(folds)]
    return min(float(np.quantile(each, 1 - recall)) for each in [values, *rests] if len(each))


def _fit_tests(cars: Cutouts, folds: np.ndarray, *, as_printed: bool) -> tuple[list[Stage], Cutouts]:
    """Fit the window tests. Also return the cars whose orientation comes out near enough, with that orientation."""
    covariance = CovarianceTest(0) if as_printed else CovarianceTest(0, epsilon=_EPSILON, side_px=32)
    measures = [
        (HistogramTest(0).measure(*sheet), TextureTest(0).measure(*sheet), *covariance.measure(*sheet))
        for sheet in cars.sheets()
    ]
    distance, texture, value, angle = map(np.concatenate, zip(*measures, strict=True))
    bound = partial(_bound, folds=folds, recall=_PRINTED_TEST_RECALL if as_printed else _TEST_RECALL)
    tests = [
        HistogramTest(bound(distance)),
        TextureTest(-bound(-texture), 0 if as_printed else bound(texture)),
        replace(covariance, least=bound(value)),
    ]
    return tests, replace(cars, angle=angle)[np.abs(np.sin(angle - cars.angle)) < np.sin(np.radians(25))]


def _fit_last_svm(samples: Samples, rng: np.random.Generator) -> RbfSvm:
    """Fit an RBF SVM to the main axes of the oriented cells, which come first, and the fine cells' own levels."""
    samples = samples[rng.permutation(len(samples.is_car))[:_RBF_SAMPLES]]
    count = samples.features.shape[1]
    used = np.r_[: count - sum(sizes(with_greys=True).values()), count - 2 * layout(*FINE).areas.shape[1] : count]
    mean, features = samples.features.mean(0), samples.features[:, used]
    spread = features.std(0) + 1e-3
    features = (features - mean[used]) / spread
    axes = np.linalg.eigh(features.T @ features)[1][:, -_RBF_AXES:]
    svm = fit_rbf_svm(replace(samples, features=features @ axes), _RBF_C, _RBF_WIDTH)
    scaling = np.zeros((count, svm.scaling.shape[1]), np.float32)
    scaling[used] = axes / spread[:, None] @ svm.scaling
    return replace(svm, mean=mean, scaling=scaling)


def fit(training: Sequence[Scene], validation: Sequence[Scene], seed: int, *, as_printed: bool = False) -> Model:
    """Train on mirrored cars and mined negatives. `as_printed` leaves out the departures from the paper."""
    rng, scene_folds, varied = np.random.default_rng(seed), group_folds(training, 3), 0 if as_printed else _VARIED
    cars = cut_out(training, (88, 88), _CARS, rng, jitter_px=2, turn=None, varied=varied).with_mirror_images()
    tests, cars = _fit_tests(cars, scene_folds[cars.scene], as_printed=as_printed)
    car_px = CAR_M[0] / training[0].gsd_m, CAR_M[1] / training[0].gsd_m
    stages: list[Stage] = [SlidingWindows((WINDOW_PX, WINDOW_PX), (4, 4), car_px), *tests]
    descriptors: list[Stage] = []
    fit_quickly = partial(fit_linear_svm, c=_MINING_C)

    def add(descriptor: Stage, rounds: Sequence[Round], recall: float) -> Samples:
        stages.append(descriptor)
        descriptors.append(descriptor)
        samples = mine(stages, cars.samples(descriptors), training, fit_quickly, rounds, rng, varied)
        trial = samples[rng.permutation(len(samples.is_car))[:9000]]
        c = cross_validate(fit_linear_svm, _PRINTED_C if as_printed else _C, trial, scene_folds[trial.scene])
        stages.append(keeping(fit_linear_svm(samples, c), samples, recall))
        return samples

    if as_printed:
        rounds = [Round(150, 0.002, 8000), Round(200, 0.02, 10_000), Round(200, 0.1, 12_000)]
        add(CellDescriptor(with_greys=False), rounds, 0.9)
    else:
        upright = UprightGradients(_EPSILON)
        samples = mine(
            [*stages, upright], cars.samples([upright]), training, fit_quickly, _TEMPLATE_ROUNDS, rng, varied
        )
        stages.append(GradientTemplate(_EPSILON, keeping(fit_quickly(samples), samples, _TEMPLATE_RECALL)))
        add(OrientedCells(), [Round(80, 0.3, 8000), Round(120, 1, 10_000)], _SCREEN_RECALL)
        samples = add(CellDescriptor(with_greys=True), [Round(120, 1, 6000), Round(500, 1, 14_000)], 0.97)
        stages.append(Activation(_fit_last_svm(samples, rng), _RBF_SHARE))
    return finish("elmikaty", stages, validation, _OVERLAPS)
