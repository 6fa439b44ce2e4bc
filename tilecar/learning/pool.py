"""The patches that the default recipe's descriptors learn from: every labelled car, and what is mistaken for one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.core.image import Image
from tilecar.core.patches import cut_patches
from tilecar.detector.cascade import run_stages
from tilecar.detector.cnn.descriptor import OFFSET_UNIT_PX
from tilecar.detector.cnn.rejection import CAR_PX
from tilecar.detector.stage import Candidates, Stage
from tilecar.learning.augment import is_foliage, overhang, random_axes, vary
from tilecar.learning.drawn import draw_sprite, lay
from tilecar.learning.odds import evened
from tilecar.learning.samples import BACKGROUND, nearest_cars
from tilecar.learning.scenes import Scene

_JITTER_PX, _JITTER_RAD = 2.0, 0.12
_ZOOMS = (1.0, 0.7, 1.4)
"""Ground that is shrunk or enlarged offers other things of a car's size."""
_CLEAR_OF_CARS_M = 3.5
_DRAWN_SHARE, _SPRITES = 0.1, 2000
_OVERHUNG_SHARE, _VEILED_SHARE = 0.06, 0.05
_LEAF_PATCHES = 500


class Examples(NamedTuple):
    """Places in scenes, with their truth."""

    scene: np.ndarray
    box: np.ndarray
    """(n, 3, 2): where a patch is cut."""
    zoom: np.ndarray
    car: np.ndarray
    """(n, 3, 2): the car that it shows, or NaN."""
    logit: np.ndarray
    """The rejection's belief that it is a car."""

    @classmethod
    def of(cls, number: int, found: Candidates, zoom: float = 1, car: np.ndarray | None = None) -> "Examples":
        """Return the examples of one scene. Without `car` they are background."""
        car = found.boxes * np.nan if car is None else car
        return cls(np.full(len(found), number), found.boxes, np.full(len(found), zoom), car, found.score)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Put examples together."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, index: np.ndarray | slice) -> "Examples":
        """Return some of the examples."""
        return Examples(*(column[index] for column in self))

    @property
    def is_car(self) -> np.ndarray:
        """Which show a car."""
        return ~np.isnan(self.car[:, 0, 0])


def _background(scene: Scene, found: Candidates, clear_m: float) -> Candidates:
    """Keep the candidates that lie on known ground, and `clear_m` from any car's centre."""
    found = found[(nearest_cars(scene, found.boxes[:, 0]) == BACKGROUND) & scene.image.is_valid_at(found.boxes[:, 0])]
    distances = np.linalg.norm(found.boxes[:, None, 0] - scene.cars[:, 0], axis=2) * scene.gsd_m
    return found[distances.min(1, initial=np.inf) > clear_m]


def find_examples(rejection: Stage, scenes: Sequence[Scene], zooms: Sequence[float] = (1,)) -> Examples:
    """Return each labelled car, where the rejection proposes it if it does, and the rejection's false alarms."""
    parts = []
    for number, scene in enumerate(scenes):
        for zoom in zooms:
            pixels = scene.image.pixels if zoom == 1 else cv2.resize(scene.image.pixels, None, fx=zoom, fy=zoom)
            found = run_stages([rejection], Image.whole(pixels))
            found = replace(found, boxes=found.boxes / zoom)
            parts.append(Examples.of(number, _background(scene, found, 0 if zoom == 1 else _CLEAR_OF_CARS_M), zoom))
            if zoom == 1:
                truth, proposed = nearest_cars(scene, found.boxes[:, 0], near_m=1.3), scene.cars.copy()
                proposed[truth[truth >= 0]] = found.boxes[truth >= 0]
                parts.append(
                    Examples.of(number, Candidates.at(proposed[scene.own_cars]), car=scene.cars[scene.own_cars])
                )
    return Examples.joined(parts)


def _empty_ground(scenes: Sequence[Scene]) -> Examples:
    """Return free places ahead of cars and behind them, which are mostly road."""
    parts = []
    for number, scene in enumerate(scenes):
        box = np.concatenate([cars := scene.cars[scene.own_cars], cars])
        box[:, 0] += np.concatenate([cars[:, 1], -cars[:, 1]]) * 2.7
        parts.append(Examples.of(number, _background(scene, Candidates.at(box), _CLEAR_OF_CARS_M)))
    return Examples.joined(parts)


def _odds(examples: Examples, scenes: Sequence[Scene]) -> np.ndarray:
    """Return weights that even out surveys and scenes, for cars and for the rest apart. Each kind's mean is 1."""
    odds = np.ones(len(examples.scene))
    for kind in (examples.is_car, ~examples.is_car):
        if kind.any():
            odds[kind] = evened(scenes, np.bincount(examples.scene[kind], minlength=len(scenes)))[examples.scene[kind]]
            odds[kind] /= odds[kind].mean()
    return odds


