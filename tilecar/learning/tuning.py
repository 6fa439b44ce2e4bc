"""Tunes the last layers of a CNN in numpy, so that adapting needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from tilecar.detector.cnn.descriptor import CnnDescriptor
from tilecar.detector.cnn.network import MAX_WEIGHT, Cnn, Convolution
from tilecar.detector.stage import Stage
from tilecar.detector.svm import LinearSvm
from tilecar.learning.pool import Examples, cut_examples, find_examples
from tilecar.learning.scenes import Scene

_TUNED_LAYERS = 3
_LESSONS, _CUTS_PER_CAR, _BATCH = 20_000, 80, 64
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


class Tuner:
    """Labelled scenes as lessons for a descriptor's last layers: cars and car-like background, cut many ways."""

    def __init__(self, rejection: Stage, descriptor: CnnDescriptor, head: LinearSvm, scenes: Sequence[Scene]) -> None:
        """`head` tells cars by the descriptor's features. It stays as it is, and the layers learn to suit it."""
        self.descriptor, self.head, cnn = descriptor, head, descriptor.cnn
        channels = len(cnn.layers[-_TUNED_LAYERS - 1].gains)
        self._front = Cnn(cnn.layers[:-_TUNED_LAYERS], cnn.normalise, np.ones(channels), np.zeros(channels))
        rng, examples = np.random.default_rng(0), find_examples(rejection, scenes)
        examples = examples.at(rng.permutation(len(examples.scene))[: 2 * _LESSONS])
        chance = expit(_LOGITS_PER_MARGIN * head.margin(cnn.values(self._cut(examples, scenes, rng)[1])))
        odds = np.abs(chance - examples.is_car) ** 0.5 + np.where(examples.is_car, 0.5, 0)
        count = min(_LESSONS, _CUTS_PER_CAR * int(examples.is_car.sum()))
        self._lessons = examples.at(np.sort(rng.choice(len(odds), count, p=odds / odds.sum())))
        self._inputs, self._outputs = self._cut(self._lessons, scenes, rng)

    def _cut(self, examples: Examples, scenes: Sequence[Scene], rng: np.random.Generator) -> list[np.ndarray]:
        """Return the levels that go into the tuned layers for a patch of each example, and those that come out."""
        layers, parts = [_Layer.of(layer) for layer in self.descriptor.cnn.layers[-_TUNED_LAYERS:]], []
        for start in range(0, len(examples.scene), 4 * _BATCH):
            some = examples.at(slice(start, start + 4 * _BATCH))
            patches, _ = cut_examples(some, scenes, self.descriptor.shape, self.descriptor.step_px, rng)
            parts.append((inputs := self._front(patches), _run(layers, inputs)))
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def tuned(self, is_used: np.ndarray) -> CnnDescriptor:
        """Return the descriptor after the lessons from some of the scenes."""
        cnn, is_car = self.descriptor.cnn, self._lessons.is_car
        order = np.random.default_rng(0).permutation(np.flatnonzero(is_used[self._lessons.scene]))
        batches = order[: len(order) // _BATCH * _BATCH].reshape(-1, _BATCH)
        layers = [_Layer.of(layer) for layer in cnn.layers[-_TUNED_LAYERS:]]
        sizes = [np.sqrt(np.mean(layer.weights[:-1] ** 2)) for layer in layers]
        means, squares = ([np.zeros_like(layer.weights) for layer in layers] for _ in range(2))
        direction = (_LOGITS_PER_MARGIN * self.head.weights * cnn.unit).astype(np.float32)
        anchor = np.float32(2 * _ANCHOR / (self._outputs.var(0).sum() + 1))
        for step, batch in enumerate(batches, 1):
            outputs = _run(layers, self._inputs[batch])
            error = expit(outputs @ direction + _LOGITS_PER_MARGIN * self.head.bias) - (0.01 + 0.98 * is_car[batch])
            slope = error[:, None].astype(np.float32) * direction + anchor * (outputs - self._outputs[batch])
            slope = slope[:, None, None]
            pace = _RATE * min(step / 20, 1 - (step - 1) / len(batches)) * (1 - 0.99**step) ** 0.5
            for layer, size, mean, square in reversed(list(zip(layers, sizes, means, squares, strict=True))):
                gradient, slope = layer.backward(slope)
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                layer.weights -= np.float32(pace * size) * mean / (np.sqrt(square) + 1e-12)
        tuned = (*cnn.layers[:-_TUNED_LAYERS], *(layer.in_integers() for layer in layers))
        return replace(self.descriptor, cnn=replace(cnn, layers=tuned))
