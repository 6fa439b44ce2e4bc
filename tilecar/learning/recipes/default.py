"""Trains the default recipe: the papers' cascade, with three small CNNs in place of their filters."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from tilecar.core.errors import ModelError
from tilecar.detector.cascade import run_stages
from tilecar.detector.cnn.descriptor import CnnDescriptor
from tilecar.detector.cnn.network import Cnn
from tilecar.detector.cnn.refinement import Refinement
from tilecar.detector.cnn.rejection import GSD_M, CnnRejection
from tilecar.detector.model import Model
from tilecar.detector.stage import Stage
from tilecar.learning.augment import vary
from tilecar.learning.classifiers import fit_linear_svm
from tilecar.learning.finishing import finish
from tilecar.learning.samples import Samples, Trial, gather
from tilecar.learning.scenes import Scene

__all__ = ["GSD_M", "fit"]

log = logging.getLogger(__name__)

_STEPS = (50_000, 50_000, 45_000)
"""For the rejection, the descriptor and the refiner, given 20,000 cars or more."""
_LEAST_STEPS = 1500
_POOL_LOGIT = -1.6
"""The rejection's threshold while the descriptors learn, low enough to show them plenty of background."""
_REJECTION_RECALL = 0.99
"""The share that the rejection keeps of the cars that it finds at `_POOL_LOGIT`."""
_C = 0.003
_FLOOR, _SURE = -0.8, 0.7
"""The first SVM's margins between which a candidate is refined."""
_REMEMBERED = 6000


def fit(training: Sequence[Scene], validation: Sequence[Scene], seed: int) -> Model:
    """Train the CNNs and SVMs from scratch. Fewer cars get fewer steps."""
    if not find_spec("torch"):
        raise ModelError(
            'Training the default recipe from scratch needs torch: install tilecar with its "train" extra. '
            "Without --recipe, the shipped model is adapted, which needs neither torch nor as many cars."
        )
    import torch

    from tilecar.learning.descriptor_cnn import DESCRIPTOR, REFINER, fit_descriptor
    from tilecar.learning.rejection_cnn import fit_rejection_cnn

    torch.set_num_threads(1)  # a second gains little on networks this small, and would change the sums
    steps = [
        max(_LEAST_STEPS, round(each * min(1, sum(len(scene.cars) for scene in training) / 20_000))) for each in _STEPS
    ]
    log.info("Training the rejection CNN.")
    cnn = fit_rejection_cnn(training, steps[0], seed)
    lenient = CnnRejection(cnn, _POOL_LOGIT)
    log.info("Training the descriptor CNN.")
    first = fit_descriptor(lenient, training, DESCRIPTOR, steps[1], seed + 1)
    log.info("Training the refiner CNN.")
    second = fit_descriptor(lenient, training, REFINER, steps[2], seed + 2)
    return assemble(cnn, first, second, training, validation, seed)


def assemble(
    cnn: Cnn,
    first: CnnDescriptor,
    second: CnnDescriptor,
    training: Sequence[Scene],
    validation: Sequence[Scene],
    seed: int,
) -> Model:
    """Fit the SVMs and thresholds around trained CNNs."""
    rng, lenient = np.random.default_rng(seed), CnnRejection(cnn, _POOL_LOGIT)
    trial = Trial.of(lambda scene: run_stages([lenient], scene.image), validation)
    if not trial.is_hit.any():
        raise ModelError("The trained CNN finds none of the held-back cars. Label more cars.")
    rejection = CnnRejection(cnn, float(np.quantile(trial.score[trial.is_hit], 1 - _REJECTION_RECALL)))

    # The CNNs know the training pictures too well, so the SVMs see them in another light.
    varied = (replace(s, image=replace(s.image, pixels=vary(s.image.pixels, s.gsd_m, rng))) for s in training)
    samples = gather([rejection, first, second], varied)
    model = finish("default", with_svms([rejection, first, second], samples), validation, (0.2, 0.3, 0.12))
    kept = samples[np.sort(rng.permutation(len(samples.is_car))[:_REMEMBERED])]
    return replace(model, memory={"features": kept.features.astype(np.float16), "is_car": kept.is_car})


def cnn_stages(model: Model) -> list[Stage]:
    """Return the stages of a default model that `with_svms` builds on."""
    rejection, first, _, second, _ = model.stages
    assert isinstance(second, Refinement)
    return [rejection, first, second.descriptor]


def with_svms(stages: Sequence[Stage], samples: Samples, weights: np.ndarray | None = None) -> list[Stage]:
    """Return the cascade of a rejection and two descriptors, with SVMs fitted to samples that all three described."""
    rejection, first, second = stages
    assert isinstance(first, CnnDescriptor)
    described_once = replace(samples, features=np.ascontiguousarray(samples.features[:, : len(first.pose)]))
    quick = replace(fit_linear_svm(described_once, _C, weights), floor=_FLOOR)
    return [rejection, first, quick, Refinement(second, fit_linear_svm(samples, _C, weights), _SURE)]
