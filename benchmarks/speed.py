"""A scan of 1 km² in each usual form, beside only decoding it and beside a YOLO: python -m benchmarks.speed"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
import onnxruntime
import rioxarray
from affine import Affine

import tilecar
from benchmarks import common
from tilecar.detector.model import Model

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


def _write_fine(path: Path, pixels: np.ndarray) -> Path:
    return common.write(path, cv2.resize(pixels, None, fx=2, fy=2), common.TRANSFORM @ Affine.scale(0.5), **common.JPEG)


SCENES: dict[str, Callable[[], Iterator[np.ndarray]]] = {
    "dense": lambda: common.cells(common.data() / "cars/train"),
    "poznan": common.poznan_cells,
    "countryside": common.country_cells,
}
FORMS: dict[str, tuple[str, Callable[[Path, np.ndarray], Path]]] = {
    "JPEG GeoTIFF, 10 cm": (".tif", partial(common.write, **common.JPEG)),
    "JPEG 2000, 10 cm": (".jp2", partial(common.write, driver="JP2OpenJPEG", quality=10)),
    "JPEG GeoTIFF, 5 cm": ("-5cm.tif", _write_fine),
}


def km2(scene: str, form: str) -> Path:
    """Return 1.05 km² of a scene in one file without overviews."""
    suffix, write = FORMS[form]
    path = common.workspace() / f"{scene}{suffix}"
    return path if path.exists() else write(path, common.mosaic(SCENES[scene](), 20, 20))


def call_seconds(source: object) -> tuple[float, float]:
    """Return the CPU time of `tilecar.scan` on one thread, and the part of it that the model takes."""
    detect, spent = Model.detect, []

    def timed(*arguments: Any) -> Any:
        started = time.thread_time()
        found = detect(*arguments)
        spent.append(time.thread_time() - started)
        return found

    with mock.patch.object(Model, "detect", timed):
        started = time.process_time()
        tilecar.scan(source, workers=1)
        return time.process_time() - started, sum(spent)


def forms(scenes: list[str], rounds: int, idle_s: float) -> None:
    print("| scene | form | only decoding | scan, less start-up | × decoding | its model |\n|---|---|---|---|---|---|")
    for scene, form in product(scenes, FORMS):
        path = km2(scene, form)
        times = [(common.decode_seconds(path), common.scan(path, "--workers", 1).cpu_s) for _ in range(rounds)]
        (decode_s, scan_s), model_s = np.min(times, 0) - (0, idle_s), call_seconds(path)[1]
        figures = " | ".join(f"{each:.2f}" for each in (decode_s, scan_s, scan_s / decode_s, model_s))
        print(f"| {scene} | {form} | {figures} |", flush=True)


def arrays(path: Path) -> None:
    sources = {
        "the file": lambda: path,
        "a lazy xarray": lambda: rioxarray.open_rasterio(path),
        "in Dask's chunks": lambda: rioxarray.open_rasterio(path, chunks=True),
        "derived from those": lambda: rioxarray.open_rasterio(path, chunks=True).clip(1, 254),
    }
    print("\n| `tilecar.scan` of | core-s | without the model |\n|---|---|---|")
    for name, source in sources.items():
        whole_s, model_s = min(call_seconds(source()) for _ in range(2))
        print(f"| {name} | {whole_s:.2f} | {whole_s - model_s:.2f} |", flush=True)


def beside_peers(path: Path, networks: list[str], rounds: int, idle: common.Cost) -> None:
    runs = [(common.decode_seconds(path), common.scan(path, "--workers", 1)) for _ in range(rounds)]
    decode_s = min(seconds for seconds, _ in runs)
    one, two = min((cost for _, cost in runs), key=lambda cost: cost.cpu_s), common.scan(path, "--workers", 2)
    rows = {"tilecar scan, less start-up": (scan_s := one.cpu_s - idle.cpu_s)}
    for network, cm in product(networks, (20, 10)):
        rows[f"{Path(network).name} at {cm} cm"] = decode_s + peer_seconds(network, path, cm / 100)
    print(f"\n{one.output}\n\n| | core-s | × tilecar |\n|---|---|---|")
    for name, seconds in rows.items():
        print(f"| {name} | {seconds:.2f} | {seconds / scan_s:.2f} |")
    print(f"\nstart-up: {idle.cpu_s:.2f} core-s")
    for name, cost in (("one worker", one), ("two workers", two)):
        print(f"{name}: {cost.cpu_s / cost.wall_s:.2f} cores, {cost.wall_s:.1f} s, {cost.peak_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", help="the networks that benchmarks/peer.py wrote")
    parser.add_argument("--scenes", nargs="*", choices=SCENES, default=list(SCENES))
    parser.add_argument("--rounds", type=int, default=3, help="of which the best counts")
    given = parser.parse_args()
    idle = common.start_up("--workers", 1)
    call_seconds(common.workspace() / "tiny.tif")  # which loads the libraries
    forms(given.scenes, given.rounds, idle.cpu_s)
    arrays(common.dense_km2())
    beside_peers(common.dense_km2(), given.peers, given.rounds, idle)


if __name__ == "__main__":
    main()
