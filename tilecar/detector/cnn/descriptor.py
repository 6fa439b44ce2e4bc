"""The default recipe's descriptor: a CNN on each candidate's upright patch."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tilecar.core import boxes
from tilecar.core.patches import cut_patches, rotations
from tilecar.detector.cnn.network import Cnn
from tilecar.detector.cnn.rejection import CAR_PX
from tilecar.detector.stage import Candidates, Stage, View, require

OFFSET_UNIT_PX = 10.0
POSE_OUTPUTS = 6
"""The offset along and across, the doubled turn's cosine and sine, and the logs of relative length and width."""
_BATCH = 48


@dataclass(frozen=True, eq=False)
class CnnDescriptor(Stage):
    """Describes each candidate and corrects its box. The first descriptor also keeps the rejection score."""

    cnn: Cnn
    pose: np.ndarray
    """(features + 1, POSE_OUTPUTS): the linear map, bias last, from the features to the correction."""
    shape: tuple[int, int]
    """The rows and columns of the patch."""
    step_px: float
    """Working pixels to one pixel of the patch."""

    batch: ClassVar[int] = 1024

    def __post_init__(self) -> None:
        require(self.pose.shape == (len(self.cnn.unit) + 1, POSE_OUTPUTS), "the pose does not fit")
        require(0 < min(self.shape) <= max(self.shape) <= 256 and self.step_px > 0, "the patch is too large")

    @property
    def reach_px(self) -> int:
        return int(max(self.shape) * self.step_px / 2)

    def run(self, view: View, found: Candidates) -> Candidates:
        centres, angle = found.boxes[:, 0], boxes.angles(found.boxes)
        turns = rotations(angle)
        batches = (slice(start, start + _BATCH) for start in range(0, len(found), _BATCH))  # each stays in the cache
        patches = (cut_patches(view.image.pixels, centres[i], turns[i] * self.step_px, self.shape) for i in batches)
        features = self.cnn.values(np.concatenate([self.cnn(each)[:, 0, 0] for each in patches]))

        pose = features.astype(float) @ self.pose[:-1] + self.pose[-1]
        offset = (turns @ np.clip(pose[:, :2, None], -1.5, 1.5))[..., 0] * OFFSET_UNIT_PX
        angle = angle + np.arctan2(pose[:, 3], pose[:, 2]) / 2
        corrected = boxes.from_pose(centres + offset, angle, np.exp(np.clip(pose[:, 4:], -0.5, 0.5)) * CAR_PX)
        earlier = found.features if found.features.size else found.score[:, None].astype(np.float32)
        return Candidates(corrected, found.score, np.hstack([earlier, features]))
