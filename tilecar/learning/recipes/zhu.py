"""Trains the cascade of Zhu, Zhao and Lu."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from tilecar.core.car import CAR_M
from tilecar.core.image import Image
from tilecar.detector.model import Model
from tilecar.detector.papers.rbf_svm import RbfSvm, TwoLevelSvm
from tilecar.detector.papers.windows import SlidingWindows
from tilecar.detector.papers.zhu.activation import Activation
from tilecar.detector.papers.zhu.cues import corners, edges
from tilecar.detector.papers.zhu.energy_template import EnergyLevels, EnergyTemplate
from tilecar.detector.papers.zhu.moments import RadialMoments
from tilecar.detector.papers.zhu.templates import AreaTemplates, Cue
from tilecar.detector.papers.zhu.texture import TextureModel
from tilecar.detector.stage import Stage, View
from tilecar.learning.classifiers import cross_validate, fit_linear_svm, fit_rbf_svm
from tilecar.learning.finishing import finish
from tilecar.learning.mining import Round, keeping, mine
from tilecar.learning.reduced_set import two_levels
from tilecar.learning.samples import Samples
from tilecar.learning.scenes import Scene, group_folds
from tilecar.learning.sheets import Cutouts, cut_out

GSD_M = PRINTED_GSD_M = 0.2
_EDGE_SHARE, _CORNER_SHARE = 0.25, 0.7
_SIGMA = math.pi
_CARS = 3000
_SVM_CHOICES = ((3.0, 0.7), (10.0, 1.0), (3.0, 0.5), (10.0, 1.5))
"""C, and the kernel's width."""
_ENERGY_ROUNDS, _ENERGY_C = (Round(70, 0.006, 14_000),), 0.0003
_ENERGY_RECALL = 0.9
"""The share of single windows on a car that the energy template keeps. Each car has several."""


@dataclass(frozen=True)
class Setup:
    """What depends on the view. The paper's own is from the side."""

    windows: SlidingWindows
    rounds: tuple[Round, ...]
    reduced_vectors: int
    deviations: float = 3
    """How far from its mean each identity may lie."""
    texture_recall: float = 0.99
    """The share of training cars that the texture threshold keeps."""
    gate_recall: float = 0.995
    """The share of the training cars that the full SVM accepts, and that the reduced set must let through."""
    varied: float = 0
    """A departure: the share of the cars and scenes that is made to look as if other cameras had taken it."""
    energy_shape: tuple[int, int] | None = None
    """A departure: the window of an energy template, which follows the area templates."""
    more_moments: tuple[RadialMoments, ...] = ()
    """A departure: the moments of other windows, or of other filters."""


OVERHEAD = Setup(
    SlidingWindows((16, 28), (2, 3), (CAR_M[0] / GSD_M, CAR_M[1] / GSD_M), turns=9),
    (Round(50, 0.1, 2500), Round(100, 0.5, 3000), Round(170, 1, 3300)),
    200,
    deviations=2,
    texture_recall=0.95,
    gate_recall=0.97,
    varied=0.4,
    energy_shape=(16, 32),
    more_moments=(RadialMoments((10, 22), 2.0, with_sine=True, apart=True),),
)
_OVERHEAD_AS_PRINTED = Setup(
    OVERHEAD.windows, (Round(60, 0.003, 4000), Round(100, 0.05, 4000), Round(150, 0.5, 5000)), 80
)


def _frequency(cars: Cutouts, cue: Cue, grow_px: int, shape: tuple[int, int]) -> np.ndarray:
    """Return how often each pixel of the window is near a cue."""
    top, left = np.subtract(cars.patches.shape[1:], shape) // 2
    grown = (cv2.dilate(cue(View(Image.whole(patch))), np.ones((grow_px, grow_px))) for patch in cars.patches)
    return np.mean([each[top : top + shape[0], left : left + shape[1]] for each in grown], 0)


