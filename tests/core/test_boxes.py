import numpy as np
import pytest
import shapely
from affine import Affine

from tilecar.core import boxes


def random_boxes(rng, count, spread=4):
    return boxes.from_pose(rng.uniform(0, spread, (count, 2)), rng.uniform(0, 7, count), rng.uniform(1, 5, (count, 2)))


def test_overlap_equals_that_of_the_polygons():
    rng = np.random.default_rng(0)
    first, second = random_boxes(rng, 2000), random_boxes(rng, 2000)
    a, b = boxes.polygons(first), boxes.polygons(second)
    expected = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
    assert boxes.overlap(first, second) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("angle", [0, np.pi / 2, 0.7])
@pytest.mark.parametrize(("along", "across", "expected"), [(0, 0, 1), (2, 0, 1 / 3), (0, 2, 0), (4, 0, 0)])
def test_overlap_of_boxes_with_common_edges(angle, along, across, expected):
    first = boxes.from_pose(np.zeros((1, 2)), np.array([angle]), np.array([4, 2]))
    second = first.copy()
    second[0, 0] = along / 2 * first[0, 1] + across * first[0, 2]
    assert boxes.overlap(first, second) == pytest.approx([expected], abs=1e-9)


def test_overlap_is_the_same_in_degrees():
    rng = np.random.default_rng(1)
    first, second = random_boxes(rng, 200), random_boxes(rng, 200)
    to_degrees = Affine(1.8e-5, 0, 24.9, 0, -9e-6, 60.2)
    moved = boxes.overlap(boxes.transformed(first, to_degrees), boxes.transformed(second, to_degrees))
    assert moved == pytest.approx(boxes.overlap(first, second), abs=1e-6)
