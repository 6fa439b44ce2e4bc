"""The refiner: a larger CNN and its SVM, spent only on the candidates that the first could not settle."""

from dataclasses import dataclass, replace

import numpy as np

from tilecar.detector.stage import Candidates, Stage, View
from tilecar.detector.svm import Classifier


@dataclass(frozen=True, eq=False)
class Refinement(Stage):
    """Scores again, and boxes again, every candidate whose margin is under `sure`."""

    descriptor: Stage
    classifier: Classifier
    sure: float

    @property
    def reach_px(self) -> int:
        return self.descriptor.reach_px

    def run(self, view: View, found: Candidates) -> Candidates:
        unsure = np.flatnonzero(found.score < self.sure)
        if not len(unsure):
            return found
        closer = self.descriptor.run(view, found[unsure])
        boxes, score = found.boxes.copy(), found.score.copy()
        boxes[unsure], score[unsure] = closer.boxes, self.classifier.margin(closer.features)
        return replace(found, boxes=boxes, score=score)
