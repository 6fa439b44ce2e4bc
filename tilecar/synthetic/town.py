"""Draws a town of streets, houses, parks and car parks, and knows where every car is."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine

from tilecar.core import boxes
from tilecar.synthetic.car import draw_car

CRS = "EPSG:32632"
_CORNER = (500_000.0, 5_400_000.0)
_BLOCK_M, _STREET_M, _LANE_M, _HEADWAY_M = 72.0, 13.0, 3.2, 7.5
_BAY_M = (4.8, 2.6)
_ASPHALT, _PAVEMENT, _GRASS, _PAINT = (104, 105, 108), (158, 154, 146), (92, 118, 72), (196, 196, 192)
_ROOFS = [(158, 88, 66), (132, 76, 62), (112, 110, 114), (172, 120, 90)]


@dataclass(frozen=True)
class Town:
    """A drawn orthophoto and its truth."""

    pixels: np.ndarray
    """uint8 (row, col, 3)"""
    transform: Affine
    cars: np.ndarray
    """Boxes in map coordinates."""
    car_parks: gpd.GeoDataFrame
    """Polygons with `name` and `capacity`."""
    places: np.ndarray
    """Of each car: `kerbside`, `traffic` or `car_park`."""
    streets: gpd.GeoDataFrame
    """Centrelines with `name`."""
    bays: gpd.GeoDataFrame
    """Those of the car parks, with `taken`."""

    def write_imagery(self, path: Path) -> None:
        """Write a tiled JPEG GeoTIFF."""
        height, width = self.pixels.shape[:2]
        layout = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90}
        with rasterio.open(path, "w", "GTiff", width, height, 3, CRS, self.transform, "uint8", **layout) as file:
            file.write(self.pixels.transpose(2, 0, 1))
            file.update_tags(TIFFTAG_IMAGEDESCRIPTION="A synthetic town drawn by tilecar")

    @property
    def outline(self) -> shapely.Polygon:
        """The ground that it covers."""
        return shapely.box(*rasterio.transform.array_bounds(*self.pixels.shape[:2], self.transform))


class _Painter:
    """Draws in metres from the top-left corner, and collects the places where a car may stand."""

    def __init__(self, width_m: float, height_m: float, gsd_m: float, rng: np.random.Generator) -> None:
        self.gsd_m, self.rng = gsd_m, rng
        self.canvas = np.full((round(height_m / gsd_m), round(width_m / gsd_m), 3), _ASPHALT, np.uint8)
        self.spaces: list[tuple[float, float, float]] = []
        self.car_parks: list[tuple[shapely.Polygon, int]] = []
        self.bays: list[int] = []

    def polygon(self, points: object, colour: object) -> None:
        fixed = (np.asarray(points) / self.gsd_m * 16 - 8).astype(np.int32)
        cv2.fillPoly(self.canvas, [fixed], np.asarray(colour, float).tolist(), cv2.LINE_AA, 4)

    def box(self, x: float, y: float, width: float, height: float, colour: object) -> None:
        self.polygon([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], colour)

    def tree(self, x: float, y: float) -> None:
        radius, turn = self.rng.uniform(2.2, 3.4), np.linspace(0, 2 * np.pi, 14)
        ring = np.column_stack([np.cos(turn), np.sin(turn)])
        self.polygon((x + 1.2, y - 1.3) + ring * radius, (44, 62, 44))
        for offset in self.rng.normal(0, radius / 2.8, (40, 2)).clip(-radius * 0.7, radius * 0.7):
            light = 1 + 0.25 * (offset[1] - offset[0]) / radius + self.rng.normal(0, 0.08)
            self.polygon((x, y) + offset + ring * self.rng.uniform(0.5, 1), np.array([62, 96, 52]) * light)

    def house(self, x: float, y: float) -> None:
        width, depth = self.rng.uniform(11, 14), self.rng.uniform(9, 12)
        roof = np.array(_ROOFS[self.rng.integers(len(_ROOFS))])
        self.box(x + 1.8, y - 2, width, depth, (48, 62, 50))
        self.box(x, y, width, depth, roof * 0.78)
        self.box(x, y + depth / 2, width, depth / 2, roof * 1.08)

    def car_park(self, x: float, y: float, side: float) -> None:
        self.box(x, y, side, side, np.add(_ASPHALT, self.rng.uniform(-6, 22)))
        angle = np.radians(self.rng.choice([90, 90, 60, 120]))
        along, pitch = np.array([np.cos(angle), np.sin(angle)]), 2.6 / np.sin(angle)
        before = len(self.spaces)
        for row, left in product((4, 15.5, 21, 33, 38.5, 50), np.arange(x + 3, x + side - 3, pitch)):
            ends = np.array([left, y + row]) + np.outer([-2.4, 2.4], along)
            self.polygon([*ends, *ends[::-1] + np.array([0.06, 0])], _PAINT)
            if left + pitch < x + side - 3:
                self.spaces.append((left + pitch / 2, y + row, angle))
        self.bays += range(before, len(self.spaces))
        self.car_parks.append((shapely.box(x, y, x + side, y + side), len(self.spaces) - before))

    def block(self, x: float, y: float, kind: int) -> None:
        for step in np.arange(_STREET_M + 2, _BLOCK_M - 3, 6.3):
            self.box(x + step, y + _STREET_M / 2, 2.5, 0.08, _PAINT)
            self.box(x + _STREET_M / 2, y + step, 0.08, 2.5, _PAINT)
            self.spaces += [
                (x + step + 1.5, y + _STREET_M - 1.3, 0),
                (x + _STREET_M - 1.3, y + step + 1.5, np.pi / 2),
            ]
        x, y, side = x + _STREET_M, y + _STREET_M, _BLOCK_M - _STREET_M
        self.box(x, y, side, side, _PAVEMENT)
        if kind == 0:
            self.car_park(x + 2, y + 2, side - 4)
            return
        self.box(x + 2, y + 2, side - 4, side - 4, np.add(_GRASS, self.rng.uniform(-8, 8, 3)))
        for left, top in product((4, 22, 40), (6, 42)) if kind < 3 else ():
            self.house(x + left, y + top)
        low, high = ((8, 24), (50, 36)) if kind < 3 else ((8, 8), (50, 50))
        for left, top in self.rng.uniform(low, high, (4 * kind, 2)):
            self.tree(x + left, y + top)


def _streets(width_m: float, height_m: float) -> list[tuple[str, shapely.LineString]]:
    """Return the centrelines, in the painter's metres."""
    norths, easts = (np.arange(_STREET_M / 2, side, _BLOCK_M) for side in (height_m, width_m))
    streets = [(f"Street {i + 1}", shapely.LineString([(0, y), (width_m, y)])) for i, y in enumerate(norths)]
    return streets + [(f"Avenue {i + 1}", shapely.LineString([(x, 0), (x, height_m)])) for i, x in enumerate(easts)]


