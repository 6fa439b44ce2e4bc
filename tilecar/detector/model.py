"""A model: a cascade of fitted stages, and running it on an image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilecar.core import boxes
from tilecar.core.car import CAR_M
from tilecar.core.image import Image
from tilecar.detector.cascade import run_stages
from tilecar.detector.nms import suppress
from tilecar.detector.stage import Candidates, Stage, View, require

DOUBTFUL_SCORE = 0.05
"""What scores less than this is not kept at all."""
MARGIN_PX = 8
"""How far past its edge a block keeps cars, so that one on a seam is found twice and never lost."""


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that decides which cars are found."""

    recipe: str
    gsd_m: float
    """The ground size of the pixels that the stages expect."""
    stages: tuple[Stage, ...]
    min_score: float
    """The probability from which a detection counts as a car, unless the user sets another."""
    max_overlap: float
    """The intersection over union above which two boxes are one car."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """How it was trained. Plain JSON values."""
    memory: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What adapting needs and scanning does not: training descriptors, and the ground that it was trained on."""

    def __post_init__(self) -> None:
        require(0.02 <= self.gsd_m <= 1, "its pixel size is not between 2 cm and 1 m")
        require(0 <= self.min_score <= 1 and 0 <= self.max_overlap <= 1, "its thresholds are not between 0 and 1")
        require(self.stages and self.halo_px <= 512, "it has no stages, or they look too far")

    @property
    def halo_px(self) -> int:
        """The pixels that a block needs around it."""
        return math.ceil((max(stage.reach_px for stage in self.stages) + MARGIN_PX) / 8) * 8

    def detect(self, image: Image, min_score: float = DOUBTFUL_SCORE) -> Candidates:
        """Return one box for each car in an image, best first."""
        found = run_stages(self.stages, image)
        found = found[(found.score >= min_score) & image.is_valid_at(found.boxes[:, 0])]
        return found[suppress(found.boxes, found.score, self.max_overlap)]

    def rehearse(self) -> None:
        """Run the stages on noise, with a candidate that the first need not propose. This loads what they need."""
        image = Image.whole(np.random.default_rng(0).integers(0, 256, (192, 192, 3), np.uint8))
        view, middle = View(image), np.array(image.pixels.shape[1::-1]) // 2
        found = Candidates.at(boxes.from_pose(middle[None], np.zeros(1), np.array(CAR_M) / self.gsd_m))
        self.stages[0].run(view, Candidates.none())
        for stage in self.stages[1:]:
            found = passed if len(passed := stage.run(view, found)) else found
