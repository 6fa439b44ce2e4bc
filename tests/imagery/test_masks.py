import cv2
import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

import tilecar
from tilecar.core import boxes
from tilecar.files.scan import open_scan
from tilecar.learning.augment import false_colour
from tilecar.synthetic.car import draw_car

from ..scenery import agreement, area_by_status, assert_same_cars, centres, cut_into_files, square, write_raster


@pytest.mark.parametrize("kind", ["mask", "alpha", "nodata", "white", "black"])
def test_hidden_ground_has_no_cars_and_is_marked(kind, town, tmp_path):
    pixels, valid = town.pixels[:800, :800].copy(), np.full((800, 800), 255, np.uint8)
    valid[:, :400] = 0
    if kind in ("nodata", "white", "black"):
        pixels[:, :400] = {"nodata": 99, "white": 255, "black": 0}[kind]
    options = {"mask": {"mask": valid}, "alpha": {"photometric": "rgb", "alpha": "yes"}, "nodata": {"nodata": 99}}
    pixels = np.dstack([pixels, valid]) if kind == "alpha" else pixels
    path = write_raster(tmp_path / "a.tif", pixels, town.transform, **options.get(kind, {}))
    cars = tilecar.scan(path, tmp_path / "cars.gpkg")
    assert len(cars) > 15
    assert cars.centroid.within(square(39.5, -80, 80, 0)).all()
    assert area_by_status(tmp_path / "cars.gpkg") == pytest.approx({"scanned": 3200, "nodata": 3200}, rel=0.02)


@pytest.mark.parametrize(("level", "nodata"), [(0, 0), (255, None), (255, 255)])
def test_cars_in_and_beside_a_black_shadow_or_a_white_roof_are_found(level, nodata, town, tmp_path):
    rng = np.random.default_rng(3)
    canvas = rng.normal(110, 2, (400, 400, 3)).astype(np.uint8)
    canvas[100:300, 100:300] = level
    cars = boxes.from_pose(
        np.array([(200, 200), (200, 88), (312, 200)]), np.array([0.4, 0, np.pi / 2]), np.array([45, 18.5])
    )
    for car in cars:
        draw_car(canvas, car, 0.1, np.random.default_rng(5))
    found = tilecar.scan(write_raster(tmp_path / "a.tif", canvas, town.transform, nodata=nodata))
    assert agreement(centres(found), boxes.transformed(cars, town.transform)[:, 0]) == 1


def palette(path, town):
    colours = np.array(np.meshgrid(*[np.linspace(0, 255, 6)] * 3, indexing="ij")).reshape(3, -1).T.astype(int)
    write_raster(path, (np.rint(town.pixels / 51) @ (36, 6, 1)).astype(np.uint8), town.transform)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {i: (*colour, 255) for i, colour in enumerate(colours.tolist())})


LOOKS = {
    "grey": lambda path, town: write_raster(path, cv2.cvtColor(town.pixels, cv2.COLOR_RGB2GRAY), town.transform),
    "palette": palette,
    "false colour": lambda path, town: write_raster(path, false_colour(town.pixels), town.transform),
    "30 cm": lambda path, town: write_raster(
        path,
        cv2.resize(town.pixels, None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA),
        town.transform @ Affine.scale(3),
    ),
}


@pytest.mark.parametrize("look", LOOKS)
def test_poorer_pixels_need_no_flag(look, town, tmp_path):
    LOOKS[look](tmp_path / "a.tif", town)
    assert agreement(centres(tilecar.scan(tmp_path / "a.tif")), town.cars[:, 0]) > 0.93


