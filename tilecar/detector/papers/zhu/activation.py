"""The activation map (Eq. 14). The model's NMS then keeps each highest point and clears its neighbourhood."""

from dataclasses import dataclass, replace

from tilecar.detector.stage import Candidates, Stage, View
from tilecar.detector.svm import Classifier


@dataclass(frozen=True, eq=False)
class Activation(Stage):
    """Mixes a classifier's margin with the score that the texture model gave."""

    classifier: Classifier
    share: float = 0.8
    """The classifier's weight."""

    def run(self, view: View, found: Candidates) -> Candidates:
        margin = self.classifier.margin(found.features)
        mixed = replace(found, score=self.share * margin + (1 - self.share) * found.score)
        return mixed[margin >= self.classifier.floor]
