import numpy as np
import pytest

from tilecar.detector.cnn.network import Cnn, Convolution
from tilecar.learning.tuning import _Layer


@pytest.fixture(params=[(1, 1), (2, 1), (1, 0)])
def convolution(request):
    rng = np.random.default_rng(0)
    weights, biases = rng.integers(-64, 65, (8, 3, 3, 3), np.int8), rng.integers(0, 9000, 8, np.int32)
    return Convolution(weights, biases, np.full(8, 0.004), *request.param)


def test_a_layer_in_floats_gives_the_runtimes_levels_and_returns_to_integers(convolution):
    images = np.random.default_rng(1).integers(0, 256, (4, 6, 8, 3), np.uint8)
    for each, rounding in ((convolution, 0.51), (_Layer.of(convolution).in_integers(), 2.5)):
        levels = Cnn((each,), False, np.ones(8), np.zeros(8))(images)
        assert np.abs(_Layer.of(convolution).forward(images - np.float32(128)) - levels).max() < rounding


def test_the_gradients_are_those_of_finite_differences(convolution):
    rng, layer = np.random.default_rng(2), _Layer.of(convolution)
    layer.weights, x = layer.weights.astype(float), rng.normal(0, 50, (2, 6, 8, 3))
    slope = rng.normal(size=(before := layer.forward(x)).shape)
    by_weights, by_inputs = layer.backward(slope)
    dx, dw = rng.normal(0, 1e-7, x.shape), rng.normal(0, 1e-9, layer.weights.shape)
    layer.weights += dw
    change = np.sum((layer.forward(x + dx) - before) * slope)
    assert change == pytest.approx(np.sum(by_weights * dw) + np.sum(by_inputs * dx), rel=1e-3)
