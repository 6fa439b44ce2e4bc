"""YOLO26n-OBB with random weights, as a peer for speed only. Run this with the Python of its own environment.

python benchmarks/peer.py peer.onnx
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path


def main(output: str) -> None:
    target = Path(output).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        os.chdir(folder)
        from ultralytics import YOLO
        from ultralytics.nn.tasks import OBBModel

        peer = YOLO("yolo26n-obb.yaml")
        peer.model.model = OBBModel("yolo26n-obb.yaml", nc=15).model  # as many classes as the published weights
        shutil.move(peer.export(format="onnx", imgsz=1024, simplify=False), target)
        os.chdir(target.parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