def _moving(lines: list[shapely.LineString], per_100m: float, rng: np.random.Generator) -> np.ndarray:
    """Return the x, y and heading of cars in the lanes, none of which stands in a junction."""
    poses = []
    for line, way in product(lines, (1, -1)):
        start, end = shapely.get_coordinates(line)
        ahead, along = (end - start) / line.length, np.arange(4, line.length - 4, _HEADWAY_M)
        is_taken = (rng.random(len(along)) < per_100m * _HEADWAY_M / 200) & ((along + 3) % _BLOCK_M > _STREET_M + 6)
        lane = start + way * _LANE_M / 2 * np.array([-ahead[1], ahead[0]])
        poses += [(*(lane + each * ahead), np.arctan2(*(way * ahead)[::-1])) for each in along[is_taken]]
    return np.reshape(poses, (-1, 3))


def draw_town(
    width_m: float = 301,
    height_m: float = 229,
    gsd_m: float = 0.1,
    *,
    seed: int = 0,
    flight: int = 0,
    occupancy: float = 0.6,
    traffic: float = 0,
) -> Town:
    """Draw a town. `seed` fixes its layout; another `flight` shows the same town with other cars.

    `occupancy` is the share of spaces that are taken, and `traffic` the moving cars on 100 m of street.
    """
    layout, chance = np.random.default_rng(seed), np.random.default_rng([seed, flight, 1])
    painter = _Painter(width_m, height_m, gsd_m, layout)
    rows, cols = (max(1, round(side / _BLOCK_M)) for side in (height_m, width_m))
    for row, col in product(range(rows), range(cols)):
        painter.block(col * _BLOCK_M, row * _BLOCK_M, (row + col * 2 + (col > 1)) % 4 if (row + col) % 3 else 0)
    canvas = painter.canvas
    stains = layout.normal(0, 3, (int(height_m / 3) + 2, int(width_m / 3) + 2)).astype(np.float32)
    canvas = cv2.add(canvas, cv2.merge([cv2.resize(stains, canvas.shape[1::-1])] * 3), dtype=cv2.CV_8U)

    spaces = np.array(painter.spaces)
    is_taken = (chance.random(len(spaces)) < occupancy) & (spaces[:, :2] < (width_m - 3, height_m - 3)).all(1)
    streets = _streets(width_m, height_m)
    moving = _moving([line for _, line in streets], traffic, np.random.default_rng([seed, flight, 2]))
    poses = np.vstack([spaces[is_taken], moving])
    places = np.where(np.isin(np.flatnonzero(is_taken), painter.bays), "car_park", "kerbside")
    poses += chance.normal(0, (0.1, 0.1, 0.025), poses.shape)
    heading = poses[:, 2] + np.pi * chance.integers(0, 2, len(poses)) * (np.arange(len(poses)) < len(places))
    cars = boxes.from_pose(poses[:, :2], heading, chance.uniform((4.1, 1.75), (4.8, 1.92), (len(poses), 2)))
    for car in cars:
        draw_car(canvas, car / gsd_m, gsd_m, chance)
    grain = chance.standard_normal(canvas.shape[:2], np.float32) * 3
    canvas = cv2.GaussianBlur(cv2.add(canvas, cv2.merge([grain] * 3), dtype=cv2.CV_8U), (0, 0), 0.6)

    to_map = Affine(1, 0, _CORNER[0], 0, -1, _CORNER[1])

    def layer(rows: Iterable[tuple[object, ...]], *columns: str) -> gpd.GeoDataFrame:
        frame = gpd.GeoDataFrame(list(rows), columns=[*columns, "geometry"], crs=CRS)
        return frame.set_geometry(frame.affine_transform(to_map.to_shapely()))

    car_parks = [(f"Car park {i + 1}", capacity, shape) for i, (shape, capacity) in enumerate(painter.car_parks)]
    bays = boxes.polygons(boxes.from_pose(spaces[painter.bays, :2], spaces[painter.bays, 2], np.array(_BAY_M)))
    return Town(
        canvas,
        to_map @ Affine.scale(gsd_m),
        boxes.transformed(cars, to_map),
        layer(car_parks, "name", "capacity"),
        np.append(places, ["traffic"] * len(moving)),
        layer(streets, "name"),
        layer(zip(is_taken[painter.bays], bays, strict=True), "taken"),
    )
