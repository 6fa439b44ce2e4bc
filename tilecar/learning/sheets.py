"""Cars cut out and laid side by side, so that stages can describe thousands without reading whole scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.core.image import Image
from tilecar.core.patches import cut_patches, rotations
from tilecar.detector.stage import Candidates, Stage, View
from tilecar.learning.augment import vary
from tilecar.learning.odds import evened
from tilecar.learning.samples import Samples
from tilecar.learning.scenes import Scene

_ACROSS, _PER_SHEET = 16, 256


@dataclass(frozen=True)
class Cutouts:
    """Grey patches, each with a car in its middle."""

    patches: np.ndarray
    """uint8 (n, rows, cols), with sides that are multiples of 8."""
    angle: np.ndarray
    """The direction of each car in its patch."""
    scene: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Cutouts":
        return Cutouts(self.patches[index], self.angle[index], self.scene[index])

    def with_mirror_images(self, axis: int = 2) -> "Cutouts":
        """Add each patch flipped from left to right, or with `axis=1` from top to bottom."""
        patches = np.concatenate([self.patches, np.flip(self.patches, axis)])
        return Cutouts(patches, np.concatenate([self.angle, -self.angle]), np.tile(self.scene, 2))

    def sheets(self) -> Iterator[tuple[View, Candidates]]:
        """Yield pictures of many patches, with a candidate on each car whose score is the patch's index."""
        rows, cols = self.patches.shape[1:]
        for start in range(0, len(self.patches), _PER_SHEET):
            index = np.arange(start, min(start + _PER_SHEET, len(self.patches)))
            sheet, centres = lay_out(self.patches[index])
            cars = boxes.from_pose(centres, self.angle[index], np.array([cols, rows]))
            yield View(Image.whole(sheet)), Candidates.at(cars, index.astype(float))

    def samples(self, descriptors: Sequence[Stage]) -> Samples:
        """Describe every car."""
        features = []
        for view, found in self.sheets():
            for stage in descriptors:
                found = stage.run(view, found)
            features.append(found.features)
        return Samples(np.concatenate(features), np.ones(len(self.scene), bool), self.scene)


def lay_out(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return patches as one image, and the centre (x, y) of each."""
    count, rows, cols = patches.shape
    grid = np.pad(patches, ((0, -count % _ACROSS), (0, 0), (0, 0))).reshape(-1, _ACROSS, rows, cols)
    centres = (np.column_stack(np.divmod(np.arange(count), _ACROSS)[::-1]) + 0.5) * (cols, rows)
    return np.ascontiguousarray(grid.transpose(0, 2, 1, 3).reshape(-1, _ACROSS * cols)), centres


def cut_out(
    scenes: Sequence[Scene],
    shape: tuple[int, int],
    most: int,
    rng: np.random.Generator,
    *,
    jitter_px: float,
    turn: float | None,
    varied: float = 0,
) -> Cutouts:
    """Cut out at most `most` cars, each off centre by up to `jitter_px`, as a sliding window would meet it.

    With `turn`, each is set upright to within that many radians. Without, it keeps its direction.
    The share `varied` looks as if other cameras had taken it.
    """
    cars = [(number, car) for number, scene in enumerate(scenes) for car in scene.cars[scene.own_cars]]
    odds = evened(scenes, np.array([len(scene.own_cars) for scene in scenes]))[[number for number, _ in cars]]
    picks = np.sort(rng.choice(len(cars), min(most, len(cars)), replace=False, p=odds / odds.sum()))
    patches, angles = [], []
    for number, car in (cars[i] for i in picks):
        direction = boxes.angles(car[None])[0]
        angle = 0 if turn is None else direction + rng.uniform(-turn, turn)
        centre = car[0] + rng.uniform(-jitter_px, jitter_px, 2)
        if turn is None:  # on whole pixels, so that the patch is copied and not blurred
            centre = (centre - np.divide(shape[::-1], 2)).round() + np.divide(shape[::-1], 2)
        [patch] = cut_patches(scenes[number].image.pixels, centre[None], rotations(np.array([angle])), shape)
        if varied and rng.random() < varied:
            patch = vary(patch, scenes[number].gsd_m, scenes[number].source_m, rng)
        patches.append(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY))
        angles.append(direction if turn is None else 0)
    return Cutouts(np.array(patches), np.array(angles, float), np.array([cars[i][0] for i in picks]))
