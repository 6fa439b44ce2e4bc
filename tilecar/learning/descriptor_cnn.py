"""Trains the default recipe's descriptor and refiner together, on the same patches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from tilecar.detector.cnn.descriptor import POSE_OUTPUTS, CnnDescriptor
from tilecar.detector.stage import Stage
from tilecar.learning.checkpoint import Checkpoints
from tilecar.learning.network import Layer, Network, as_array, optimise
from tilecar.learning.pool import Pool
from tilecar.learning.scenes import Scene


class Design(NamedTuple):
    """The size of a descriptor."""

    shape: tuple[int, int]
    layers: tuple[Layer, ...]

    def middle(self, patches: np.ndarray) -> np.ndarray:
        """Return the part of larger patches that it sees."""
        top, left = np.subtract(patches.shape[1:3], self.shape) // 2
        return np.ascontiguousarray(patches[:, top : top + self.shape[0], left : left + self.shape[1]])


STEP_PX = 1.6
DESCRIPTOR = Design((32, 48), (Layer(16, 2, (4, 4)), Layer(32, 2), Layer(64, 2), Layer(64), Layer(64, 1, (4, 6), 0)))
REFINER = Design(
    (48, 64),
    (
        *(Layer(32, 2, (4, 4)), Layer(64, 2), Layer(64)),
        *(Layer(96, 2), Layer(96), Layer(96)),
        *(Layer(128, 2), Layer(128), Layer(128, 1, (3, 4), 0)),
    ),
)
_BATCH = 88
_CAR_SHARE = 0.36
_POSE_WEIGHT = 0.25
_REDRAW_STEPS = 100
_HARDEST = 0.25
"""An example is drawn more often the larger its error, up to this. The very hardest are mostly wrong labels."""


class _Lesson:
    """Whether a patch shows a car, and its exact box. The descriptor also imitates the refiner's belief."""

    name = "descriptors"

    def __init__(self, pool: Pool, seed: int) -> None:
        self.pool, self.rng = pool, np.random.default_rng(seed)
        self.networks: Sequence[Network] = [
            Network(design.layers, 1 + POSE_OUTPUTS, normalise=True, seed=seed) for design in (DESCRIPTOR, REFINER)
        ]
        # Until the refiner has seen some background, the rejection's belief says how hard it is.
        self._prior = _HARDEST * np.where(pool.examples.is_car, 0.5, np.exp(3 * np.minimum(pool.examples.logit - 0.3, 0)))
        self.memory = {"error": self._prior.copy(), "queue": np.empty((0, _BATCH), int)}

    def draw(self) -> np.ndarray:
        """Return the examples of the next batch."""
        if not len(self.memory["queue"]):
            is_car = self.pool.examples.is_car
            odds = self.pool.odds * (np.minimum(self.memory["error"], _HARDEST) + np.where(is_car, 0.08, 0.05 * self._prior))
            odds *= np.where(is_car, _CAR_SHARE / odds[is_car].sum(), (1 - _CAR_SHARE) / (odds[~is_car].sum() or 1))
            self.memory["queue"] = self.rng.choice(len(odds), (_REDRAW_STEPS, _BATCH), p=odds / odds.sum())
        index, self.memory["queue"] = self.memory["queue"][0], self.memory["queue"][1:]
        return index

    def loss(self) -> torch.Tensor:
        patches, is_car, pose = self.pool.batch(index := self.draw(), self.rng)
        truth, pose_truth = torch.from_numpy(is_car).float(), torch.from_numpy(pose).float()
        quick, close = self.networks[0](DESCRIPTOR.middle(patches)).flatten(1), self.networks[1](patches).flatten(1)
        belief = close[:, 0].detach().sigmoid()
        error = self.memory["error"]
        error[index] += 0.5 * (as_array((belief - truth).abs())[: len(index)] - error[index])
        total = torch.zeros(())
        for output, target in ((quick, (truth + belief) / 2), (close, truth * 0.98 + 0.01)):
            misfit = functional.smooth_l1_loss(output[:, 1:], pose_truth, reduction="none", beta=0.05).sum(1)
            total += functional.binary_cross_entropy_with_logits(output[:, 0], target) + _POSE_WEIGHT * (misfit * truth).mean()
        return total


def fit_descriptors(
    rejection: Stage, scenes: Sequence[Scene], steps: int, seed: int, checkpoints: Checkpoints
) -> list[CnnDescriptor]:
    """Return the descriptor and the refiner: CNNs whose outputs tell cars from the rest, and give each car's box."""
    optimise(lesson := _Lesson(Pool(rejection, scenes, REFINER.shape, STEP_PX, seed), seed), steps, checkpoints)
    patches = np.concatenate([lesson.pool.batch(lesson.draw(), lesson.rng)[0] for _ in range(16)])
    fitted = []
    for design, network in zip((DESCRIPTOR, REFINER), lesson.networks, strict=True):
        head = np.column_stack([as_array(network.head.weight)[:, :, 0, 0], as_array(network.head.bias)])
        cnn = network.cnn(design.middle(patches), with_head=False)
        fitted.append(CnnDescriptor(cnn, head[1:].T.copy(), design.shape, STEP_PX))
    return fitted
