"""A small convolutional network: a chain of convolutions in 8-bit integers, run by ONNX Runtime.

A model file holds only the weights. The graph is built here, so a file can make the runtime do nothing else.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from tilecar.detector.cnn import onnx_graph
from tilecar.detector.stage import Stage, require

CONTRAST_FLOOR = 8.0
"""Added in quadrature to a patch's deviation, in grey levels, so that flat patches stay flat."""
LEVELS_PER_DEVIATION = 24.0
"""A normalised patch is brought back to 8 bits at this scale, around the level 128."""
MAX_WEIGHT = 64
"""CPUs without VNNI add two products in 16 bits. Up to this weight the sum fits, so they give the same numbers."""


@dataclass(frozen=True, eq=False)
class Convolution(Stage):
    """One layer. Its sums are scaled, rounded and clipped to 0–255, which is also its ReLU."""

    weights: np.ndarray
    """int8 (out, in, rows, cols)."""
    biases: np.ndarray
    """int32 (out,)."""
    gains: np.ndarray
    """(out,) what each sum is multiplied by."""
    stride: int
    padding: int

    def __post_init__(self) -> None:
        require(self.weights.ndim == 4 and max(self.weights.shape) <= 512, "a layer has the wrong shape")
        require(self.biases.shape == self.gains.shape == self.weights.shape[:1], "a layer's biases do not match it")
        require(np.abs(self.weights.astype(int)).max() <= MAX_WEIGHT, "a layer's weights are too large")
        require(1 <= self.stride <= 4 and 0 <= self.padding <= 2, "a layer's stride or padding is out of range")


@dataclass(frozen=True, eq=False)
class Cnn(Stage):
    """Convolutions, one after another."""

    layers: tuple[Convolution, ...]
    normalise: bool
    """Whether each image is first brought to mean 0 and deviation 1."""
    unit: np.ndarray
    lowest: np.ndarray
    """Each output's value is its level times `unit`, plus this."""

    def __post_init__(self) -> None:
        channels = [3] + [len(layer.weights) for layer in self.layers]
        require([layer.weights.shape[1] for layer in self.layers] == channels[:-1], "the layers do not chain")
        require(self.unit.shape == self.lowest.shape == (channels[-1],), "the units do not match the outputs")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_session"}

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        constants: dict[str, Any] = {"one": np.float32(1), "0": np.uint8(0), "128": np.uint8(128), "even": np.int8(0)}
        nodes = [onnx_graph.node("Transpose", ["images"], "x0", perm=[0, 3, 1, 2])]  # the runtime folds these away
        for i, layer in enumerate(self.layers):
            # The fast kernels want channels in fours, so the first layer is given a fourth, which it ignores.
            constants[f"w{i}"] = np.pad(layer.weights, ((0, 0), (0, int(not i)), (0, 0), (0, 0))).astype(np.int8)
            constants |= {f"g{i}": layer.gains.astype(np.float32), f"b{i}": layer.biases.astype(np.int32)}
            inputs = [f"x{i}", "one", "0" if i else "128", f"w{i}", f"g{i}", "even", "one", "0", f"b{i}"]
            shape = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
            nodes.append(onnx_graph.node("QLinearConv", inputs, f"x{i + 1}", **shape))
        nodes.append(onnx_graph.node("Transpose", [f"x{len(self.layers)}"], "levels", perm=[0, 2, 3, 1]))
        model = onnx_graph.model(nodes, constants, "images", "levels")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask's workers are the parallelism
        options.enable_mem_pattern = False  # it would keep a plan for every size of image
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Run it on uint8 images (n, rows, cols, 3). The result is uint8 too: see `values`."""
        images = normalised(images) if self.normalise else images
        padded = cv2.cvtColor(images.reshape(-1, *images.shape[2:]), cv2.COLOR_RGB2RGBA)
        return self._session.run(None, {"images": padded.reshape(*images.shape[:3], 4)})[0]

    def values(self, levels: np.ndarray) -> np.ndarray:
        """Return what the levels (..., outputs) stand for."""
        return levels * self.unit + self.lowest


def normalised(images: np.ndarray) -> np.ndarray:
    """Bring each uint8 image to the same mean and deviation, or a lower deviation if it is nearly flat."""
    flat, result = images.reshape(len(images), 1, -1), np.empty_like(images)
    for image, target in zip(flat, result.reshape(flat.shape), strict=True):
        mean, deviation = cv2.meanStdDev(image)
        gain = LEVELS_PER_DEVIATION / (deviation.item() ** 2 + CONTRAST_FLOOR**2) ** 0.5
        cv2.addWeighted(image, gain, image, 0, 128 - gain * mean.item(), target)
    return result
