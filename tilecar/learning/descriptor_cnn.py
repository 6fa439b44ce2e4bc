"""Trains the default recipe's descriptor on the rejection stage's own candidates."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from tilecar.core import boxes
from tilecar.core.patches import cut_patches
from tilecar.detector.cascade import run_stages
from tilecar.detector.cnn.descriptor import (
    OFFSET_UNIT_PX,
    POSE_OUTPUTS,
    CnnDescriptor,
)
from tilecar.detector.cnn.rejection import CAR_PX
from tilecar.detector.stage import Stage
from tilecar.learning.augment import is_foliage, overhang, random_axes, vary
from tilecar.learning.network import Layer, Network, as_array, optimise
from tilecar.learning.samples import BACKGROUND, UNSURE, nearest_cars
from tilecar.learning.scenes import Scene


class Design(NamedTuple):
    """The size of a descriptor."""

    shape: tuple[int, int]
    step_px: float
    layers: tuple[Layer, ...]


DESCRIPTOR = Design((32, 48), 1.7, (Layer(16, 2), Layer(32, 2), Layer(64, 2), Layer(64), Layer(64, 1, (4, 6), 0)))
REFINER = Design(
    (48, 64),
    1.6,
    (
        *(Layer(32, 2), Layer(48, 2), Layer(48)),
        *(Layer(64, 2), Layer(64), Layer(64)),
        *(Layer(128, 2), Layer(128), Layer(96, 1, (3, 4), 0)),
    ),
)
_BATCH = 64
_JITTER_PX, _JITTER_RAD = 2.0, 0.12


class _Pool:
    """Every candidate of known truth and every labelled car, each drawn more often the harder it proves."""

    def __init__(self, rejection: Stage, scenes: Sequence[Scene], design: Design, rng: np.random.Generator) -> None:
        self.scenes, self.design, self.rng = scenes, design, rng
        self._foliage: deque[np.ndarray] = deque(maxlen=500)
        parts = []
        for number, scene in enumerate(scenes):
            found = run_stages([rejection], scene.image)
            truth = nearest_cars(scene, found.boxes[:, 0], near_m=1.3)
            unfound = np.setdiff1d(np.arange(len(scene.cars)), truth)
            poses = np.concatenate([found.boxes[truth != UNSURE], scene.cars[unfound]])
            truth = np.concatenate([truth[truth != UNSURE], unfound])
            parts.append((np.full(len(truth), number), poses, truth))
        self.scene, self.boxes, self.truth = map(np.concatenate, zip(*parts, strict=True))
        self.angle = boxes.angles(self.boxes)
        self.error = np.full(len(self.truth), 0.2)
        self._queue: list[np.ndarray] = []

    def draw(self) -> np.ndarray:
        if not self._queue:
            # Capped, since the very hardest are mostly wrong labels.
            odds = np.minimum(self.error, 0.2) + np.where(self.truth == BACKGROUND, 0.015, 0.05)
            self._queue = list(self.rng.choice(len(odds), (100, _BATCH), p=odds / odds.sum()))
        return self._queue.pop()

    def example(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a varied patch, and its targets: whether it is a car, then the pose."""
        scene, rng = self.scenes[self.scene[i]], self.rng
        turn = rng.normal(0, _JITTER_RAD if rng.random() < 0.92 else 0.8)
        axes = random_axes(self.angle[i] + turn, rng)
        centre = self.boxes[i, 0] + rng.normal(0, _JITTER_PX, 2)
        patch = cut_patches(scene.image.pixels, centre[None], axes[None] * self.design.step_px, self.design.shape)[0]
        if self.truth[i] == BACKGROUND and rng.random() < 0.2 and is_foliage(patch):
            self._foliage.append(patch)
        elif self._foliage and rng.random() < 0.08:
            leaves = self._foliage[rng.integers(len(self._foliage))]
            patch = overhang(patch, leaves, scene.gsd_m * self.design.step_px, rng)
        targets = np.zeros(1 + POSE_OUTPUTS, np.float32)
        if self.truth[i] != BACKGROUND:
            offset, along, across = (scene.cars[self.truth[i]] - [centre, (0, 0), (0, 0)]) @ np.linalg.inv(axes).T
            doubled = 2 * np.arctan2(along[1], along[0])
            size = np.log(2 * np.hypot(*np.transpose([along, across])) / CAR_PX)
            targets[:] = 1, *offset / OFFSET_UNIT_PX, np.cos(doubled), np.sin(doubled), *size
        return vary(patch, scene.gsd_m * self.design.step_px, rng), targets


def fit_descriptor(rejection: Stage, scenes: Sequence[Scene], design: Design, steps: int, seed: int) -> CnnDescriptor:
    """Learn a CNN whose outputs tell cars from the rest, and give each car's exact box."""
    pool = _Pool(rejection, scenes, design, np.random.default_rng(seed))
    network = Network(design.layers, 1 + POSE_OUTPUTS, normalise=True, seed=seed)

    def loss_of_batch() -> torch.Tensor:
        batch = pool.draw()
        patches, targets = map(np.stack, zip(*map(pool.example, batch), strict=True))
        output, truth = network(patches).flatten(1), torch.from_numpy(targets)
        pool.error[batch] += 0.5 * (as_array((output[:, 0].sigmoid() - truth[:, 0]).abs()) - pool.error[batch])
        kind = functional.binary_cross_entropy_with_logits(output[:, 0], truth[:, 0] * 0.98 + 0.01)
        pose = functional.smooth_l1_loss(output[:, 1:], truth[:, 1:], reduction="none", beta=0.05).sum(1)
        return kind + 0.4 * (pose * truth[:, 0]).mean()

    optimise(network, loss_of_batch, steps)
    head = np.column_stack([as_array(network.head.weight)[:, :, 0, 0], as_array(network.head.bias)])
    return CnnDescriptor(network.cnn(with_head=False), head[1:].T.copy(), design.shape, design.step_px)
