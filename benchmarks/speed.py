"""A scan of 1 km² of car-dense 10 cm imagery, beside only decoding the file: python -m benchmarks.speed [PEER.onnx]"""

import math
import sys
import time
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from benchmarks import common

_PEER_OVERLAP = 0.2


def peer_seconds(network: str, path: Path, gsd_m: float) -> float:
    """Return the CPU time of the peer's network and its input alone: no decoding, no NMS, no output."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
    [given] = session.get_inputs()
    side, pixels = given.shape[-1], common.read(path)
    session.run(None, {given.name: np.zeros(given.shape, np.float32)})
    cv2.setNumThreads(1)
    started = time.process_time()
    pixels = cv2.resize(pixels, None, fx=0.1 / gsd_m, fy=0.1 / gsd_m, interpolation=cv2.INTER_AREA)
    steps = math.ceil((len(pixels) - side) / (side * (1 - _PEER_OVERLAP)))
    for row, col in product(np.linspace(0, len(pixels) - side, steps + 1).astype(int), repeat=2):
        tile = pixels[row : row + side, col : col + side]
        session.run(None, {given.name: cv2.dnn.blobFromImage(tile, 1 / 255)})
    return time.process_time() - started


def main(peer: str = "") -> None:
    path, idle = common.dense_km2(), common.start_up("--workers", 1)
    rounds = [(common.decode_seconds(path), common.scan(path, "--workers", 1)) for _ in range(5)]
    decode_s = min(seconds for seconds, _ in rounds)
    one, two = min((cost for _, cost in rounds), key=lambda cost: cost.cpu_s), common.scan(path, "--workers", 2)
    rows = {"only decoding": decode_s, "tilecar scan, less start-up": one.cpu_s - idle.cpu_s}
    for cm in (20, 10) if peer else ():
        rows[f"YOLO26n-OBB at {cm} cm"] = decode_s + peer_seconds(peer, path, cm / 100)
    print(f"{one.output}\n\n| | core-s | × decoding |\n|---|---|---|")
    for name, seconds in rows.items():
        print(f"| {name} | {seconds:.2f} | {seconds / decode_s:.2f} |")
    print(f"\nstart-up: {idle.cpu_s:.2f} core-s")
    for name, cost in (("one worker", one), ("two workers", two)):
        print(f"{name}: {cost.cpu_s / cost.wall_s:.2f} cores, {cost.wall_s:.1f} s, {cost.peak_mb:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
