"""Adapts a default model to the user's imagery: its thresholds, the refiner's last layers, and its SVMs."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import logit

from tilecar.core.errors import ModelError
from tilecar.core.grid import apply
from tilecar.detector.cnn.descriptor import CnnDescriptor
from tilecar.detector.cnn.refinement import Refinement
from tilecar.detector.cnn.rejection import CnnRejection
from tilecar.detector.model import DOUBTFUL_SCORE, Model
from tilecar.detector.stage import Stage
from tilecar.detector.svm import Calibration, LinearSvm
from tilecar.learning.classifiers import best_threshold, calibrate, fit_linear_svm
from tilecar.learning.recipes.default import fit_svms, keeping
from tilecar.learning.samples import Samples, Trial, gather
from tilecar.learning.scenes import Scene, group_folds
from tilecar.learning.tuning import Tuner

_FOLDS = 4
_LOCAL_SHARE = 1.0
"""The weight of all the user's samples together, against that of all those from the model's training."""
_REMEMBERED = 4000
"""How many of the user's samples the model keeps, so that adapting it again does not undo this."""
_RECALL = 0.99
_CHANCE = 1.3
"""In standard deviations of a count of errors."""
_HEAD_C = 0.003
_UNSURE_BAND = (-1.0, 1.0)
_USUAL_THRESHOLD_CARS = 400
"""The model's own threshold counts as much as the best one for so many of the user's cars."""
_THRESHOLD_TOLERANCE = 0.01
"""A few hundred cars place the best F1 only roughly, so the count decides within this much of it."""


@dataclass(frozen=True)
class Adaptation:
    """A model, and how it and its parent did on plots that it had not seen."""

    model: Model
    before: dict[str, float]
    after: dict[str, float]
    held_out: dict[int, list[list[float]]]
    """For each area, the map x, y and score of what was found in it by the model of the fold that left it out."""

    @property
    def is_better(self) -> bool:
        """Whether adapting raised the F1 by more than chance would, going by the number of errors.

        That number alone would favour a model that finds next to nothing.
        """
        removed = (self.after["f1"] - self.before["f1"]) / max(1 - self.before["f1"], 1e-9)
        return removed * self.before["errors"] ** 0.5 > _CHANCE