def poses(car: np.ndarray) -> np.ndarray:
    """Return what a descriptor's pose outputs should be, for cars (n, 3, 2) in the axes of their patches."""
    doubled = 2 * boxes.angles(car)
    size = np.log(2 * np.linalg.norm(car[:, 1:], axis=2) / CAR_PX)
    return np.nan_to_num(np.column_stack([car[:, 0] / OFFSET_UNIT_PX, np.cos(doubled), np.sin(doubled), size]))


def cut_examples(
    examples: Examples, scenes: Sequence[Scene], shape: tuple[int, int], step_px: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a patch of each example, a little off its place, size and direction, and its car in the patch's axes."""
    count = len(examples.scene)
    turn = rng.normal(0, np.where(rng.random(count) < 0.92, _JITTER_RAD, 0.8))
    axes = random_axes(boxes.angles(examples.box) + turn, rng) / examples.zoom[:, None, None]
    centre = examples.box[:, 0] + rng.normal(0, _JITTER_PX, (count, 2))
    patches = np.empty((count, *shape, 3), np.uint8)
    for number in np.unique(examples.scene):
        own = examples.scene == number
        patches[own] = cut_patches(scenes[number].image.pixels, centre[own], axes[own] * step_px, shape)
    car = examples.car.copy()
    car[:, 0] -= centre
    return patches, car @ np.linalg.inv(axes).transpose(0, 2, 1)


class Pool:
    """Makes varied patches of examples, with some drawn vehicles among them."""

    def __init__(self, rejection: Stage, scenes: Sequence[Scene], shape: tuple[int, int], step_px: float, seed: int):
        rng = np.random.default_rng(seed)
        self.scenes, self.shape, self.step_px = scenes, shape, step_px
        self.examples = find_examples(rejection, scenes, _ZOOMS)
        self.odds = _odds(self.examples, scenes)
        self._ground = _empty_ground(scenes)
        self._ground_odds = np.cumsum(_odds(self._ground, scenes))
        cars = min(_SPRITES, int(self.examples.is_car.sum()))
        self._sprites = [draw_sprite(rng, is_car=i % 4 > 0) for i in range(cars if _DRAWN_SHARE else 0)]
        some = rng.permutation(np.flatnonzero(~self.examples.is_car))[: 20 * _LEAF_PATCHES]
        patches, _ = cut_examples(self.examples.at(some), scenes, shape, step_px, rng)
        self._leaves = [patch for patch in patches if is_foliage(patch)][:_LEAF_PATCHES]

    def patches(self, index: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return patches, whether each shows a car, and its pose. The examples at `index` come first."""
        drawn = round(_DRAWN_SHARE * len(index)) if len(self._ground_odds) else 0
        spots = np.searchsorted(self._ground_odds, rng.random(drawn) * self._ground_odds[-1:]) if drawn else index[:0]
        examples = Examples.joined([self.examples.at(index), self._ground.at(spots)])
        patches, car = cut_examples(examples, self.scenes, self.shape, self.step_px, rng)
        gsd_m = self.scenes[0].gsd_m
        patch_m, plain = gsd_m * self.step_px, patches[~examples.is_car]
        for i, (number, cover) in enumerate(zip(examples.scene, rng.random(len(patches)), strict=True)):
            patch, source_m = patches[i], self.scenes[number].source_m * examples.zoom[i]
            if i >= len(index):
                sprite = self._sprites[rng.integers(len(self._sprites))]
                [axes], offset_m = random_axes(rng.normal(0, _JITTER_RAD, 1), rng), rng.normal(0, _JITTER_PX * gsd_m, 2)
                patch = lay(sprite, patch, np.column_stack([axes, offset_m]), patch_m, source_m)
                if sprite.is_car:
                    car[i] = np.vstack([offset_m, (axes * sprite.size_m / 2).T]) / gsd_m
            if cover < _OVERHUNG_SHARE and self._leaves:
                patch = overhang(patch, self._leaves[rng.integers(len(self._leaves))], patch_m, rng)
            elif cover > 1 - _VEILED_SHARE and len(plain):  # seen through bare branches, or blended into a seam
                veil = rng.uniform(0.1, 0.35)
                patch = cv2.addWeighted(patch, 1 - veil, plain[rng.integers(len(plain))], veil, 0)
            patches[i] = vary(patch, patch_m, source_m, rng)
        return patches, ~np.isnan(car[:, 0, 0]), poses(car)
