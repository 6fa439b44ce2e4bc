from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks import references
from tilecar.core import boxes
from tilecar.core.image import Image
from tilecar.detector.papers.elmikaty.descriptor import CellDescriptor, sizes
from tilecar.detector.papers.elmikaty.gradient_template import GradientTemplate, UprightGradients
from tilecar.detector.papers.elmikaty.layouts import COARSE, layout
from tilecar.detector.papers.elmikaty.oriented_cells import OrientedCells
from tilecar.detector.papers.elmikaty.window_tests import CovarianceTest, HistogramTest, TextureTest
from tilecar.detector.stage import Candidates, View
from tilecar.detector.svm import LinearSvm

ORIGINS = [(0, 0), (236, 36), (16, 100), (120, 136), (60, 8)]
"""Out of order, and further apart than the rows that are kept."""


def windows(origins, degrees=0):
    centres = np.array(origins)[:, ::-1] + 32.0
    return Candidates.at(boxes.from_pose(centres, np.radians(np.full(len(centres), degrees)), np.array([56, 25])))


def cut(image):
    return [image[row : row + 64, col : col + 64] for row, col in ORIGINS]


@pytest.fixture(scope="module")
def image(town):
    return cv2.cvtColor(town.pixels[150:450, 150:350], cv2.COLOR_RGB2GRAY)


def test_the_window_tests_equal_the_reference(image):
    view, found = View(Image.whole(image)), windows(ORIGINS)
    assert HistogramTest(0).measure(view, found).tolist() == list(map(references.histogram_distance, cut(image)))
    assert TextureTest(0).measure(view, found) == pytest.approx(list(map(references.texture_deviation, cut(image))))
    for centred in (False, True):
        values, angles = CovarianceTest(0, centred=centred).measure(view, found)
        expected = [references.covariance_test(each, centred=centred) for each in cut(references.gradient_votes(image))]
        assert values == pytest.approx([value for value, _ in expected], rel=0.01)
        assert centred or np.degrees(angles) == pytest.approx([angle for _, angle in expected])


@pytest.mark.parametrize("degrees", [0, 40, 100, 160])
def test_the_descriptor_equals_the_reference(degrees, image):
    features = CellDescriptor(with_greys=False).run(View(Image.whole(image)), windows(ORIGINS, degrees)).features
    maps = image, references.gradient_votes(image), references.gabor_responses(image)
    expected = [references.descriptor(*window, degrees) for window in zip(*map(cut, maps), strict=True)]
    assert features == pytest.approx(np.array(expected), abs=0.015)


def test_the_departures_equal_plain_sums(image):
    view, cells = View(Image.whole(image)), layout(*COARSE).cells[2]
    votes, window = cut(references.gradient_votes(image))[1], cut(image)[1]
    sums = np.roll([votes[cells == i].sum(0) for i in range(36)], -2, 1)
    own = OrientedCells().run(view, windows(ORIGINS, 40)).features[1].reshape(3, 9, 36)
    assert pytest.approx(sums / np.sqrt((sums**2).sum(1, keepdims=True) + 1e-4), abs=0.01) == own[0].T
    greys = CellDescriptor(with_greys=True).run(view, windows(ORIGINS, 40)).features[1, 3782:][:576].reshape(36, 16)
    assert greys[7] ** 2 == pytest.approx(
        np.bincount(window[cells == 7] // 16, minlength=16) / (cells == 7).sum(), abs=1e-5
    )


@pytest.mark.parametrize("degrees", [0, 60, 140])
def test_the_gradient_template_keeps_what_its_svm_would(degrees, image):
    view, found = (
        View(Image.whole(image)),
        windows([(row, col) for row in range(0, 200, 12) for col in (0, 52)], degrees),
    )
    described = UprightGradients(0.3).run(view, found)
    svm = LinearSvm(np.random.default_rng(0).standard_normal(described.features.shape[1], np.float32), 1.0)
    svm = replace(svm, floor=np.median(svm.margin(described.features)))
    assert np.array_equal(GradientTemplate(0.3, svm).run(view, found).boxes, svm.run(view, described).boxes)


def bar(degrees):
    image = np.full((64, 64), 60, np.uint8)
    cv2.fillPoly(
        image, [(boxes.corners(windows([(0, 0)], degrees).boxes)[0] * 16).astype(np.int32)], 200, cv2.LINE_AA, 4
    )
    return View(Image.whole(cv2.GaussianBlur(image, (0, 0), 1)))


def test_a_bar_set_upright_looks_alike_from_every_orientation():
    upright = [UprightGradients(0.3).run(bar(each), windows([(0, 0)], each)).features[0] for each in range(0, 180, 20)]
    assert np.corrcoef(upright).min() > 0.8


def test_the_dimensions_are_the_papers():
    assert sizes(with_greys=False) == {"gradient": 216, "colour": 3134, "texture": 432, "greys": 0}


@pytest.mark.parametrize("degrees", range(0, 180, 20))
def test_a_bar_of_known_orientation(degrees):
    found = CovarianceTest(0.01, 0.3).run(bar(degrees), windows([(0, 0)]))
    assert np.degrees(boxes.angles(found.boxes)) == pytest.approx([degrees])


@pytest.mark.parametrize("level", [0, 128, 255])
def test_flat_and_saturated_windows_are_rejected_and_finite(level):
    view, found = View(Image.whole(np.full((64, 64), level, np.uint8))), windows([(0, 0)])
    assert [len(stage.run(view, found)) for stage in (HistogramTest(1), TextureTest(32, 1), CovarianceTest(0.09))] == [
        0
    ] * 3
    for stage in (CellDescriptor(with_greys=True), OrientedCells()):
        assert np.abs(stage.run(view, found).features).max() <= 1.001
