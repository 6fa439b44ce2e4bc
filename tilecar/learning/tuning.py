"""Tunes the last layers of a CNN in numpy, so that adapting needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from tilecar.detector.cnn.network import MAX_WEIGHT, Cnn, Convolution
from tilecar.detector.svm import LinearSvm

_BATCH = 64
_RATE = 0.004
"""Adam's step, relative to the size of a layer's weights."""
_ANCHOR = 0.3
"""The cost of moving the outputs, which also give the box, against that of a wrong answer."""
_LOGITS_PER_MARGIN = 3.0


@dataclass
class _Layer:
    """A convolution in floats, from levels to levels. Its bias is the last row of `weights`."""

    source: Convolution
    weights: np.ndarray

    @classmethod
    def of(cls, layer: Convolution) -> "_Layer":
        kernel = layer.weights.transpose(2, 3, 1, 0).reshape(-1, len(layer.gains))
        return cls(layer, (np.vstack([kernel, layer.biases]) * layer.gains).astype(np.float32))

    def in_integers(self) -> Convolution:
        outputs, inputs, rows, cols = self.source.weights.shape
        gains = np.maximum(np.abs(self.weights[:-1]).max(0), 1e-7) / MAX_WEIGHT
        whole = (self.weights / gains).round()
        kernel = whole[:-1].reshape(rows, cols, inputs, outputs).transpose(3, 2, 0, 1)
        return replace(self.source, weights=kernel.astype(np.int8), biases=whole[-1].astype(np.int32), gains=gains)

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Map (n, rows, cols, channels) likewise, and keep what `backward` needs."""
        pad, stride = self.source.padding, self.source.stride
        self._padded = np.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
        windows = sliding_window_view(self._padded, self.source.weights.shape[2:], (1, 2))[:, ::stride, ::stride]
        self._columns = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, len(self.weights) - 1)
        self._output = (self._columns @ self.weights[:-1] + self.weights[-1]).clip(0, 255)
        return self._output.reshape(*windows.shape[:3], -1)

    def backward(self, slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the loss's gradient at the outputs, return those at the weights and at the inputs."""
        count, rows, cols, _ = slope.shape
        (high, wide), pad, stride = self.source.weights.shape[2:], self.source.padding, self.source.stride
        slope = slope.reshape(self._output.shape) * ((self._output > 0) & (self._output < 255))
        spread, below = (slope @ self.weights[:-1].T).reshape(count, rows, cols, high, wide, -1), self._padded * 0
        for i, j in np.ndindex(high, wide):
            below[:, i : i + rows * stride : stride, j : j + cols * stride : stride] += spread[:, :, :, i, j]
        inner = below[:, pad : below.shape[1] - pad, pad : below.shape[2] - pad]
        return np.vstack([self._columns.T @ slope, slope.sum(0)]), inner


def _run(layers: Sequence[_Layer], levels: np.ndarray) -> np.ndarray:
    x = levels.astype(np.float32)
    for layer in layers:
        x = layer.forward(x)
    return x[:, 0, 0]


def front(cnn: Cnn, tuned_layers: int) -> Cnn:
    """Return the layers that stay as they are, as a CNN of their own."""
    channels = len(cnn.layers[-tuned_layers - 1].gains)
    return Cnn(cnn.layers[:-tuned_layers], cnn.normalise, np.ones(channels), np.zeros(channels))


@dataclass(frozen=True)
class Lessons:
    """What the `front` of a CNN gave for some patches, and their truth."""

    levels: np.ndarray
    outputs: np.ndarray
    """What the whole CNN gave, as levels."""
    is_car: np.ndarray


def tune(cnn: Cnn, tuned_layers: int, head: LinearSvm, lessons: Lessons, batches: np.ndarray) -> Cnn:
    """Return the CNN with its last layers moved so that `head` judges the lessons better.

    Each row of `batches` holds the indices of the lessons of one step.
    """
    layers = [_Layer.of(layer) for layer in cnn.layers[-tuned_layers:]]
    sizes = [np.sqrt(np.mean(layer.weights[:-1] ** 2)) for layer in layers]
    means, squares = ([np.zeros_like(layer.weights) for layer in layers] for _ in range(2))
    direction = (_LOGITS_PER_MARGIN * head.weights * cnn.unit).astype(np.float32)
    variance = np.float32(lessons.outputs.var(0).sum())
    for step, batch in enumerate(batches, 1):
        outputs = _run(layers, lessons.levels[batch])
        error = expit(outputs @ direction + _LOGITS_PER_MARGIN * head.bias) - (0.02 + 0.96 * lessons.is_car[batch])
        slope = (
            error[:, None].astype(np.float32) * direction + 2 * _ANCHOR * (outputs - lessons.outputs[batch]) / variance
        )
        slope = slope[:, None, None]
        pace = _RATE * min(step / 20, 1 - (step - 1) / len(batches)) * (1 - 0.99**step) ** 0.5
        for layer, size, mean, square in reversed(list(zip(layers, sizes, means, squares, strict=True))):
            gradient, slope = layer.backward(slope)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            layer.weights -= np.float32(pace * size) * mean / (np.sqrt(square) + 1e-12)
    return replace(cnn, layers=(*cnn.layers[:-tuned_layers], *(layer.in_integers() for layer in layers)))
