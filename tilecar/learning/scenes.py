"""Labelled ground as pictures at a model's resolution, with the labels in pixels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from tilecar.core import boxes
from tilecar.core.errors import SourceError, VectorError
from tilecar.core.grid import Bounds, Frame, Grid, apply
from tilecar.core.picture import CELL_PX, Picture
from tilecar.imagery.survey import Survey
from tilecar.results.labels import Labels, read_labels
from tilecar.results.matching import IGNORE_MARGIN_M
from tilecar.results.vectors import FilePath

_HALO_M = 6.4
_USUAL_CAR_M = (4.5, 2.0)


@dataclass(frozen=True, eq=False)
class Scene:
    """One labelled area, or a part of a large one."""

    picture: Picture
    frame: Frame
    labels: Labels
    """In metres from the picture's top-left corner, with y downwards: pixels times `gsd_m`."""
    place: tuple[object, ...]
    """Equal for scenes that may come from one photograph. Validation keeps them together."""
    area: int
    """The number of the labelled area that it shows."""

    @property
    def gsd_m(self) -> float:
        """The size of a pixel."""
        return self.frame.gsd_m

    @cached_property
    def has_outline(self) -> np.ndarray:
        """For each car, whether its label shows its size and direction, as a point does not."""
        return shapely.area(self.labels.cars) > 0

    @cached_property
    def cars(self) -> np.ndarray:
        """The cars as boxes in pixels. A point gets the usual size, along the x axis."""
        centres = shapely.get_coordinates(shapely.centroid(self.labels.cars))
        cars = boxes.from_pose(centres, np.zeros(len(centres)), np.array(_USUAL_CAR_M))
        outlines = shapely.oriented_envelope(self.labels.cars[self.has_outline])
        sides = np.diff(shapely.get_coordinates(outlines).reshape(-1, 5, 2)[:, :3], axis=1)
        longest_first = np.argsort(-np.linalg.norm(sides, axis=2), axis=1, kind="stable")
        cars[self.has_outline, 1:] = np.take_along_axis(sides, longest_first[..., None], 1) / 2
        return cars / self.gsd_m

    @cached_property
    def known(self) -> np.ndarray:
        """uint8, a value for each cell of the picture's mask: 1 where whatever is not labelled is no car."""
        grown = shapely.buffer(self.labels.ignored, IGNORE_MARGIN_M)
        shapes = [(area, 1) for area in self.labels.areas] + [(shape, 0) for shape in grown]
        scale = Affine.scale(self.gsd_m * CELL_PX)
        return rasterio.features.rasterize(shapes, self.picture.seen.shape, transform=scale, dtype="uint8")


def load_scenes(survey: Survey, labels_path: FilePath, gsd_m: float) -> list[Scene]:
    """Read the imagery under every checked area of a labels file, as a scan would see it."""
    survey.check()
    labels = read_labels(labels_path, survey.crs_wkt)
    grid, mosaic = Grid(survey.crs_wkt, gsd_m, round(_HALO_M / gsd_m)), survey.mosaic(survey.stretches())
    trees = shapely.STRtree(labels.cars), shapely.STRtree(labels.ignored)
    scenes = []
    for number, area in enumerate(shapely.get_parts(shapely.union_all(labels.areas))):
        for bounds in _parts(area.bounds, 1.5 * grid.block_size):
            part = shapely.intersection(area, shapely.box(*bounds))
            if not part.area or not (tiles := mosaic.under(part)):
                continue
            frame = grid.frame(bounds)
            picture, failures = mosaic.read(frame)
            if failures:
                raise SourceError(
                    f"{next(iter(failures.values()))} Replace it, or remove its labelled areas."
                )
            shapes = [tree.geometries[np.sort(tree.query(frame.outline))] for tree in trees]
            local = Labels(*(_in_metres(each, frame) for each in (*shapes, np.array([part]))))
            place = (round(survey.tiles[tiles[0]].pixel_m[0], 3),)
            scenes.append(Scene(picture, frame, local, place, number))
    survey.reader.close()
    if not any(scene.picture.seen.any() for scene in scenes):
        raise VectorError(
            f"{labels_path}: none of its checked areas lies on the imagery. "
            "Check that the labels belong to this survey, and that their CRS is right."
        )
    return scenes


def _in_metres(geometry: np.ndarray, frame: Frame) -> np.ndarray:
    return shapely.transform(geometry, lambda points: apply(~frame.to_map, points) * frame.gsd_m)


def _parts(bounds: Bounds, longest: float) -> Iterator[Bounds]:
    west, south, east, north = bounds
    xs, ys = (
        np.linspace(a, b, math.ceil((b - a) / longest) + 1).tolist()
        for a, b in ((west, east), (south, north))
    )
    return ((x0, y0, x1, y1) for (x0, x1), (y0, y1) in product(pairwise(xs), pairwise(ys)))
