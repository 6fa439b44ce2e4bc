"""Trains the default recipe's descriptor and refiner together, on the same patches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tilecar.detector.cnn.descriptor import POSE_OUTPUTS, CnnDescriptor
from tilecar.detector.stage import Stage
from tilecar.learning.checkpoint import Checkpoints
from tilecar.learning.network import Layer, Network, as_array, optimise
from tilecar.learning.pool import Pool
from tilecar.learning.scenes import Scene
from tilecar.learning.teacher import FEATURES, Teacher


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
_REDRAW_STEPS = 100
_HARDEST = 0.25
"""An example is drawn more often the larger its error, up to this. The very hardest are mostly wrong labels."""
_LABEL_WEIGHT, _POSE_WEIGHT, _HINT_WEIGHT = 0.3, 0.25, 2.0
_TEMPERATURE = 2.0


class _Lesson:
    """Draws batches from a pool, and hard examples more often."""

    def __init__(self, pool: Pool, seed: int) -> None:
        self.pool, self.rng = pool, np.random.default_rng(seed)
        # Until a network has seen some background, the rejection's belief says how hard it is.
        doubt = np.exp(3 * np.minimum(pool.examples.logit - 0.3, 0))
        self._prior = _HARDEST * np.where(pool.examples.is_car, 0.5, doubt)
        self.memory = {"error": self._prior.copy(), "queue": np.empty((0, _BATCH), int)}

    def batch(self) -> tuple[np.ndarray, torch.Tensor, torch.Tensor]:
        """Return patches, 1 for each that shows a car, and their poses."""
        if not len(self.memory["queue"]):
            is_car = self.pool.examples.is_car
            odds = np.minimum(self.memory["error"], _HARDEST) + np.where(is_car, 0.08, 0.05 * self._prior)
            odds *= self.pool.odds
            odds *= np.where(is_car, _CAR_SHARE / odds[is_car].sum(), (1 - _CAR_SHARE) / (odds[~is_car].sum() or 1))
            self.memory["queue"] = self.rng.choice(len(odds), (_REDRAW_STEPS, _BATCH), p=odds / odds.sum())
        self._index, self.memory["queue"] = self.memory["queue"][0], self.memory["queue"][1:]
        patches, is_car, pose = self.pool.patches(self._index, self.rng)
        return patches, torch.from_numpy(is_car).float(), torch.from_numpy(pose).float()

    def mark(self, logit: torch.Tensor, truth: torch.Tensor) -> None:
        """Note how wrong a network was about the last batch."""
        error = self.memory["error"]
        error[self._index] += 0.5 * (as_array((logit.sigmoid() - truth).abs())[:_BATCH] - error[self._index])


class _TeacherLesson(_Lesson):
    """Whether a patch shows a car."""

    name = "teacher"

    def __init__(self, pool: Pool, teacher: Teacher, seed: int) -> None:
        super().__init__(pool, seed)
        self.networks: Sequence[nn.Module] = [teacher]

    def loss(self) -> torch.Tensor:
        patches, truth, _ = self.batch()
        self.mark(logit := self.networks[0](patches)[0], truth)
        return functional.binary_cross_entropy_with_logits(logit, truth * 0.99 + 0.005)


class _DescriptorLesson(_Lesson):
    """Whether a patch shows a car, and its exact box.

    Both CNNs also imitate the teacher's belief, and the refiner its features. Without a teacher, the descriptor
    imitates the refiner.
    """

    name = "descriptors"

    def __init__(self, pool: Pool, teacher: Teacher | None, seed: int) -> None:
        super().__init__(pool, seed)
        self.teacher = teacher
        students = [Network(each.layers, 1 + POSE_OUTPUTS, normalise=True, seed=seed) for each in (DESCRIPTOR, REFINER)]
        self.networks: Sequence[nn.Module] = [*students, nn.Conv2d(REFINER.layers[-2].channels, FEATURES, 1)]

    def loss(self) -> torch.Tensor:
        patches, truth, pose = self.batch()
        descriptor, refiner, hint = self.networks
        quick, (close, features) = descriptor(DESCRIPTOR.middle(patches))[0].flatten(1), refiner(patches)
        close, total = close.flatten(1), torch.zeros(())
        self.mark(taught := close[:, 0].detach(), truth)
        if self.teacher:
            with torch.no_grad():
                taught, wanted = self.teacher(patches)
                wanted = functional.batch_norm(wanted, None, None, training=True)
            total += _HINT_WEIGHT * functional.mse_loss(hint(features.float()), wanted)
        for output in (quick, close):
            softened = output[:, 0] / _TEMPERATURE, (taught / _TEMPERATURE).sigmoid()
            total += (1 - _LABEL_WEIGHT) * _TEMPERATURE**2 * functional.binary_cross_entropy_with_logits(*softened)
            total += _LABEL_WEIGHT * functional.binary_cross_entropy_with_logits(output[:, 0], truth * 0.99 + 0.005)
            misfit = functional.smooth_l1_loss(output[:, 1:], pose, reduction="none", beta=0.05).sum(1)
            total += _POSE_WEIGHT * (misfit * truth).mean()
        return total


def fit_descriptors(
    rejection: Stage,
    scenes: Sequence[Scene],
    teacher: Teacher | None,
    steps: Sequence[int],
    seed: int,
    checkpoints: Checkpoints,
) -> list[CnnDescriptor]:
    """Return the descriptor and the refiner. `steps` are the teacher's, and theirs."""
    pool = Pool(rejection, scenes, REFINER.shape, STEP_PX, seed)
    if teacher:
        optimise(_TeacherLesson(pool, teacher, seed), steps[0], checkpoints, is_pretrained=True)
    optimise(lesson := _DescriptorLesson(pool, teacher, seed + 1), steps[1], checkpoints)
    patches = np.concatenate([lesson.batch()[0] for _ in range(16)])
    fitted = []
    for design, network in zip((DESCRIPTOR, REFINER), lesson.networks, strict=False):
        head = np.column_stack([as_array(network.head.weight)[:, :, 0, 0], as_array(network.head.bias)])
        cnn = network.cnn(design.middle(patches), with_head=False)
        fitted.append(CnnDescriptor(cnn, head[1:].T.copy(), design.shape, STEP_PX))
    return fitted
