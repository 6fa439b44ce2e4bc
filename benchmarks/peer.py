"""YOLO26n-OBB with random weights, as a peer for speed only. Run this with the Python of its own environment.

python benchmarks/peer.py peer.onnx

It also writes peer-int8.onnx, whose convolutions run in 8 bits as tilecar's do.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

SIDE_PX = 1024


def quantise(source: Path, target: Path) -> None:
    """Quantise a network statically. Noise sets the ranges, which does not change its speed."""
    import numpy as np
    from onnxruntime import quantization

    batches = iter([{"images": np.random.default_rng(0).random((1, 3, SIDE_PX, SIDE_PX), np.float32)}])

    class Noise(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(batches, None)

    kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    quantization.quantize_static(target, target, Noise(), quantization.QuantFormat.QOperator, **kinds)


def main(output: str) -> None:
    target = Path(output).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        os.chdir(folder)
        from ultralytics import YOLO
        from ultralytics.nn.tasks import OBBModel

        peer = YOLO("yolo26n-obb.yaml")
        peer.model.model = OBBModel("yolo26n-obb.yaml", nc=15).model  # as many classes as the published weights
        shutil.move(peer.export(format="onnx", imgsz=SIDE_PX, simplify=False), target)
        os.chdir(target.parent)
    quantise(target, target.with_stem(f"{target.stem}-int8"))


if __name__ == "__main__":
    main(*sys.argv[1:])
