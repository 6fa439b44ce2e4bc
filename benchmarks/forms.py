"""What each form of delivery costs, beside the tiled UTM file."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from rasterio import warp

from benchmarks import common
from benchmarks.common import CRS, JPEG, TILECAR, TRANSFORM, workspace, write


def busy_scene(data: Path) -> tuple[np.ndarray, Affine]:
    """Return 154 m square of real car parks and streets, placed at 60° north."""
    pixels = common.mosaic(common.cells(data / "cars/valid", busiest_first=True), 3, 3)
    return pixels, Affine(0.1, 0, 560_000, 0, -0.1, 6_660_000)


def warped(pixels: np.ndarray, transform: Affine, crs: str, gsd_m: float) -> tuple[np.ndarray, Affine]:
    """Reproject with GDAL, to pixels that are square in the new CRS and about `gsd_m` on the ground."""
    height, width = pixels.shape[:2]
    bounds = rasterio.transform.array_bounds(height, width, transform)
    guess, cols, rows = warp.calculate_default_transform(CRS, crs, width, height, *bounds)
    zoom = transform.a / gsd_m * (1.5 if crs == "EPSG:4326" else 1)
    bands, target = np.zeros((3, int(rows * zoom), int(cols * zoom)), np.uint8), guess @ Affine.scale(1 / zoom)
    warp.reproject(
        pixels.transpose(2, 0, 1),
        bands,
        transform,
        src_crs=CRS,
        dst_transform=target,
        dst_crs=crs,
        resampling=warp.Resampling.cubic,
    )
    return bands.transpose(1, 2, 0), target


def _forms(pixels: np.ndarray) -> dict[str, Callable[[Path], Path]]:
    def resized(gsd_m: float) -> tuple[np.ndarray, Affine]:
        return cv2.resize(pixels, None, fx=0.1 / gsd_m, fy=0.1 / gsd_m), TRANSFORM @ Affine.scale(gsd_m / 0.1)

    def cog(folder: Path) -> Path:
        rasterio.shutil.copy(
            write(folder / "fine.tif", *resized(0.05), tiled=True), folder / "a.tif", "COG", compress="jpeg"
        )
        return folder / "a.tif"

    def small_files(folder: Path) -> Path:
        for row, col in np.ndindex(len(pixels) // 256, len(pixels) // 256):
            piece = pixels[row * 256 :, col * 256 :][:256, :256]
            write(folder / f"{row}_{col}.tif", piece, TRANSFORM @ Affine.translation(col * 256, row * 256), **JPEG)
        return folder

    opaque = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    return {
        "tiled UTM": lambda d: write(d / "a.tif", pixels, **JPEG),
        "degrees": lambda d: write(d / "a.tif", pixels, Affine(1.8e-6, 0, 9, 0, -9e-7, 60), "EPSG:4326", **JPEG),
        "Web Mercator at 60° N": lambda d: write(
            d / "a.tif", pixels, Affine(0.21, 0, 1e6, 0, -0.21, 8.4e6), "EPSG:3857", **JPEG
        ),
        "rotated": lambda d: write(d / "a.tif", pixels, TRANSFORM @ Affine.rotation(30), **JPEG),
        "5 cm": lambda d: write(d / "a.tif", *resized(0.05), **JPEG),
        "5 cm COG": cog,
        "25 cm": lambda d: write(d / "a.tif", *resized(0.25), **JPEG),
        "RGBA": lambda d: write(d / "a.tif", opaque, tiled=True, photometric="rgb", alpha="yes"),
        "16 bits": lambda d: write(d / "a.tif", pixels * np.uint16(16), tiled=True),
        "float": lambda d: write(d / "a.tif", pixels / np.float32(255), tiled=True),
        "JPEG 2000": lambda d: write(d / "a.jp2", pixels, driver="JP2OpenJPEG", quality=10),
        "plain JPEG": lambda d: write(d / "a.jpg", pixels, driver="JPEG"),
        "400 small files": small_files,
        "striped, 40,000 px wide": lambda d: write(
            d / "a.tif", np.tile(pixels[:2560], (1, 8, 1))[:, :40_000], compress="deflate", zlevel=1
        ),
    }


def _plan_many(folder: Path, cell: np.ndarray) -> None:
    for row, col in np.ndindex(100, 100):
        write(folder / f"{row}_{col}.tif", cell[:64, :64], TRANSFORM @ Affine.translation(col * 64, row * 64))
    cost = common.measure([*TILECAR, "inspect", folder, "--json", "--aoi", _squares(folder / "aoi.gpkg", 1, 10)])
    print(f"inspect of {json.loads(cost.output)['files']:,} files: {cost.wall_s:.1f} s")


def _squares(path: Path, across: int, pitch_m: float) -> Path:
    x, y = (np.ravel(axis) * pitch_m for axis in np.mgrid[:across, :across])
    west, north = TRANSFORM.c + x, TRANSFORM.f - y
    gpd.GeoSeries(shapely.box(west, north - 0.9 * pitch_m, west + 0.9 * pitch_m, north), crs=CRS).to_crs(4326).to_file(
        path
    )
    return path


def main() -> None:
    pixels = common.mosaic(common.cells(common.data() / "cars/train"), 10, 10)
    idle_s, folder, clean = common.start_up("--workers", 1).cpu_s, workspace() / "form", None
    print("| form | core-s per km² | × tiled UTM | peak MB |\n|---|---|---|---|")
    for name, make in _forms(pixels).items():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        source = make(folder)
        cost = min((common.scan(source, "--workers", 1) for _ in range(3)), key=lambda cost: cost.cpu_s)
        rate = (cost.cpu_s - idle_s) / float(cost.output.split(" in ")[1].split()[0])
        clean = clean or rate
        print(f"| {name} | {rate:.1f} | {rate / clean:.2f} | {cost.peak_mb:.0f} |", flush=True)
    shutil.rmtree(folder)
    folder.mkdir()
    plain = common.scan(common.dense_km2()).wall_s
    bays = _squares(folder / "bays.gpkg", 448, 2.28)
    for option in ("--aoi", "--exclude"):
        print(f"{option} with 200,704 bays adds {common.scan(common.dense_km2(), option, bays).wall_s - plain:.1f} s")
    bays.unlink()
    _plan_many(folder, pixels)


if __name__ == "__main__":
    main()
