"""Trains the default recipe's rejection CNN on random crops."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from tilecar.core.image import MASK_CELL_PX
from tilecar.core.patches import cut_patches
from tilecar.detector.cnn.network import Cnn
from tilecar.detector.cnn.rejection import CELL_PX, OUTPUTS, halve
from tilecar.learning.augment import random_axes, vary
from tilecar.learning.checkpoint import Checkpoints
from tilecar.learning.network import Layer, Network, optimise
from tilecar.learning.odds import evened
from tilecar.learning.scenes import Scene

LAYERS = (Layer(32, 4, (6, 6)), Layer(48, 2), Layer(48), Layer(48))
_BATCH = 32
_CROP_PX = 160
_SIGMA_CELLS = 0.8
_CENTRES = np.arange(_CROP_PX // CELL_PX) * CELL_PX
_CELLS = np.stack(np.meshgrid(_CENTRES, _CENTRES), -1).reshape(-1, 2) - _CROP_PX / 2
"""The centre of each cell, from the centre of the crop."""
_NEAR_CARS, _NEAR_FALSE_ALARMS = 0.6, 0.15
"""The shares of the crops. The rest lie anywhere."""
_FALSE_ALARMS = 20_000
_MISS_COST = 2.5
"""Against a false alarm, which a later stage can still remove."""


def _targets(scene: Scene, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return for each cell of a crop the heat, the weight as background, the weight of the pose, and the pose."""
    col, row = ((_CELLS @ axes.T + centre) / MASK_CELL_PX).astype(int).T
    targets = np.zeros((3 + OUTPUTS - 1, len(_CELLS)), np.float32)
    targets[1] = scene.known[row.clip(0, scene.known.shape[0] - 1), col.clip(0, scene.known.shape[1] - 1)]
    cars = scene.cars[np.abs(scene.cars[:, 0] - centre).max(1, initial=0) < _CROP_PX]
    cars = (cars[:, :2] - [centre, (0, 0)]) @ np.linalg.inv(axes).T
    cars = cars[np.abs(cars[:, 0]).max(1, initial=0) < _CROP_PX / 2 + 2 * CELL_PX]
    if len(cars):
        offsets = (cars[:, None, 0] - _CELLS) / CELL_PX
        squared = offsets[..., 0] ** 2 + offsets[..., 1] ** 2
        nearest, cells = squared.argmin(0), np.arange(len(_CELLS))
        heat = np.exp(-squared[nearest, cells] / (2 * _SIGMA_CELLS**2))
        doubled = 2 * np.arctan2(cars[:, 1, 1], cars[:, 1, 0])
        targets[0, squared.argmin(1)[squared.min(1) <= 0.5]] = 1
        targets[1] *= np.square(np.square(1 - heat)) * (1 - targets[0])
        targets[2] = heat * (heat > 0.2)
        targets[3:] = *offsets[nearest, cells].T, np.cos(doubled)[nearest], np.sin(doubled)[nearest]
    return targets


class _Lesson:
    """A heat map of car centres, learnt by focal loss, with each car's offset and doubled angle."""

    name = "rejection"

    def __init__(self, scenes: Sequence[Scene], seed: int) -> None:
        self.scenes, self.rng = scenes, np.random.default_rng(seed)
        self.networks: Sequence[Network] = [Network(LAYERS, 4 * OUTPUTS, normalise=False, seed=seed)]
        self.networks[0].head.bias.data[:4] = -4
        counts = np.array([len(scene.own_cars) for scene in scenes])
        centres = np.concatenate([scene.cars[scene.own_cars, 0] for scene in scenes])
        self._cars = np.column_stack([np.repeat(np.arange(len(scenes)), counts), centres])
        self._car_odds = np.cumsum(np.repeat(evened(scenes, counts), counts))
        areas = np.array([scene.known.sum(dtype=float) for scene in scenes])
        self._area_odds = np.cumsum(evened(scenes, areas) * areas)
        self._sizes = np.array([scene.image.pixels.shape[1::-1] for scene in scenes])
        self.memory = {"false_alarms": self._anywhere(_FALSE_ALARMS)}

    def _draw(self, odds: np.ndarray, count: int) -> np.ndarray:
        return np.searchsorted(odds, self.rng.random(count) * odds[-1])

    def _anywhere(self, count: int) -> np.ndarray:
        """Return random spots: the number of a scene, x and y."""
        sizes = self._sizes[scene := self._draw(self._area_odds, count)]
        return np.column_stack(
            [scene, sizes / 2 + self.rng.uniform(-0.5, 0.5, (count, 2)) * (sizes - _CROP_PX).clip(0)]
        )

    def batch(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return crops, their targets, and the spot of each of their cells."""
        rng = self.rng
        near_cars, near_alarms = round(_NEAR_CARS * count), round(_NEAR_FALSE_ALARMS * count)
        spots = np.vstack(
            [self._cars[self._draw(self._car_odds, near_cars)], rng.choice(self.memory["false_alarms"], near_alarms)]
        )
        spots[:, 1:] += rng.uniform(-0.3, 0.3, (len(spots), 2)) * _CROP_PX
        spots = np.vstack([spots, self._anywhere(count - len(spots))])
        axes = random_axes(rng.uniform(0, 2 * np.pi, count), rng)
        images, targets = [], []
        for spot, each in zip(spots, axes, strict=True):
            scene = self.scenes[int(spot[0])]
            [crop] = cut_patches(scene.image.pixels, spot[None, 1:], each[None], (_CROP_PX, _CROP_PX))
            images.append(vary(halve(crop), 2 * scene.gsd_m, scene.source_m, rng))
            targets.append(_targets(scene, spot[1:], each))
        cells = np.repeat(spots[:, None], len(_CELLS), 1)
        cells[..., 1:] += _CELLS @ axes.transpose(0, 2, 1)
        return np.stack(images), np.stack(targets), cells

    def loss(self) -> torch.Tensor:
        images, targets, cells = self.batch(_BATCH)
        output, truth = functional.pixel_shuffle(self.networks[0](images)[0], 2).flatten(2), torch.from_numpy(targets)
        logit, chance = output[:, 0], output[:, 0].sigmoid()
        missed = truth[:, 0] * (1 - chance) ** 2 * functional.softplus(-logit)
        false = truth[:, 1] * chance**2 * functional.softplus(logit)
        pose = truth[:, 2] * (output[:, 1:] - truth[:, 3:]).abs().sum(1)
        worst, where = (each.numpy() for each in false.detach().max(1))
        alarms = cells[np.arange(_BATCH), where][worst > 0.01]
        self.memory["false_alarms"][self.rng.integers(_FALSE_ALARMS, size=len(alarms))] = alarms
        return (_MISS_COST * missed.sum() + false.sum() + 0.15 * pose.sum()) / (3 * _BATCH)


def fit_rejection_cnn(scenes: Sequence[Scene], steps: int, seed: int, checkpoints: Checkpoints) -> Cnn:
    """Learn from crops near cars, near earlier false alarms, and anywhere."""
    optimise(lesson := _Lesson(scenes, seed), steps, checkpoints)
    return lesson.networks[0].cnn(lesson.batch(20 * _BATCH)[0], with_head=True)
