"""What latency costs: a tile service against only downloading its tiles, and a remote COG against no latency.

python -m benchmarks.services [tiles] [cog]
"""

import http.client
import math
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice, product
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import shapely

import tilecar
from benchmarks import common
from tilecar.core.crs import area_m2
from tilecar.imagery.services.session import CONNECTIONS
from tilecar.imagery.services.xyz import web_mercator

LATENCY_S = 0.05
_ZOOM, _COL, _ROW = 20, 550_502, 361_237
"""Near Stuttgart, where a pixel measures 9.8 cm."""
_SIDE = 40
"""Tiles along a kilometre."""


def _run_server(folder: Path, latency_s: float, requests: Any, port: Any) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def log_message(self, *arguments: object) -> None:
            pass

        def do_GET(self) -> None:
            with requests.get_lock():
                requests.value += 1
            time.sleep(latency_s)
            path, wanted = folder / self.path[1:], self.headers.get("Range")
            size = path.stat().st_size if path.is_file() else 0
            first, last = map(int, wanted.removeprefix("bytes=").split("-")) if wanted else (0, size)
            last = min(last, size - 1)
            self.send_response(404 if not size else 206 if wanted else 200)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
            self.send_header("Content-Length", str(last + 1 - first))
            self.end_headers()
            if size and self.command == "GET":
                with path.open("rb") as file:
                    self.wfile.write(os.pread(file.fileno(), last + 1 - first, first))

        do_HEAD = do_GET

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        port.put(server.server_port)
        server.serve_forever()


@contextmanager
def serve(folder: Path, latency_s: float) -> Iterator[tuple[str, Any]]:
    """Serve a folder from another process. Yield its host, and the count of requests."""
    requests, port = multiprocessing.Value("i"), multiprocessing.SimpleQueue()
    process = multiprocessing.Process(target=_run_server, args=(folder, latency_s, requests, port), daemon=True)
    process.start()
    try:
        yield f"127.0.0.1:{port.get()}", requests
    finally:
        process.kill()


def timed_scan(source: str, **options: Any) -> tuple[float, float]:
    """Return the wall and CPU seconds of a scan with one worker and an empty cache."""
    with tempfile.TemporaryDirectory() as os.environ["TILECAR_CACHE"]:
        wall, cpu = time.perf_counter(), time.process_time()
        tilecar.scan(source, workers=1, **options)
        return time.perf_counter() - wall, time.process_time() - cpu


def download_s(host: str, paths: list[str]) -> float:
    """Return the time of fetching some paths over as many connections as a scan has."""
    own = threading.local()

    def get(path: str) -> None:
        own.connection = getattr(own, "connection", None) or http.client.HTTPConnection(host)
        own.connection.request("GET", path)
        own.connection.getresponse().read()

    started = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(get, paths))
    return time.perf_counter() - started


def tiles() -> None:
    """Scan a dense square kilometre. Its edges lie just inside tiles, so its context costs a whole ring more."""
    folder = common.workspace() / "xyz"
    if not folder.exists():
        pixels = common.mosaic(islice(common.cells(common.data() / "cars/train"), 60), _SIDE // 2 + 2, _SIDE // 2 + 2)
        for row, col in product(range(_SIDE + 4), repeat=2):
            (path := folder / f"{_ZOOM}/{_COL + col}/{_ROW + row}.jpg").parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(path, pixels[row * 256 :, col * 256 :][:256, :256, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])
    to_map, first, last = web_mercator("", _ZOOM, 1).transform, 1.1, 1.1 + _SIDE - 0.2
    area = shapely.box(*to_map @ (_COL + first, _ROW + last), *to_map @ (_COL + last, _ROW + first))
    needed = [f"/{_ZOOM}/{_COL + col}/{_ROW + row}.jpg" for row, col in product(range(1, math.ceil(last)), repeat=2)]
    with serve(folder, LATENCY_S) as (host, requests):
        wall_s, cpu_s = timed_scan(f"http://{host}/{{z}}/{{x}}/{{y}}.jpg", aoi=gpd.GeoSeries([area], crs=3857))
        made, plain_s = requests.value, download_s(host, needed)
    km2 = area_m2(area, "EPSG:3857") / 1e6
    print(f"{made / km2:,.0f} requests per km2, {made / len(needed):.3f} times the tiles that touch the area")
    print(
        f"{wall_s:.1f} s ({cpu_s:.1f} s of CPU), {wall_s / plain_s:.2f} times the {plain_s:.1f} s of downloading those"
    )


def cog() -> None:
    """Scan the dense square kilometre as a remote COG."""
    path = common.workspace() / "dense-cog.tif"
    if not path.exists():
        pixels = common.mosaic(islice(common.cells(common.data() / "cars/train"), 60), 20, 20)
        common.write(path, pixels, driver="COG", compress="jpeg", quality=85, overviews="none")
    for latency_s in (0, *[0, LATENCY_S] * 3):  # the first also loads the libraries
        with serve(path.parent, latency_s) as (host, requests):
            wall_s, cpu_s = timed_scan(f"http://{host}/{path.name}")
        print(f"{latency_s * 1000:.0f} ms: {requests.value} requests, {wall_s:.2f} s ({cpu_s:.2f} s of CPU)")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["tiles", "cog"]:
        {"tiles": tiles, "cog": cog}[name]()
