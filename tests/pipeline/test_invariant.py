"""The cars do not depend on chunk size, worker count or how the ground was cut into files."""

import numpy as np
import pytest
import shapely
from affine import Affine

import tilecar
from tilecar.core import boxes
from tilecar.core.grid import BLOCK_PX
from tilecar.synthetic.car import draw_car
from tilecar.synthetic.town import CRS, draw_town

from ..scenery import agreement, assert_same_cars, centres, cut_into_files, write_raster

PLACES = {
    "10 cm": (0.1, CRS, Affine(0.1, 0, 500_000.03, 0, -0.1, 5_400_000.02)),
    "5 cm": (0.05, CRS, Affine(0.05, 0, 500_000, 0, -0.05, 5_400_000)),
    "13 cm, turned": (
        0.13,
        CRS,
        Affine.translation(500_000, 5_400_000) @ Affine.rotation(20) @ Affine.scale(0.13, -0.13),
    ),
    "degrees": (0.15, "EPSG:4326", Affine(2.7e-6, 0, 24.9, 0, -1.347e-6, 60.1)),
}


@pytest.mark.parametrize(("seed", "place"), list(enumerate(PLACES)))
def test_random_chunks_workers_and_cuts(seed, place, tmp_path):
    gsd_m, crs, transform = PLACES[place]
    town, rng = draw_town(157, 85, gsd_m, seed=seed), np.random.default_rng(seed)
    whole = tilecar.scan(write_raster(tmp_path / "whole.tif", town.pixels, transform, crs), workers=1)
    assert len(whole) == pytest.approx(len(town.cars), rel=0.05)
    for attempt, margin in enumerate([0, 0, 40]):
        rows, cols = (
            rng.choice(np.arange(1, side - 50), rng.integers(1, 4), replace=False) for side in town.pixels.shape[:2]
        )
        folder = cut_into_files(tmp_path / str(attempt), town.pixels, transform, rows, cols, margin, crs=crs)
        found = tilecar.scan(folder, chunk_size=int(rng.integers(100, 6000)), workers=int(rng.integers(1, 5)))
        assert_same_cars(found, whole)


@pytest.mark.parametrize("model", ["elmikaty", "zhu"])
def test_the_papers_keep_it_too(model, town, tmp_path):
    pixels, transform = town.pixels[:500, 150:800], town.transform @ Affine.translation(-1250, -200)
    whole = tilecar.scan(write_raster(tmp_path / "whole.tif", pixels, transform), model=model, workers=1)
    folder = cut_into_files(tmp_path / "cut", pixels, transform, [203], [111, 402])
    assert_same_cars(tilecar.scan(folder, model=model, chunk_size=500, workers=3), whole)


@pytest.mark.parametrize("offset_px", [0, 3, -7, 11])
def test_cars_on_seams_and_on_the_corner_are_found_once(offset_px, tmp_path):
    rng = np.random.default_rng(0)
    canvas = rng.normal(110, 2, (600, 600, 3)).astype(np.uint8)
    steps = [-210, -140, -70, 70, 140, 210]
    spots = np.array([(0, 0), *((step, 0) for step in steps), *((0, step) for step in steps)]) + 300 + offset_px
    cars = boxes.from_pose(spots, rng.uniform(0, np.pi, len(spots)), np.array([45, 18.5]))
    for car in cars:
        draw_car(canvas, car, 0.1, rng)
    corner = np.array([3255, 35156]) * BLOCK_PX * 0.1
    transform = Affine(0.1, 0, corner[0] - 30, 0, -0.1, corner[1] + 30)
    found = tilecar.scan(cut_into_files(tmp_path, canvas, transform, [300], [300]), chunk_size=1)
    assert found.attrs["scan"]["chunks"] == 4
    assert agreement(centres(found), boxes.transformed(cars, transform)[:, 0], 0.5) == 1


def test_cars_parked_side_by_side_at_an_angle_all_survive(town, town_cars):
    truth = boxes.polygons(town.cars)
    slanting = np.abs(np.sin(2 * boxes.angles(town.cars))) > 0.7
    envelopes_clash = shapely.STRtree(shapely.envelope(truth)).query(shapely.envelope(truth[slanting])).shape[1]
    assert envelopes_clash > 1.5 * slanting.sum() > 50
    assert shapely.intersects(truth[slanting], shapely.multipoints(centres(town_cars))).all()
