"""A bank of learned filters: a chain of convolutions, run by ONNX Runtime.

A model file holds only the weights. The graph is built here, so a file can make the runtime do nothing else.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilecar.detector.stage import Stage, require

CONTRAST_FLOOR = 8.0
"""Added in quadrature to a patch's deviation, in grey levels, so that flat patches stay flat."""


@dataclass(frozen=True, eq=False)
class Filters(Stage):
    """Convolutions with a ReLU after each but the last. Those of 3×3 are padded to keep their size."""

    weights: tuple[np.ndarray, ...]
    """Each (out, in, rows, cols)."""
    biases: tuple[np.ndarray, ...]
    strides: tuple[int, ...]
    normalise: bool
    """Whether each image is first brought to mean 0 and deviation 1."""

    def __post_init__(self) -> None:
        channels = 3
        for weight, bias, stride in zip(self.weights, self.biases, self.strides, strict=True):
            require(
                weight.ndim == 4 and weight.shape[1] == channels and stride in (1, 2),
                "the filters do not chain",
            )
            channels = len(weight)
            require(bias.shape == (channels,) and channels <= 512, "a filter's biases do not match it")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_session"}

    @cached_property
    def _session(self) -> Any:
        import onnxruntime
        from onnx import TensorProto, helper, numpy_helper

        nodes = [helper.make_node("Cast", ["images"], ["x0"], to=TensorProto.FLOAT)]
        constants = {"one": np.ones(1)} if self.normalise else {}
        last = "x0"
        if self.normalise:
            nodes.append(
                helper.make_node("LayerNormalization", [last, "one"], ["n"], axis=1, epsilon=CONTRAST_FLOOR**2)
            )
            last = "n"
        for i, (weight, bias, stride) in enumerate(zip(self.weights, self.biases, self.strides, strict=True)):
            if i:
                nodes.append(helper.make_node("Relu", [last], [last := f"r{i}"]))
            constants |= {f"w{i}": weight, f"b{i}": bias}
            pads = [int(weight.shape[2:] == (3, 3))] * 4
            inputs = [last, f"w{i}", f"b{i}"]
            nodes.append(helper.make_node("Conv", inputs, [last := f"c{i}"], strides=[stride] * 2, pads=pads))
        graph = helper.make_graph(
            nodes,
            "filters",
            [helper.make_tensor_value_info("images", TensorProto.UINT8, ["n", 3, "rows", "cols"])],
            [helper.make_tensor_value_info(last, TensorProto.FLOAT, None)],
            [numpy_helper.from_array(value.astype(np.float32), name) for name, value in constants.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask's workers are the parallelism
        options.enable_mem_pattern = False  # it would keep a plan for every size of picture
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Filter uint8 images (n, 3, rows, cols)."""
        return self._session.run(None, {"images": np.ascontiguousarray(images)})[0]
