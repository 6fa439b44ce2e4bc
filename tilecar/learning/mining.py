"""The training loop: fit a classifier, scan for what it wrongly takes for cars, and fit it again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilecar.core.errors import ModelError
from tilecar.detector.cascade import run_stages
from tilecar.detector.nms import suppress
from tilecar.detector.stage import Candidates, Stage, View
from tilecar.detector.svm import Classifier, LinearSvm
from tilecar.learning.augment import vary
from tilecar.learning.samples import BACKGROUND, Samples, nearest_cars
from tilecar.learning.scenes import Scene

log = logging.getLogger(__name__)

_HARD_MARGIN = -0.7
_FEW_NEGATIVES = 100
_MOST_REJECTED = 0.98


@dataclass(frozen=True, eq=False)
class Thinning(Stage):
    """Keeps a random share of the candidates."""

    share: float
    rng: np.random.Generator

    def run(self, view: View, found: Candidates) -> Candidates:
        return found[self.rng.random(len(found)) < self.share]


@dataclass(frozen=True)
class Round:
    """One search for negatives."""

    scenes: int
    """How many scenes are scanned, at most."""
    share: float
    """The share of their windows that is looked at. Early classifiers are wrong so often that a little is enough."""
    keep: int
    """How many negatives are kept, at most."""


def mine(
    stages: Sequence[Stage],
    positives: Samples,
    scenes: Sequence[Scene],
    fit: Callable[[Samples], Classifier],
    rounds: Sequence[Round],
    rng: np.random.Generator,
    varied: float = 0,
) -> Samples:
    """Return the positives with the negatives of every round: random ones first, then ever harder ones.

    The share `varied` of the scenes looks as if other cameras had taken it. It must be that of the positives, or
    blur and haze would pass for signs of a car.
    """
    samples, order = positives, rng.permutation(len(scenes))
    for number, each in enumerate(rounds):
        cascade = [stages[0], Thinning(each.share, rng), *stages[1:]]
        if number:
            cascade.append(replace(fit(samples), floor=_HARD_MARGIN))
        chosen, order = order[: each.scenes], np.roll(order, -each.scenes)
        most = 4 * each.keep // len(chosen) + 1  # no one roof may fill the round
        parts = [_negatives(cascade, scenes[i], int(i), most, rng, varied) for i in chosen]
        if not number and sum(len(score) for _, score in parts) < _FEW_NEGATIVES:  # too little ground to thin so much
            cascade[1] = Thinning(30 * each.share, rng)
            parts = [_negatives(cascade, scenes[i], int(i), most, rng, varied) for i in chosen]
        if not number and not any(len(score) for _, score in parts):  # an earlier classifier stopped them all
            cascade = [stage for stage in cascade if not isinstance(stage, Classifier)]
            parts = [_negatives(cascade, scenes[i], int(i), most, rng, varied) for i in chosen]
        scores = np.concatenate([score for _, score in parts])
        if len(scores):
            hardest = np.sort(np.argsort(-scores, kind="stable")[: each.keep])
            samples = Samples.joined([samples, Samples.joined(part for part, _ in parts)[hardest]])
        elif not number:
            raise ModelError("The labelled areas hold no background to learn from. Label larger areas.")
        log.info("round %d: %d negatives found, %d samples in all", number, len(scores), len(samples.is_car))
    return samples


def keeping(svm: LinearSvm, samples: Samples, recall: float) -> LinearSvm:
    """Return an SVM with the floor that keeps the share `recall` of the cars among `samples`.

    A few cars are easily told from all their background, and unseen ones would then be lost. So it also keeps
    some negatives, the more the fewer cars there are, and the next stage learns from those.
    """
    margin = svm.margin(samples.features)
    cars, others = margin[samples.is_car], margin[~samples.is_car]
    most_rejected = np.clip(1 - 100 / len(cars), 0.5, _MOST_REJECTED)
    floor = float(min(np.quantile(cars, 1 - recall), np.quantile(others, most_rejected)))
    log.info("the floor %.2f lets through %.3f of the negatives", floor, np.mean(others >= floor))
    return replace(svm, floor=floor)


def _negatives(
    cascade: Sequence[Stage], scene: Scene, number: int, most: int, rng: np.random.Generator, varied: float
) -> tuple[Samples, np.ndarray]:
    image = scene.image
    if varied and rng.random() < varied:
        image = replace(image, pixels=vary(image.pixels, scene.gsd_m, scene.source_m, rng))
    found = run_stages(cascade, image)
    index = np.flatnonzero(nearest_cars(scene, found.boxes[:, 0]) == BACKGROUND)
    score = found.score[index] if isinstance(cascade[-1], Classifier) else rng.random(len(index))
    kept = suppress(found.boxes[index], score, 0.4)[:most]
    return Samples(found.features[index[kept]], np.zeros(len(kept), bool), np.full(len(kept), number)), score[kept]
