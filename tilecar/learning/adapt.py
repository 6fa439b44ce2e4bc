"""Adapts a default model to the user's imagery by refitting its SVMs, calibration and threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilecar.core.errors import ModelError
from tilecar.core.grid import apply
from tilecar.detector.cascade import run_stages
from tilecar.detector.learned_rejection import LearnedRejection
from tilecar.detector.model import DOUBTFUL_SCORE, Model
from tilecar.learning.classifiers import best_threshold, calibrate
from tilecar.learning.recipes.default import filter_stages, with_svms
from tilecar.learning.samples import Samples, Trial, gather
from tilecar.learning.scenes import Scene, place_folds

_FOLDS = 5
_LOCAL_SHARE = 1.0
"""The weight of all the user's samples together, against that of all the remembered ones."""
_LOWEST_LOGIT = -2.0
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
        """Whether adapting raised the F1. The number of errors would favour a model that finds next to nothing."""
        return self.after["f1"] > self.before["f1"]


def adapt(base: Model, scenes: Sequence[Scene]) -> Adaptation:
    """Refit on remembered and local descriptors together, and cross-validate that by plot."""
    if "features" not in base.memory:
        raise ModelError(
            f"A model of the recipe {base.recipe} cannot be adapted. Train it anew with --recipe {base.recipe}."
        )
    rejection, *descriptors = filter_stages(base)
    assert isinstance(rejection, LearnedRejection)
    # On unfamiliar imagery the rejection is less sure too, so it lets through what the local cars need.
    lenient = replace(rejection, threshold=_LOWEST_LOGIT)
    proposals = Trial.of(lambda scene: run_stages([lenient], scene.picture), scenes)
    needed = np.quantile(proposals.score[proposals.is_hit], 0.02) if proposals.is_hit.any() else _LOWEST_LOGIT
    stages = [replace(rejection, threshold=min(rejection.threshold, float(needed))), *descriptors]

    local = Samples.joined(
        [gather(stages, scenes), gather(stages, (scene.mirrored(i % 2) for i, scene in enumerate(scenes)))]
    )
    remembered = Samples(
        base.memory["features"].astype(np.float32),
        base.memory["is_car"],
        np.full(len(base.memory["is_car"]), -1),
    )

    def refit(own: Samples) -> Model:
        weight = _LOCAL_SHARE * len(remembered.is_car) / max(len(own.is_car), 1000)
        weights = np.repeat([1, weight], [len(remembered.is_car), len(own.is_car)])
        return replace(base, stages=tuple(with_svms(stages, Samples.joined([remembered, own]), weights)))

    folds = place_folds(scenes, _FOLDS)
    models = {fold: refit(local[folds[local.scene] != fold]) for fold in set(folds)}
    found = {scene: models[fold].detect(scene.picture, -np.inf) for scene, fold in zip(scenes, folds, strict=True)}

    def threshold(of: Sequence[Scene]) -> float:
        curve = Trial.of(found.__getitem__, of).curve
        return best_threshold(curve, _THRESHOLD_TOLERANCE) if len(curve.score) else 0.0

    # The threshold is part of what is fitted, so each fold is judged with that of the others.
    others = {
        fold: threshold([scene for scene, own in zip(scenes, folds, strict=True) if own != fold]) for fold in models
    }
    cuts = {scene: others[fold] for scene, fold in zip(scenes, folds, strict=True)}
    after = Trial.of(lambda scene: found[scene][found[scene].score >= cuts[scene]], scenes)
    before = Trial.of(lambda scene: base.detect(scene.picture, base.min_score), scenes)

    everything = Trial.of(found.__getitem__, scenes)
    held_out: dict[int, list[list[float]]] = {scene.area: [] for scene in scenes}
    if not everything.is_hit.any():
        return Adaptation(base, before.figures, after.figures, held_out)
    calibration, min_score = calibrate(everything.score, everything.is_hit, threshold(scenes))
    for scene, each in found.items():
        each = replace(each, score=calibration.probability(each.score))
        each = each[scene.holds(each.boxes[:, 0]) & (each.score > DOUBTFUL_SCORE)]
        held_out[scene.area] += np.column_stack([apply(scene.to_map, each.boxes[:, 0]), each.score.round(3)]).tolist()
    model = replace(base, stages=(*refit(local).stages, calibration), min_score=min_score)
    return Adaptation(model, before.figures, after.figures, held_out)
