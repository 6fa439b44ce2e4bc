"""Trains the default recipe: the papers' cascade, with three small CNNs in place of their filters."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tilecar.core.errors import ModelError
from tilecar.detector.cascade import run_stages
from tilecar.detector.cnn.descriptor import CnnDescriptor
from tilecar.detector.cnn.network import Cnn
from tilecar.detector.cnn.refinement import Refinement
from tilecar.detector.cnn.rejection import GSD_M, CnnRejection
from tilecar.detector.model import Model
from tilecar.detector.stage import Stage
from tilecar.detector.svm import LinearSvm
from tilecar.learning.augment import vary
from tilecar.learning.checkpoint import Checkpoints
from tilecar.learning.classifiers import fit_linear_svm
from tilecar.learning.finishing import finish
from tilecar.learning.odds import evened
from tilecar.learning.samples import Samples, Trial, gather
from tilecar.learning.scenes import Scene

__all__ = ["GSD_M", "fit"]

log = logging.getLogger(__name__)

_STEPS = (30_000, 7000, 12_000)
"""For the rejection, the teacher and the two descriptors, given `_MANY_CARS` or more."""
_MANY_CARS, _LEAST_STEPS = 20_000, 1500
POOL_LOGIT = -1.3
"""The rejection's threshold while the descriptors learn, low enough to show them plenty of background."""
_LOWEST_LOGIT = -2.0
_REJECTION_RECALL = 0.99
"""The share of the cars of each held-out survey that the rejection keeps."""
_C = 0.003
_OVERRULED_SHARE = 0.002
"""Of the cars, how many the first SVM may lose, and how many false ones it may add, by settling them unrefined."""
_REMEMBERED = 5000


def fit(
    training: Sequence[Scene],
    validation: Sequence[Scene],
    seed: int,
    effort: float,
    teacher: Path | None,
    checkpoints: Checkpoints,
) -> Model:
    """Train the CNNs and SVMs from scratch. Fewer cars, or an `effort` below 1, get fewer steps."""
    if not find_spec("torch") or not find_spec("safetensors"):
        raise ModelError(
            'Training the default recipe from scratch needs torch: install tilecar with its "train" extra. '
            "Without --recipe, the shipped model is adapted, which needs neither torch nor as many cars."
        )
    import torch

    from tilecar.learning.descriptor_cnn import REFINER, fit_descriptors
    from tilecar.learning.rejection_cnn import fit_rejection_cnn
    from tilecar.learning.teacher import Teacher

    torch.set_num_threads(1)  # a second gains little on networks this small, and would change the sums
    pretrained = Teacher(REFINER.shape, seed).pretrained(teacher) if teacher else None
    share = min(1, sum(len(scene.own_cars) for scene in training) / _MANY_CARS)
    steps = [math.ceil(effort * max(_LEAST_STEPS, each * share)) for each in _STEPS]
    cnn = fit_rejection_cnn(training, steps[0], seed, checkpoints)
    descriptors = fit_descriptors(CnnRejection(cnn, POOL_LOGIT), training, pretrained, steps[1:], seed + 1, checkpoints)
    return assemble(cnn, descriptors, training, validation, seed)


def assemble(
    cnn: Cnn, descriptors: Sequence[Stage], training: Sequence[Scene], validation: Sequence[Scene], seed: int
) -> Model:
    """Fit the SVMs and thresholds around trained CNNs."""
    rng = np.random.default_rng(seed)
    surveys = [[s for s in validation if s.survey == survey] for survey in sorted({s.survey for s in validation})]
    threshold = min(keeping(cnn, scenes, _REJECTION_RECALL) for scenes in surveys)
    log.info("The rejection keeps what scores over %.2f.", threshold)
    stages = [CnnRejection(cnn, threshold), *descriptors]

    # The CNNs know the training pictures too well, so the SVMs see them in another light.
    samples = gather(stages, _varied(training, rng))
    odds = evened(training, np.bincount(samples.scene, minlength=len(training)))[samples.scene]
    quick, close = fit_svms(stages, samples, odds / odds.mean())
    floor, sure = _unsure_band(quick, close, gather(stages, [*validation, *_varied(validation, rng)]))
    log.info("Margins from %.2f to %.2f are refined.", floor, sure)
    cascade = [*stages[:2], replace(quick, floor=floor), Refinement(stages[2], close, sure)]
    model = finish("default", cascade, validation, (0.2, 0.3, 0.12), tolerance=0.01)
    kept = samples[np.sort(rng.choice(len(odds), min(_REMEMBERED, len(odds)), replace=False, p=odds / odds.sum()))]
    return replace(model, memory={"features": kept.features.astype(np.float16), "is_car": kept.is_car})


def _varied(scenes: Sequence[Scene], rng: np.random.Generator) -> Iterator[Scene]:
    for scene in scenes:
        pixels = vary(scene.image.pixels, scene.gsd_m, scene.source_m, rng)
        yield replace(scene, image=replace(scene.image, pixels=pixels))


def keeping(cnn: Cnn, scenes: Sequence[Scene], recall: float) -> float:
    """Return the highest threshold at which a rejection CNN keeps this share of the cars, or the lowest allowed."""
    trial = Trial.of(lambda scene: run_stages([CnnRejection(cnn, _LOWEST_LOGIT)], scene.image), scenes)
    scores, needed = np.sort(trial.score[trial.is_hit])[::-1], math.ceil(recall * trial.cars)
    return float(scores[needed - 1]) - 1e-3 if 0 < needed <= len(scores) else _LOWEST_LOGIT


def fit_svms(stages: Sequence[Stage], samples: Samples, weights: np.ndarray) -> tuple[LinearSvm, LinearSvm]:
    """Return the SVMs of the descriptor and of the refiner, from samples that the three `stages` described."""
    first = stages[1]
    assert isinstance(first, CnnDescriptor)
    described_once = replace(samples, features=np.ascontiguousarray(samples.features[:, : len(first.pose)]))
    return fit_linear_svm(described_once, _C, weights), fit_linear_svm(samples, _C, weights)


def _unsure_band(quick: LinearSvm, close: LinearSvm, samples: Samples) -> tuple[float, float]:
    """Return the margins of the first SVM outside which the second would hardly ever overrule it."""
    first, is_accepted = quick.margin(samples.features[:, : len(quick.weights)]), close.margin(samples.features) > 0
    allowed = int(_OVERRULED_SHARE * is_accepted.sum())
    # The band always reaches some way to either side, so that the scores near the threshold are the refiner's.
    floor = np.sort(np.append(first[is_accepted], np.full(allowed + 1, -0.5)))[allowed]
    sure = np.sort(np.append(first[~is_accepted], np.full(allowed + 1, 0.5)))[-allowed - 1]
    return float(floor), float(sure)
