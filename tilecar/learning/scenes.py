"""Labelled ground as pictures at a model's resolution, with the labels in pixels."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import cv2
import numpy as np
import rasterio.features
import shapely
from affine import Affine

from tilecar.core import boxes
from tilecar.core.car import CAR_M
from tilecar.core.errors import SourceError
from tilecar.core.grid import Bounds, GeoBox, apply
from tilecar.core.image import MASK_CELL_PX, Image
from tilecar.core.patches import cut_patches
from tilecar.files.labels import Labels
from tilecar.imagery.prepare import Imagery
from tilecar.study.accuracy.matching import IGNORE_MARGIN_M

_HALO_M = 6.4
_LEAST_ASPECT = 1.4
_CUT_CARS_M = 1.2
"""So near the edge of an area, a car that the edge cuts may have no label."""


@dataclass(frozen=True, eq=False)
class Scene:
    """One labelled area, or a part of a large one."""

    image: Image
    gsd_m: float
    labels: Labels
    """In metres from the image's top-left corner, with y downwards: pixels times `gsd_m`."""
    source_m: float
    """The size of the imagery's own pixels. Scenes from one photograph share it, and are held back together."""
    area: int
    """The number of the labelled area that it shows."""
    to_map: Affine
    survey: int = 0
    """The number of the survey, where a recipe learns from several."""

    @cached_property
    def _outlines(self) -> tuple[np.ndarray, np.ndarray]:
        """Return which cars' labels show their direction, and the two half-axes of those."""
        index = np.flatnonzero(shapely.area(self.labels.cars) > 0)
        corners = shapely.get_coordinates(shapely.oriented_envelope(self.labels.cars[index])).reshape(-1, 5, 2)
        sides = np.diff(corners[:, :3], axis=1)
        lengths = np.linalg.norm(sides, axis=2)
        sides = np.take_along_axis(sides, np.argsort(-lengths, axis=1, kind="stable")[..., None], 1)
        is_long = lengths.max(1, initial=0) > _LEAST_ASPECT * lengths.min(1, initial=np.inf)
        return index[is_long], sides[is_long] / 2

    @cached_property
    def cars(self) -> np.ndarray:
        """The cars as boxes in pixels.

        A point, or an upright box around a slanting car, gets the usual size and the direction of the edges there.
        """
        centres = shapely.get_coordinates(shapely.centroid(self.labels.cars))
        index, half_axes = self._outlines
        angle = np.zeros(len(centres))
        for i in np.setdiff1d(np.arange(len(centres)), index):
            angle[i] = self._edge_direction(centres[i])
        cars = boxes.from_pose(centres, angle, np.array(CAR_M))
        cars[index, 1:] = half_axes
        return cars / self.gsd_m

    def _edge_direction(self, centre_m: np.ndarray) -> float:
        """Return the main direction of the structure tensor around a point."""
        side = round(CAR_M[0] / self.gsd_m)
        [patch] = cut_patches(self.image.pixels, centre_m[None] / self.gsd_m, np.eye(2)[None], (side, side))
        dy, dx = np.gradient(cv2.GaussianBlur(patch.mean(2), (0, 0), 1))
        bell = cv2.getGaussianKernel(side, side / 3.5)
        return float(np.angle(np.sum(bell * bell.T * (dx + 1j * dy) ** 2)) / 2 + np.pi / 2)

    def holds(self, points_px: np.ndarray) -> np.ndarray:
        """Tell which points lie in the scene's own labelled ground, and not merely in its halo."""
        return shapely.contains_xy(self.labels.areas[0], *(points_px * self.gsd_m).T)

    @cached_property
    def own_cars(self) -> np.ndarray:
        """The indices of the cars that the scene shows on its own ground."""
        return np.flatnonzero(self.holds(self.cars[:, 0]) & self.image.is_valid_at(self.cars[:, 0]))

    def mirrored(self, axis: int) -> "Scene":
        """Return the scene flipped from top to bottom (axis 0) or from left to right (1)."""
        rows, cols = (
            side * MASK_CELL_PX
            for side in np.minimum(self.image.mask.shape, np.array(self.image.pixels.shape[:2]) // MASK_CELL_PX)
        )
        pixels, seen = (
            self.image.pixels[:rows, :cols],
            self.image.mask[: rows // MASK_CELL_PX, : cols // MASK_CELL_PX],
        )
        sign, shift = ((1, -1), (0, rows * self.gsd_m)) if axis == 0 else ((-1, 1), (cols * self.gsd_m, 0))
        shapes = (self.labels.cars, self.labels.ignored, self.labels.areas)
        labels = Labels(*(shapely.transform(each, lambda xy: xy * sign + shift) for each in shapes))
        to_map = self.to_map @ Affine.translation(*np.divide(shift, self.gsd_m)) @ Affine.scale(*sign)
        return replace(
            self,
            image=Image(cv2.flip(pixels, axis), np.flip(seen, axis).copy()),
            labels=labels,
            to_map=to_map,
        )

    @cached_property
    def known(self) -> np.ndarray:
        """uint8, a value for each cell of the image's mask: 1 where whatever is not labelled is no car."""
        grown = shapely.buffer(self.labels.ignored, IGNORE_MARGIN_M)
        inner = shapely.buffer(self.labels.areas, -_CUT_CARS_M)
        shapes = [(area, 1) for area in inner if not area.is_empty] + [(shape, 0) for shape in grown]
        if not shapes:
            return np.zeros(self.image.mask.shape, np.uint8)
        scale = Affine.scale(self.gsd_m * MASK_CELL_PX)
        return rasterio.features.rasterize(shapes, self.image.mask.shape, transform=scale, dtype="uint8")


def group_folds(scenes: Sequence[Scene], count: int) -> np.ndarray:
    """Deal scenes out to folds with about equally many cars, keeping groups together, or failing that areas."""
    groups: list[object] = [(scene.survey, scene.source_m) for scene in scenes]
    if len(set(groups)) < 4 * count:
        groups = [(scene.survey, scene.area) for scene in scenes]
    if len(set(groups)) < count:
        groups = list(range(len(scenes)))
    cars: Counter[object] = Counter()
    for group, scene in zip(groups, scenes, strict=True):
        cars[group] += len(scene.labels.cars) + 1
    sizes, fold = np.zeros(count), {}
    for group, size in cars.most_common():
        fold[group] = int(sizes.argmin())
        sizes[fold[group]] += size
    return np.array([fold[group] for group in groups])


def load_scenes(imagery: Imagery, labels: Labels) -> list[Scene]:
    """Read the imagery under every labelled area, as a scan would see it. `labels` are in the imagery's CRS."""
    gsd_m, mosaic = imagery.gsd_m, imagery.mosaic
    grid = imagery.grid(round(_HALO_M / gsd_m))
    trees = shapely.STRtree(labels.cars), shapely.STRtree(labels.ignored)
    scenes = []
    areas, earlier = labels.areas.copy(), shapely.STRtree(labels.areas)
    for number, area in enumerate(labels.areas):
        if others := [other for other in earlier.query(area) if other < number]:  # no ground is learnt twice
            areas[number] = area - shapely.union_all(labels.areas[others])
    for number, area in enumerate(areas):
        for bounds in _parts(area.bounds, 1.5 * grid.block_size) if area.area else ():
            part = shapely.intersection(area, shapely.box(*bounds))
            if not part.area or not (assets := mosaic.under(part)):
                continue
            geobox = grid.geobox(bounds)
            reading = mosaic.read(geobox)
            if reading.failures:
                raise SourceError(f"{reading.failures[0].why} Replace it, or remove its labelled areas.")
            shapes = [tree.geometries[np.sort(tree.query(geobox.outline))] for tree in trees]
            local = Labels(*(_in_metres(each, geobox) for each in (*shapes, np.array([part]))))
            source_m = round(mosaic.assets[assets[0]].pixel_m[0], 3)
            scenes.append(Scene(reading.image, gsd_m, local, source_m, number, geobox.transform))
    return [scene for scene in scenes if scene.image.mask.any()]


def _in_metres(geometry: np.ndarray, geobox: GeoBox) -> np.ndarray:
    return shapely.transform(geometry, lambda points: apply(~geobox.transform, points) * geobox.gsd_m)


def _parts(bounds: Bounds, longest: float) -> Iterator[Bounds]:
    west, south, east, north = bounds
    xs, ys = (np.linspace(a, b, math.ceil((b - a) / longest) + 1).tolist() for a, b in ((west, east), (south, north)))
    return ((x0, y0, x1, y1) for (x0, x1), (y0, y1) in product(pairwise(xs), pairwise(ys)))
