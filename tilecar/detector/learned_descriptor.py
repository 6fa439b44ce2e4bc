"""The default recipe's descriptor: learned filters on each candidate's upright patch."""

from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.detector.filters import Filters
from tilecar.detector.learned_rejection import CAR_PX
from tilecar.detector.stage import Candidates, Stage, View, require

OFFSET_UNIT_PX = 10.0
POSE_OUTPUTS = 6
"""The offset along and across, the doubled turn's cosine and sine, and the logs of relative length and width."""
_BATCH = 48


def rotations(angle: np.ndarray) -> np.ndarray:
    """Return matrices (n, 2, 2) that turn by each angle."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([cos, -sin, sin, cos], -1).reshape(-1, 2, 2)


def cut_patches(pixels: np.ndarray, centres: np.ndarray, axes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return uint8 patches (n, rows, cols, 3) around `centres`. `axes` (n, 2, 2) take their steps to the picture's."""
    rows, cols = shape
    shifts = centres - 0.5 - axes @ ((cols - 1) / 2, (rows - 1) / 2)
    # Binary fractions keep OpenCV's arithmetic exact, wherever in the picture a patch lies.
    matrices = np.round(np.concatenate([axes, shifts[..., None]], 2) * 1024) / 1024
    patches = np.empty((len(centres), rows, cols, 3), np.uint8)
    for patch, matrix in zip(patches, matrices, strict=True):
        cv2.warpAffine(pixels, matrix, (cols, rows), patch, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return patches


@dataclass(frozen=True, eq=False)
class LearnedDescriptor(Stage):
    """Describes each candidate and corrects its box. The first descriptor also keeps the rejection score."""

    filters: Filters
    pose: np.ndarray
    """(features + 1, POSE_OUTPUTS): the linear map, bias last, from the features to the correction."""
    shape: tuple[int, int]
    """The rows and columns of the patch."""
    step_px: float
    """Working pixels to one pixel of the patch."""

    batch: ClassVar[int] = 1024

    def __post_init__(self) -> None:
        require(self.pose.shape == (len(self.filters.unit) + 1, POSE_OUTPUTS), "the pose does not fit")
        require(0 < min(self.shape) <= max(self.shape) <= 256 and self.step_px > 0, "the patch is too large")

    @property
    def reach_px(self) -> int:
        return int(max(self.shape) * self.step_px / 2)

    def run(self, view: View, found: Candidates) -> Candidates:
        centres, angle = found.boxes[:, 0], boxes.angles(found.boxes)
        turns = rotations(angle)
        batches = (slice(start, start + _BATCH) for start in range(0, len(found), _BATCH))  # each stays in the cache
        patches = (cut_patches(view.picture.pixels, centres[i], turns[i] * self.step_px, self.shape) for i in batches)
        features = self.filters.values(np.concatenate([self.filters(each)[:, 0, 0] for each in patches]))

        pose = features.astype(float) @ self.pose[:-1] + self.pose[-1]
        offset = (turns @ np.clip(pose[:, :2, None], -1.5, 1.5))[..., 0] * OFFSET_UNIT_PX
        angle = angle + np.arctan2(pose[:, 3], pose[:, 2]) / 2
        corrected = boxes.from_pose(centres + offset, angle, np.exp(np.clip(pose[:, 4:], -0.5, 0.5)) * CAR_PX)
        earlier = found.features if found.features.size else found.score[:, None].astype(np.float32)
        return Candidates(corrected, found.score, np.hstack([earlier, features]))
