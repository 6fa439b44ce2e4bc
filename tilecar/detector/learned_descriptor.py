"""The default recipe's descriptor: learned filters on each candidate's upright patch."""

from dataclasses import dataclass

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.detector.filters import Filters
from tilecar.detector.learned_rejection import CAR_PX
from tilecar.detector.stage import Candidates, Stage, View, require

PATCH_SHAPE = (40, 64)
PATCH_STEP_PX = 1.4
"""Working pixels to one pixel of the patch."""
OFFSET_UNIT_PX = 10.0
POSE_OUTPUTS = 6
"""The offset along and across, the doubled turn's cosine and sine, and the logs of relative length and width."""
_BATCH = 16


def patch_axes(angle: np.ndarray) -> np.ndarray:
    """Return matrices (n, 2, 2) from steps in upright patches to steps in the picture."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([cos, -sin, sin, cos], -1).reshape(-1, 2, 2) * PATCH_STEP_PX


def cut_patches(pixels: np.ndarray, centres: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return uint8 patches (n, rows, cols, 3) around `centres`."""
    rows, cols = PATCH_SHAPE
    shifts = centres - 0.5 - axes @ ((cols - 1) / 2, (rows - 1) / 2)
    # Binary fractions keep OpenCV's arithmetic exact, wherever in the picture a patch lies.
    matrices = np.round(np.concatenate([axes, shifts[..., None]], 2) * 1024) / 1024
    patches = np.empty((len(centres), rows, cols, 3), np.uint8)
    for patch, matrix in zip(patches, matrices, strict=True):
        cv2.warpAffine(pixels, matrix, (cols, rows), patch, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return patches


@dataclass(frozen=True, eq=False)
class LearnedDescriptor(Stage):
    """Describes each candidate, adds its score so far to the features, and corrects its box."""

    filters: Filters
    pose: np.ndarray
    """(features + 1, POSE_OUTPUTS): the linear map, bias last, from the features to the correction."""

    def __post_init__(self) -> None:
        require(self.pose.shape == (len(self.filters.biases[-1]) + 1, POSE_OUTPUTS), "the pose does not fit")

    @property
    def reach_px(self) -> int:
        return 48

    def describe(self, patches: np.ndarray) -> np.ndarray:
        """Return the features (n, d) of patches."""
        features = np.empty((len(patches), len(self.pose) - 1), np.float32)
        for start in range(0, len(patches), _BATCH):  # small batches stay in the cache
            batch = np.s_[start : start + _BATCH]
            features[batch] = self.filters(patches[batch].transpose(0, 3, 1, 2))[:, :, 0, 0]
        return np.maximum(features, 0)

    def run(self, view: View, found: Candidates) -> Candidates:
        centres, angle = found.boxes[:, 0], boxes.angles(found.boxes)
        axes = patch_axes(angle)
        features = self.describe(cut_patches(view.picture.pixels, centres, axes))
        pose = features.astype(float) @ self.pose[:-1] + self.pose[-1]
        offset = (axes @ np.clip(pose[:, :2, None], -1.5, 1.5))[..., 0] * OFFSET_UNIT_PX / PATCH_STEP_PX
        angle = angle + np.arctan2(pose[:, 3], pose[:, 2]) / 2
        corrected = boxes.from_pose(centres + offset, angle, np.exp(np.clip(pose[:, 4:], -0.5, 0.5)) * CAR_PX)
        features = np.column_stack([found.features, features, found.score.astype(np.float32)])
        return Candidates(corrected, found.score, features)