def test_one_stretch_serves_the_whole_survey_however_it_is_cut(town, tmp_path):
    pixels = town.pixels[:800, :1500] * np.uint16(5) + 300
    pixels[:, :700] //= 3
    sources = {
        "whole": write_raster(tmp_path / "whole.tif", pixels, town.transform),
        "cut": cut_into_files(tmp_path / "cut", pixels, town.transform, [333], [700]),
    }
    for name, source in sources.items():
        tilecar.scan(source, tmp_path / f"{name}.gpkg")
    whole, cut = (open_scan(tmp_path / f"{name}.gpkg").metadata.stretch for name in sources)
    assert whole == cut
    assert whole["uint16"][1] > 1000
    assert gpd.read_file(tmp_path / "cut.gpkg", layer="cars").geometry.equals(
        gpd.read_file(tmp_path / "whole.gpkg", layer="cars").geometry
    )
    tilecar.scan(sources["cut"], tmp_path / "own.gpkg", stretch=(100, 2000))
    assert open_scan(tmp_path / "own.gpkg").metadata.stretch == {"uint16": [100, 2000]}


@pytest.mark.parametrize("value", [0, 255])
def test_one_tiles_collar_never_covers_its_neighbour(value, town, town_cars, tmp_path):
    for name, ground, collar in (("a", np.s_[:950], np.s_[800:]), ("b", np.s_[650:], np.s_[:130])):
        pixels = town.pixels[:, ground].copy()
        pixels[:, collar] = value
        write_raster(tmp_path / f"{name}.tif", pixels, town.transform @ Affine.translation(ground.start or 0, 0))
    cars = tilecar.scan(tmp_path)
    assert_same_cars(cars, town_cars)
    is_under_the_collar = cars.centroid.within(square(80.5, -200, 95, 0))
    assert is_under_the_collar.any()
    assert cars.source[is_under_the_collar].str.endswith("b.tif").all()
    assert cars.source[cars.centroid.x < square(79, 0, 80, 1).bounds[0]].str.endswith("a.tif").all()


@pytest.mark.parametrize("seed", range(12))
def test_coverage_follows_a_mask_of_any_shape(seed, town, tmp_path):
    """Frames, islands and bays, cut by the seams of blocks."""
    rng, valid = np.random.default_rng(seed), np.zeros((600, 600), np.uint8)
    for number, margin in enumerate(np.sort(rng.integers(4, 200, 1 + seed % 4))):
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (599 - 2 * margin) + margin
        cv2.fillPoly(valid, [corners + rng.integers(-3, 4, (4, 2)) * (seed // 4)], 0 if number % 2 else 255)
    west, north = np.round(np.array(town.transform @ (0, 0)) / 153.6) * 153.6 + rng.uniform(0, 60, 2) * (-1, 1)
    transform = Affine(0.1, 0, west, 0, -0.1, north)
    tilecar.scan(write_raster(tmp_path / "a.tif", town.pixels[:600, :600], transform, mask=valid), tmp_path / "a.gpkg")
    coverage = gpd.read_file(tmp_path / "a.gpkg", layer="coverage")
    scanned = coverage[coverage.status == "scanned"].union_all()
    near = np.ones((21, 21), np.uint8)
    for is_sure, is_scanned in ((cv2.erode(valid, near) > 0, True), (cv2.dilate(valid, near) == 0, False)):
        row, col = np.transpose(np.argwhere(is_sure[::7, ::7])) * 7 + 0.5
        inside = (np.minimum(row, col) > 10) & (np.maximum(row, col) < 590)
        assert (shapely.contains_xy(scanned, *transform @ (col[inside], row[inside])) == is_scanned).all()


def test_coverage_is_right_wherever_a_masks_edge_falls_in_a_blocks_halo(town, tmp_path):
    valid, seam = np.pad(np.full((280, 280), 255, np.uint8), 10), np.round(town.transform.c / 153.6) * 153.6
    for offset_m in np.arange(6.2, 8, 0.3):
        transform = Affine(0.1, 0, seam - offset_m, 0, -0.1, town.transform.f - 50)
        path = write_raster(tmp_path / "a.tif", town.pixels[:300, :300], transform, mask=valid)
        assert tilecar.scan(path).attrs["scan"]["km2"]["scanned"] == pytest.approx(784e-6, rel=0.05)
