"""Turns fitted stages into a model: NMS, calibration and threshold, all set on scenes that the stages never saw."""

import logging
from collections.abc import Sequence

from tilecar.core.errors import ModelError
from tilecar.detector.cascade import run_stages
from tilecar.detector.model import Model
from tilecar.detector.nms import suppress
from tilecar.detector.stage import Candidates, Stage
from tilecar.learning.classifiers import best_threshold, calibrate
from tilecar.learning.samples import Trial
from tilecar.learning.scenes import Scene

log = logging.getLogger(__name__)


def finish(
    recipe: str,
    stages: Sequence[Stage],
    validation: Sequence[Scene],
    overlaps: Sequence[float],
    tolerance: float = 0.003,
) -> Model:
    """Choose the best of `overlaps` for NMS, calibrate the scores, and set the threshold.

    The threshold may give up so much of the best F1, `tolerance`, for a truer count.
    """
    raw = {}
    for scene in validation:
        found = run_stages(stages, scene.image)
        raw[scene] = Candidates.at(found.boxes, found.score)[scene.image.is_valid_at(found.boxes[:, 0])]

    def trial(overlap: float) -> Trial:
        return Trial.of(lambda scene: raw[scene][suppress(raw[scene].boxes, raw[scene].score, overlap)], validation)

    trials = {overlap: trial(overlap) for overlap in overlaps}
    f1 = {overlap: round(float(each.curve.f1.max(initial=0)), 4) for overlap, each in trials.items()}
    log.info("F1 on the validation ground, by NMS overlap: %s", f1)
    overlap = max(f1, key=lambda each: f1[each])
    best = trials[overlap]
    if not f1[overlap]:
        raise ModelError("The trained model finds none of the held-back cars. Label more cars.")
    calibration, min_score = calibrate(best.score, best.is_hit, best_threshold(best.curve, tolerance))
    notes = {
        "validation_f1": f1[overlap],
        "validation_f1_by_overlap": {str(key): value for key, value in f1.items()},
    }
    return Model(recipe, validation[0].gsd_m, (*stages, calibration), min_score, overlap, notes)
