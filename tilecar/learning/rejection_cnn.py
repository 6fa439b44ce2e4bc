"""Trains the default recipe's rejection CNN on random crops."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch.nn import functional

from tilecar.core.image import MASK_CELL_PX
from tilecar.detector.cnn.network import Cnn
from tilecar.detector.cnn.rejection import CELL_PX, OUTPUTS, halve
from tilecar.learning.augment import random_axes, vary
from tilecar.learning.network import Layer, Network, optimise
from tilecar.learning.scenes import Scene

LAYERS = (Layer(32, 4, (6, 6)), Layer(48, 2), Layer(48), Layer(48))
_BATCH = 24
_CROP_PX = 192
_SIGMA_CELLS = 0.8
_CENTRES = np.arange(_CROP_PX // CELL_PX) * CELL_PX
_CELLS = np.stack(np.meshgrid(_CENTRES, _CENTRES), -1).reshape(-1, 2) - _CROP_PX / 2
"""The centre of each cell, from the centre of the crop."""

_Spot = tuple[Scene, np.ndarray]


def _crop(scene: Scene, centre: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a crop's pixels, its targets for each cell, and where each cell lies in the scene.

    The targets are the heat, the weight as background, the weight of the pose, and the pose.
    """
    axes = random_axes(rng.uniform(0, 2 * np.pi), rng)
    matrix = np.column_stack([axes, centre - 0.5 - axes @ np.full(2, (_CROP_PX - 1) / 2)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = halve(cv2.warpAffine(scene.image.pixels, matrix, (_CROP_PX, _CROP_PX), flags=flags))

    places = _CELLS @ axes.T + centre
    col, row = (places // MASK_CELL_PX).astype(int).T
    targets = np.zeros((3 + OUTPUTS - 1, len(_CELLS)), np.float32)
    targets[1] = scene.known[row.clip(0, scene.known.shape[0] - 1), col.clip(0, scene.known.shape[1] - 1)]
    cars = (scene.cars[:, :2] - [centre, (0, 0)]) @ np.linalg.inv(axes).T
    cars = cars[np.abs(cars[:, 0]).max(1, initial=0) < _CROP_PX / 2 + 2 * CELL_PX]
    if len(cars):
        offsets = (cars[:, None, 0] - _CELLS) / CELL_PX
        squared = offsets[..., 0] ** 2 + offsets[..., 1] ** 2
        nearest, cells = squared.argmin(0), np.arange(len(_CELLS))
        heat = np.exp(-squared[nearest, cells] / (2 * _SIGMA_CELLS**2))
        doubled = 2 * np.arctan2(cars[nearest, 1, 1], cars[nearest, 1, 0])
        targets[0, squared.argmin(1)[squared.min(1) <= 0.5]] = 1
        targets[1] *= (1 - heat) ** 4 * (1 - targets[0])
        targets[2] = heat * (heat > 0.2)
        targets[3:] = *offsets[nearest, cells].T, np.cos(doubled), np.sin(doubled)
    return vary(pixels, 2 * scene.gsd_m, rng), targets, places


def fit_rejection_cnn(scenes: Sequence[Scene], steps: int, seed: int) -> Cnn:
    """Learn a heat map of car centres by focal loss, with each car's offset and doubled angle.

    Crops are taken near cars, near earlier false alarms, and anywhere.
    """
    rng = np.random.default_rng(seed)
    network = Network(LAYERS, 4 * OUTPUTS, normalise=False, seed=seed)
    network.head.bias.data[:4] = -4
    cars = [(scene, car[0]) for scene in scenes for car in scene.cars]
    # Full car parks would otherwise crowd out the lone cars in streets and yards.
    car_odds = np.cumsum([len(scene.cars) ** -0.5 for scene, _ in cars])
    area_odds = np.cumsum([scene.known.sum(dtype=float) for scene in scenes])
    false_alarms: deque[_Spot] = deque(maxlen=20_000)

    def pick() -> _Spot:
        kind = rng.random()
        if kind < 0.5:
            scene, centre = cars[np.searchsorted(car_odds, rng.random() * car_odds[-1])]
        elif kind < 0.7 and false_alarms:
            scene, centre = false_alarms[rng.integers(len(false_alarms))]
        else:
            scene = scenes[np.searchsorted(area_odds, rng.random() * area_odds[-1])]
            size = np.array(scene.image.pixels.shape[1::-1])
            return scene, size / 2 + rng.uniform(-0.5, 0.5, 2) * np.maximum(size - _CROP_PX, 0)
        return scene, centre + rng.uniform(-0.3, 0.3, 2) * _CROP_PX

    def loss_of_batch() -> torch.Tensor:
        spots = [pick() for _ in range(_BATCH)]
        images, targets, places = map(np.stack, zip(*(_crop(*spot, rng) for spot in spots), strict=True))
        output = functional.pixel_shuffle(network(images), 2).flatten(2)
        truth = torch.from_numpy(targets)
        logit, chance = output[:, 0], output[:, 0].sigmoid()
        missed = truth[:, 0] * (1 - chance) ** 2 * functional.softplus(-logit)
        false = truth[:, 1] * chance**2 * functional.softplus(logit)
        pose = truth[:, 2] * (output[:, 1:] - truth[:, 3:]).abs().sum(1)
        worst = false.detach().max(1)
        for i in np.flatnonzero(worst.values.numpy() > 0.01):
            false_alarms.append((spots[i][0], places[i, int(worst.indices[i])].copy()))
        return (1.5 * missed.sum() + false.sum() + 0.15 * pose.sum()) / (3 * _BATCH)

    optimise(network, loss_of_batch, steps)
    return network.cnn(with_head=True)
