import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tilecar.detector.cnn.network import MAX_WEIGHT, Cnn, Convolution, normalised
from tilecar.detector.model_file import load_model


def reference(cnn, images):
    x = (normalised(images) if cnn.normalise else images).astype(float) - 128
    for layer in cnn.layers:
        padded = np.pad(x, [(0, 0), *[(layer.padding, layer.padding)] * 2, (0, 0)])
        windows = sliding_window_view(padded, layer.weights.shape[2:], (1, 2))[:, :: layer.stride, :: layer.stride]
        sums = np.tensordot(windows, layer.weights, [(3, 4, 5), (1, 2, 3)]) + layer.biases
        x = np.rint(sums.astype(np.float32) * layer.gains).clip(0, 255).astype(float)
    return x


@pytest.mark.parametrize("stage", ["rejection", "descriptor", "refiner"])
def test_the_shipped_filters_equal_plain_arithmetic(stage, town):
    rejection, first, _, second, _ = load_model("default").stages
    chosen = {"rejection": rejection, "descriptor": first, "refiner": second.descriptor}[stage]
    rows, cols = getattr(chosen, "shape", (64, 80))
    images = np.array([town.pixels[i : i + rows, i : i + cols] for i in (0, 90, 200)])
    assert np.array_equal(chosen.cnn(images), reference(chosen.cnn, images))


def test_the_largest_products_do_not_saturate():
    def layer(inputs, gain):
        weights = np.full((16, inputs, 3, 3), MAX_WEIGHT, np.int8)
        return Convolution(weights, np.zeros(16, np.int32), np.full(16, gain, np.float32), 1, 1)

    cnn = Cnn((layer(3, 1), layer(16, 1e-4)), False, np.ones(16), np.zeros(16))
    assert cnn(np.full((1, 8, 8, 3), 255, np.uint8))[0, 4, 4, 0] == round(255 * MAX_WEIGHT * 16 * 9 * 1e-4)


def test_light_hardly_changes_a_normalised_patch(town):
    patch = town.pixels[None, 100:148, 100:164]
    assert np.abs(normalised(patch).astype(int) - normalised(patch // 4 * 3 + 20)).mean() < 2
    assert (normalised(np.full_like(patch, 7)) == 128).all()