def _fit_templates(cars: Cutouts, setup: Setup) -> AreaTemplates:
    """Learn the two areas (Eq. 1), and the interval of each identity (Eq. 2)."""
    shape = setup.windows.shape
    y, x = ((np.arange(side) + 0.5) / side * 2 - 1 for side in shape)
    edge = _frequency(cars, edges, 3, shape)
    corner = _frequency(cars, corners, 5, shape) * (np.hypot(x, y[:, None]) <= 1)
    areas = np.stack([edge >= max(_EDGE_SHARE, np.quantile(edge, 0.5)), corner >= _CORNER_SHARE * corner.max()])
    unlimited = AreaTemplates(areas, np.zeros((2, 4)))
    values = np.concatenate([unlimited.measure(*sheet) for sheet in cars.sheets()])
    return replace(unlimited, limits=values.mean(0) + np.outer((-setup.deviations, setup.deviations), values.std(0)))


def _fit_texture(cars: Cutouts, area: np.ndarray, recall: float) -> TextureModel:
    unfitted = TextureModel(area, _SIGMA, np.zeros(6), np.eye(6), 0)
    sums = np.concatenate([unfitted.measure(*sheet) for sheet in cars.sheets()])
    variance, axes = np.linalg.eigh(np.cov(sums.T))
    mean, whitening = sums.mean(0), axes / np.sqrt(variance + 1e-9 * variance[-1] + 1e-9)
    most = np.quantile(np.square((sums - mean) @ whitening).sum(1), recall)
    return replace(unfitted, mean=mean, whitening=whitening, most=float(most))


def _fit_energy(
    stages: Sequence[Stage],
    levels: EnergyLevels,
    cars: Cutouts,
    scenes: Sequence[Scene],
    varied: float,
    rng: np.random.Generator,
) -> EnergyTemplate:
    """Fit the energy template to the cars, and to background that passes `stages`."""
    fit_svm = partial(fit_linear_svm, c=_ENERGY_C)
    samples = mine([*stages, levels], cars.samples([levels]), scenes, fit_svm, _ENERGY_ROUNDS, rng, varied)
    return EnergyTemplate(levels.shape, levels.sigma, keeping(fit_svm(samples), samples, _ENERGY_RECALL))


def fit_stages(
    cars: Cutouts,
    scenes: Sequence[Scene],
    setup: Setup,
    rng: np.random.Generator,
    *,
    as_printed: bool,
    tests: Sequence[Stage] = (),
) -> list[Stage]:
    """Fit every stage to upright cars, and to the background of `scenes`. Any more `tests` follow the templates."""
    templates = _fit_templates(cars, setup)
    moments = RadialMoments(setup.windows.shape, _SIGMA, with_sine=not as_printed, apart=not as_printed)
    texture = _fit_texture(cars, templates.areas[1], setup.texture_recall)
    stages = [setup.windows, templates, *tests]
    if setup.energy_shape:
        stages.append(_fit_energy(stages, EnergyLevels(setup.energy_shape, _SIGMA), cars, scenes, setup.varied, rng))
    stages += [texture, moments, *setup.more_moments]

    def fit_svm(samples: Samples, choice: tuple[float, float] = _SVM_CHOICES[0]) -> RbfSvm:
        return fit_rbf_svm(samples, *choice)

    def fit_both_levels(samples: Samples, choice: tuple[float, float] = _SVM_CHOICES[0]) -> TwoLevelSvm:
        return two_levels(fit_svm(samples, choice), samples, setup.reduced_vectors, setup.gate_recall)

    positives = cars.samples([moments, *setup.more_moments])
    samples = mine(stages, positives, scenes, fit_both_levels, setup.rounds, rng, setup.varied)
    trial = samples[rng.permutation(len(samples.is_car))[:5000]]
    choice = cross_validate(fit_svm, _SVM_CHOICES, trial, group_folds(scenes, 3)[trial.scene])
    return [*stages, Activation(replace(fit_both_levels(samples, choice), floor=-0.7))]


def fit(training: Sequence[Scene], validation: Sequence[Scene], seed: int, *, as_printed: bool = False) -> Model:
    """Train for overhead imagery. Seen from above, a car's two ends are learnt as one shape and not scanned apart."""
    rng, setup = np.random.default_rng(seed), _OVERHEAD_AS_PRINTED if as_printed else OVERHEAD
    turn = np.pi / 2 / setup.windows.turns
    cars = cut_out(training, (48, 56), _CARS, rng, jitter_px=1.2, turn=turn, varied=setup.varied)
    stages = fit_stages(cars.with_mirror_images(), training, setup, rng, as_printed=as_printed)
    return finish("zhu", stages, validation, (0.3, 0.15, 0.05))
