from dataclasses import replace

import cv2
import numpy as np
import pytest
from sklearn.svm import SVC

from benchmarks import references
from benchmarks.side_view import face_one_way
from tilecar.core.image import Image
from tilecar.detector.papers.rbf_svm import gaussian_kernel
from tilecar.detector.papers.windows import SlidingWindows, origins
from tilecar.detector.papers.zhu import cues
from tilecar.detector.papers.zhu.energy_template import EnergyLevels, EnergyTemplate
from tilecar.detector.papers.zhu.gabor import odd_responses
from tilecar.detector.papers.zhu.moments import RadialMoments, sign_masks
from tilecar.detector.papers.zhu.templates import AreaTemplates
from tilecar.detector.papers.zhu.texture import TextureModel
from tilecar.detector.stage import Candidates, View
from tilecar.detector.svm import LinearSvm
from tilecar.learning.classifiers import fit_rbf_svm
from tilecar.learning.reduced_set import greedy_subspaces, two_levels
from tilecar.learning.samples import Samples
from tilecar.learning.sheets import Cutouts

SHAPE = (30, 90)
AREAS = np.random.default_rng(0).random((2, *SHAPE)) < 0.4


def windows_of(image):
    view = View(Image.whole(image))
    found = SlidingWindows(SHAPE, (22, 28), (90, 30)).run(view, Candidates.none())
    return view, found, [np.s_[row : row + 30, col : col + 90] for row, col in origins(view, found, SHAPE)]


def test_each_kernel_equals_the_reference(town):
    image = cv2.cvtColor(town.pixels[170:270, 150:330], cv2.COLOR_RGB2GRAY)
    view, found, windows = windows_of(image)
    edges, corners = cues.edges(view), cues.corners(view)
    assert min(edges.sum(), corners.sum()) > 10
    expected = [references.identities(edges[w], corners[w], AREAS) for w in windows]
    assert AreaTemplates(AREAS, np.zeros((2, 4))).measure(view, found) == pytest.approx(np.array(expected))

    even, energy = references.even_responses(image, np.pi), references.odd_energy(image, np.pi)
    sums = TextureModel(AREAS[1], np.pi, np.zeros(6), np.eye(6), 0).measure(view, found)
    assert sums == pytest.approx(np.array([even[w][AREAS[1]].sum(0) for w in windows]), rel=1e-3, abs=5)
    moments = RadialMoments(SHAPE, np.pi).run(view, found).features
    assert moments.shape[1] == 35
    assert moments == pytest.approx(np.array([references.moments(energy[w]) for w in windows]), rel=1e-3)


def test_the_moments_of_each_response_apart_equal_plain_sums(town):
    view, found, windows = windows_of(cv2.cvtColor(town.pixels[170:270, 150:330], cv2.COLOR_RGB2GRAY))
    responses = np.abs([each[windows[5]] for each in odd_responses(view, 2.0)])
    energy = np.hypot(*responses)
    positive = np.einsum(
        "rij,mij->rm", (responses - energy.min()) * 255 / np.ptp(energy), sign_masks(SHAPE, with_sine=True)
    )
    expected = np.hstack([positive, positive[:, :1] - positive[:, 1:]]).ravel()
    assert RadialMoments(SHAPE, 2.0, with_sine=True, apart=True).run(view, found).features[5] == pytest.approx(
        expected, rel=1e-4
    )


def test_the_energy_template_keeps_what_its_svm_would(town):
    view, found, _ = windows_of(cv2.cvtColor(town.pixels[170:270, 150:330], cv2.COLOR_RGB2GRAY))
    described = EnergyLevels((16, 32), np.pi).run(view, found)
    svm = LinearSvm(np.random.default_rng(0).standard_normal(1024, np.float32), 1.0)
    svm = replace(svm, floor=np.median(svm.margin(described.features)))
    assert np.array_equal(EnergyTemplate((16, 32), np.pi, svm).run(view, found).boxes, svm.run(view, described).boxes)


@pytest.mark.parametrize("level", [0, 255])
def test_flat_and_saturated_windows_are_rejected_and_finite(level):
    view, found, _ = windows_of(np.full(SHAPE, level, np.uint8))
    assert not len(AreaTemplates(AREAS, np.array([[1, 0, 0, 0], [999, 1, 99, 1]])).run(view, found))
    assert np.isfinite(RadialMoments(SHAPE, np.pi).run(view, found).features).all()


def test_a_strong_edge_reaches_only_a_few_pixels_along_a_weak_one():
    image = np.zeros((40, 200), np.uint8)
    image[20:] = np.maximum(np.linspace(250, -1000, 200), 25)
    edges = cues.edges(View(Image.whole(image)))
    assert edges[:, :20].any(0).all()
    assert not edges[:, 50:].any()


def test_cars_are_turned_one_way():
    patch = np.zeros((40, 100), np.uint8)
    patch[10:30, 10:40] = 200
    faced = face_one_way(Cutouts(np.array([patch, patch[:, ::-1]] * 3), np.zeros(6), np.zeros(6))).patches
    assert (faced == faced[0]).all()


@pytest.fixture(scope="module")
def rings():
    features = np.random.default_rng(0).normal(size=(900, 4)).astype(np.float32)
    samples = Samples(features, np.linalg.norm(features, axis=1) < 1.3, np.zeros(900))
    return samples, fit_rbf_svm(samples, 3, 0.7)


def test_the_rbf_svm_equals_scikit_learns(rings):
    samples, svm = rings
    points = svm.scaled(samples.features)
    expected = SVC(C=3, gamma=1).fit(points, samples.is_car).decision_function(points)
    assert svm.margin(samples.features) == pytest.approx(expected, abs=1e-3)


def test_the_reduced_sets_error_falls_and_its_weights_equal_a_direct_solve(rings):
    svm = rings[1]
    steps = [step for step, _ in zip(greedy_subspaces(svm), range(40), strict=False)]
    errors = [error for _, _, error in steps]
    assert (np.diff(errors) < 0).all()
    assert errors[-1] < errors[0] / 20
    chosen, weights, _ = steps[-1]
    kernel = gaussian_kernel(svm.vectors.astype(float), svm.vectors.astype(float))
    assert weights == pytest.approx(
        np.linalg.solve(kernel[np.ix_(chosen, chosen)], kernel[chosen] @ svm.weights), abs=1e-4
    )


def test_two_levels_dismiss_most_windows_and_keep_the_cars(rings):
    samples, svm = rings
    quick, exact = two_levels(svm, samples, 20).margin(samples.features), svm.margin(samples.features)
    assert np.isinf(quick).mean() > 0.6
    assert np.isfinite(quick[exact > 0]).mean() > 0.97
    assert quick[np.isfinite(quick)] == pytest.approx(exact[np.isfinite(quick)], abs=1e-4)
