"""What the benchmarks share: the data, the dense mosaic, and measuring a process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
import pyogrio
import rasterio
from affine import Affine

from tilecar.files.labels import read_labels
from tilecar.imagery.options import ImageryOptions
from tilecar.imagery.prepare import open_imagery
from tilecar.learning.scenes import Scene, load_scenes

CRS = "EPSG:32632"
TRANSFORM = Affine(0.1, 0, 500_000, 0, -0.1, 5_400_000)
JPEG = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 85}
TILECAR = (sys.executable, "-m", "tilecar")
CELL_PX = 512


def data() -> Path:
    """Return the folder of third-party data."""
    if "TILECAR_DATA" not in os.environ:
        raise SystemExit("Set TILECAR_DATA to the folder that holds cars/, imagery/ and uiuc/.")
    return Path(os.environ["TILECAR_DATA"])


def workspace() -> Path:
    """Return a folder, outside the project, where generated inputs are kept between runs."""
    folder = Path(tempfile.gettempdir(), "tilecar-benchmarks")
    folder.mkdir(exist_ok=True)
    return folder


@cache
def scenes(name: str, gsd_m: float) -> list[Scene]:
    """Return a labelled set as a model sees it."""
    with open_imagery(data() / "cars" / name / "images", ImageryOptions(), gsd_m) as imagery:
        return load_scenes(imagery, read_labels(data() / "cars" / name / "labels.gpkg", imagery.catalog.crs_wkt))


def cells(folder: Path, *, busiest_first: bool = False) -> Iterator[np.ndarray]:
    """Yield a labelled set's sharper images that have cars, each as 512 × 512 pixels of 10 cm."""
    cars = pyogrio.read_dataframe(folder / "labels.gpkg", layer="cars", read_geometry=False)
    counts = cars.image[~cars.ignore].value_counts()
    for name in counts.index if busiest_first else sorted(counts.index):
        with rasterio.open(folder / "images" / name) as file:
            if 0.1 <= file.res[0] <= 0.14:
                scale, pixels = file.res[0] / 0.1, np.dstack(file.read())
                yield cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)[:CELL_PX, :CELL_PX]


def mosaic(source: Iterator[np.ndarray], rows: int, cols: int) -> np.ndarray:
    """Lay cells side by side, from the first again when they run out."""
    source = cycle(source)
    return np.vstack([np.hstack([next(source) for _ in range(cols)]) for _ in range(rows)])


def write(path: Path, pixels: np.ndarray, transform: Affine = TRANSFORM, crs: str = CRS, **options: Any) -> Path:
    """Write pixels (row, col, band), as a GeoTIFF unless `driver` says otherwise."""
    height, width, count = pixels.shape
    driver = options.pop("driver", "GTiff")
    with rasterio.open(path, "w", driver, width, height, count, crs, transform, pixels.dtype, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def read(path: Path) -> np.ndarray:
    """Return a file's pixels (row, col, band)."""
    with rasterio.open(path) as file:
        return np.dstack(file.read())


def dense_km2() -> Path:
    """Return 1.05 km² of car-dense 10 cm imagery in one tiled JPEG GeoTIFF without overviews."""
    path = workspace() / "dense.tif"
    return path if path.exists() else write(path, mosaic(cells(data() / "cars/train"), 20, 20), **JPEG)


def poznan_cells() -> Iterator[np.ndarray]:
    """Yield the whole chips of `open/poznan`: dense streets at 10 cm."""
    chips = (read(path) for path in sorted((data() / "open/poznan").glob("*.jpg")))
    return (chip for chip in chips if chip.shape == (CELL_PX, CELL_PX, 3))


def country_cells() -> Iterator[np.ndarray]:
    """Yield orchards, forest and villages of `imagery/south-tyrol`, enlarged from 14 to 10 cm."""
    for path in sorted((data() / "imagery/south-tyrol").glob("*.jp*g")):
        yield cv2.resize(read(path), None, fx=1.4, fy=1.4, interpolation=cv2.INTER_CUBIC)[:CELL_PX, :CELL_PX]


def decode_seconds(path: Path) -> float:
    """Return the CPU time of only decoding a file, once, in windows that follow its blocks."""
    started = time.process_time()
    with rasterio.Env(GDAL_CACHEMAX=64 << 20, GDAL_NUM_THREADS="1"), rasterio.open(path) as file:
        is_striped = file.block_shapes[0][1] == file.width
        height, width = (64, file.width) if is_striped else (1024, 1024)
        for row in range(0, file.height, height):
            for col in range(0, file.width, width):
                file.read(window=((row, min(row + height, file.height)), (col, min(col + width, file.width))))
    return time.process_time() - started


@dataclass(frozen=True)
class Cost:
    """What a process took."""

    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def measure(command: Sequence[object]) -> Cost:
    """Run a command to its end. Linux and macOS only."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)
        # Sampled, because the system's own figure starts from the size of this, the parent.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        wall_s, process.returncode = time.perf_counter() - started, ended[1]
        output.seek(0)
        text = output.read().strip()
    if ended[1]:
        raise SystemExit(text)
    return Cost(wall_s, ended[2].ru_utime + ended[2].ru_stime, peak / 1e6, text)


def peak_mb(process: psutil.Process) -> float:
    """Return the most memory that a running process has held. Linux only."""
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def scan(source: object, *options: object) -> Cost:
    """Measure `tilecar scan`."""
    return measure([*TILECAR, "scan", source, "-o", workspace() / "cars.gpkg", "--overwrite", "-q", *options])


def start_up(*options: object) -> Cost:
    """Measure the scan of an image of 13 m, which is all start-up. The best of three."""
    tiny = write(workspace() / "tiny.tif", next(cells(data() / "cars/train", busiest_first=True))[:128, :128], **JPEG)
    return min((scan(tiny, *options) for _ in range(3)), key=lambda cost: cost.cpu_s)