def adapt(base: Model, scenes: Sequence[Scene]) -> Adaptation:
    """Refit on remembered and local descriptors together, and cross-validate that by plot."""
    if "features" not in base.memory:
        raise ModelError(
            f"A model of the recipe {base.recipe} cannot be adapted. Train it anew with --recipe {base.recipe}."
        )
    rejection, first, quick, refinement, base_calibration = base.stages
    assert isinstance(rejection, CnnRejection) and isinstance(quick, LinearSvm)
    assert isinstance(refinement, Refinement) and isinstance(refinement.descriptor, CnnDescriptor)
    assert isinstance(base_calibration, Calibration)
    # On unfamiliar imagery the rejection is less sure too, so it lets through what the local cars need.
    rejection = replace(rejection, threshold=min(rejection.threshold, keeping(rejection.cnn, scenes, _RECALL)))

    digests = np.array([zlib.crc32(scene.image.pixels.tobytes()) + 1 for scene in scenes])
    memory = _recalled(base, forget=digests)
    remembered = Samples(memory["features"].astype(np.float32), memory["is_car"], np.full(len(memory["is_car"]), -1))
    refined = replace(remembered, features=np.ascontiguousarray(remembered.features[:, len(quick.weights) :]))
    tuner = Tuner(rejection, refinement.descriptor, fit_linear_svm(refined, _HEAD_C, memory["weight"]), scenes)

    # A model may have been adapted without keeping the samples. Then only its SVMs still know that survey.
    has_lost_samples = "cross_validation" in base.notes and "picture" not in base.memory

    def weight_of(own: Samples) -> float:
        return _LOCAL_SHARE * np.sum(memory["picture"] == 0) / max(len(own.is_car), 1000)

    def refit(is_used: np.ndarray) -> tuple[Model, Samples]:
        stages, used = [rejection, first, tuner.tuned(is_used)], np.flatnonzero(is_used)
        own = gather(stages, (scenes[i].mirrored(i % 2) for i in used.tolist()))
        own = replace(own, scene=used[own.scene])
        weights = np.append(memory["weight"], np.full(len(own.is_car), weight_of(own)))
        svms = fit_svms(stages, Samples.joined([remembered, own]), weights)
        # Only the refiner has been tuned, so it is asked about more candidates.
        floor, sure = min(quick.floor, _UNSURE_BAND[0]), max(refinement.sure, _UNSURE_BAND[1])
        fitted = [rejection, first, replace(svms[0], floor=floor), Refinement(stages[2], svms[1], sure)]
        return replace(base, stages=tuple(map(_halfway, fitted, base.stages) if has_lost_samples else fitted)), own

    folds = group_folds(scenes, _FOLDS)
    models = {fold: refit(folds != fold)[0] for fold in set(folds)}
    found = {scene: models[fold].detect(scene.image, -np.inf) for scene, fold in zip(scenes, folds, strict=True)}

    usual = float(logit(base.min_score) - base_calibration.offset) / base_calibration.slope

    def threshold(of: Sequence[Scene]) -> float:
        curve = Trial.of(found.__getitem__, of).curve
        cars = sum(len(scene.own_cars) for scene in of)
        own = best_threshold(curve, _THRESHOLD_TOLERANCE) if len(curve.score) else usual
        return (cars * own + _USUAL_THRESHOLD_CARS * usual) / (cars + _USUAL_THRESHOLD_CARS)

    # The threshold is part of what is fitted, so each fold is judged with that of the others.
    others = {
        fold: threshold([scene for scene, own in zip(scenes, folds, strict=True) if own != fold]) for fold in models
    }
    cuts = {scene: others[fold] for scene, fold in zip(scenes, folds, strict=True)}
    after = Trial.of(lambda scene: found[scene][found[scene].score >= cuts[scene]], scenes)
    before = Trial.of(lambda scene: base.detect(scene.image, base.min_score), scenes)

    everything = Trial.of(found.__getitem__, scenes)
    held_out: dict[int, list[list[float]]] = {scene.area: [] for scene in scenes}
    if not everything.is_hit.any():
        return Adaptation(base, before.figures, after.figures, held_out)
    calibration, min_score = calibrate(everything.score, everything.is_hit, threshold(scenes))
    for scene, each in found.items():
        each = replace(each, score=calibration.probability(each.score))
        each = each[scene.holds(each.boxes[:, 0]) & (each.score > DOUBTFUL_SCORE)]
        held_out[scene.area] += np.column_stack([apply(scene.to_map, each.boxes[:, 0]), each.score.round(3)]).tolist()
    tuned, local = refit(np.ones(len(scenes), bool))
    learnt = _to_remember(local, weight_of(local), digests)
    both = {name: np.concatenate([memory[name], learnt[name]]) for name in learnt}
    model = replace(base, stages=(*tuned.stages, calibration), min_score=min_score, memory=both)
    return Adaptation(model, before.figures, after.figures, held_out)


def _halfway(new: Stage, old: Stage) -> Stage:
    """Return a refitted stage, with any SVM in it averaged with the one that it replaces."""
    if isinstance(new, Refinement) and isinstance(old, Refinement):
        return replace(new, classifier=cast(LinearSvm, _halfway(new.classifier, old.classifier)))
    if isinstance(new, LinearSvm) and isinstance(old, LinearSvm):
        return replace(new, weights=(new.weights + old.weights) / 2, bias=(new.bias + old.bias) / 2)
    return new


def _recalled(model: Model, forget: np.ndarray) -> dict[str, np.ndarray]:
    """Return a model's samples, less those of the pictures to `forget`, which are about to be held out in turn.

    Each has a `weight`, and a digest of its `image`. For those from the model's training these are 1 and 0.
    """
    count = len(model.memory["is_car"])
    memory = {"weight": np.ones(count), "picture": np.zeros(count, np.int64), **model.memory}
    is_kept = ~np.isin(memory["picture"], forget)
    return {name: memory[name][is_kept] for name in ("features", "is_car", "weight", "picture")}


def _to_remember(local: Samples, weight: float, digests: np.ndarray) -> dict[str, np.ndarray]:
    """Return some of the local samples, which together weigh as much as all did."""
    kept = local[np.sort(np.random.default_rng(0).permutation(len(local.is_car))[:_REMEMBERED])]
    return {
        "features": kept.features.astype(np.float16),
        "is_car": kept.is_car,
        "weight": np.full(len(kept.is_car), weight * len(local.is_car) / len(kept.is_car)),
        "picture": digests[kept.scene],
    }
