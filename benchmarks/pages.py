"""The two pages: how soon the next plot appears, and the size and time of a city's report. Needs Chromium."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import psutil
import shapely
from playwright.sync_api import sync_playwright

import tilecar
from benchmarks import common
from tilecar.core import boxes
from tilecar.files.metadata import ScanMetadata, ScanSettings
from tilecar.files.scan import ScanResult

_NEXT_PLOT = """async () => {
  const started = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
  await new Promise((done) => new MutationObserver(done).observe(document.body, { attributeFilter: ["aria-busy"] }));
  await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""
_BLOCKS, _BLOCK_M = 158, 100


@contextlib.contextmanager
def _tab() -> Iterator[Any]:
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])
        yield browser.new_page(viewport={"width": 1440, "height": 860})


def _cpu_ms() -> float:
    """Return the CPU time so far of the server and the browser."""
    return 1000 * sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True))


def check() -> None:
    """Finish 30 plots of real imagery, a second apart, and time each from the key to the frame with the next."""
    scan, labels = (common.workspace() / f"wageningen-{name}.gpkg" for name in ("cars", "labels"))
    if not scan.exists():
        tilecar.scan(common.data() / "open/wageningen", scan)
    labels.unlink(missing_ok=True)
    tilecar.sample(scan, labels, seed=0)
    command, waits_ms, costs_ms = [*common.TILECAR, "check", labels, "--no-browser"], [], []
    with _tab() as tab, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            tab.goto(server.stdout.readline())
            tab.locator("body[aria-busy=false]").wait_for()
            for _ in range(30):
                time.sleep(1)
                before_ms = _cpu_ms()
                waits_ms.append(tab.evaluate(_NEXT_PLOT))
                costs_ms.append(_cpu_ms() - before_ms)
        finally:
            server.terminate()
    for name, times_ms in (("next plot", waits_ms), ("its CPU time", costs_ms)):
        print(f"{name}: median {np.median(times_ms):.0f} ms, most {max(times_ms):.0f} ms")


def _city() -> tuple[Path, Path]:
    """Return the scan and the study of a grid of 50,000 streets, with a million cars and 200,000 bays."""
    scan, study = (common.workspace() / f"city-{name}.gpkg" for name in ("cars", "study"))
    if study.exists():
        return scan, study
    rng, origin = np.random.default_rng(0), np.array([common.TRANSFORM.c, common.TRANSFORM.f])
    corners = np.mgrid[:_BLOCKS, :_BLOCKS].reshape(2, -1).T * _BLOCK_M + origin
    starts, ways = np.vstack([corners, corners]), np.repeat(np.eye(2), len(corners), 0)
    names = [f"{number:x} Street" for number in rng.integers(2**32, size=len(starts))]
    lines = shapely.linestrings(np.stack([starts, starts + ways * _BLOCK_M], 1))
    streets = gpd.GeoDataFrame({"name": names}, geometry=lines, crs=common.CRS)

    street, place = np.divmod(rng.choice(len(starts) * 28, 1_000_000, replace=False), 28)
    along, across = 14 + place // 2 * 5.5, np.where(place % 2, 4, -4)
    xy = starts[street] + ways[street] * along[:, None] + ways[street, ::-1] * across[:, None]
    angle = np.arctan2(*ways[street].T[::-1])
    cars = boxes.polygons(boxes.from_pose(xy + rng.normal(0, 0.2, xy.shape), angle, np.array([4.5, 1.8])))
    bays = boxes.polygons(boxes.from_pose(xy[:200_000], angle[:200_000], np.array([5.4, 2.2])))
    found = gpd.GeoDataFrame({"score": rng.uniform(0.5, 1, len(xy))}, geometry=cars, crs=common.CRS)
    ground = shapely.box(*origin - 10, *origin + _BLOCKS * _BLOCK_M + 10)
    coverage = gpd.GeoDataFrame({"status": ["scanned"], "reason": ""}, geometry=[ground], crs=common.CRS)
    ScanResult(found, found[:0], coverage, ScanMetadata(settings=ScanSettings(0.5))).write(scan)
    tilecar.parking(scan, study, streets=streets, bays=gpd.GeoDataFrame(geometry=bays, crs=common.CRS))
    return scan, study


def report() -> None:
    """Write and open the reports of a real district, and of a made-up city that has no imagery."""
    district = common.workspace() / "boston-study.gpkg"
    if not district.exists():
        boston = common.data() / "open/boston"
        tilecar.parking(tilecar.scan(boston), district, streets=boston / "streets.geojson")
    for result, *options in ([district], *([each, "--no-imagery"] for each in _city())):
        page = result.with_suffix(".html")
        cost = common.measure([*common.TILECAR, "report", result, "-o", page, "--overwrite", *options])
        with _tab() as tab:
            started = time.perf_counter()
            tab.goto(page.as_uri())
            tab.locator("body.ready").wait_for()
            opens_s = time.perf_counter() - started
        size = f"{page.stat().st_size / 1e6:.1f} MB"
        print(f"{result.name}: {cost.cpu_s:.1f} core-s, peak {cost.peak_mb:.0f} MB; {size}, opens in {opens_s:.1f} s")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("check", "report"):
        {"check": check, "report": report}[name]()
