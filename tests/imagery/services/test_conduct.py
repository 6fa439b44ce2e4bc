"""What tilecar asks of a server, how it takes the answers, and what it keeps."""

import logging
import subprocess
import sys
import threading
from collections import Counter

import distributed
import pytest
import shapely

import tilecar
from tilecar.files.scan import open_scan
from tilecar.imagery.services.address import Address
from tilecar.imagery.services.cache import Cache
from tilecar.study.scanned_imagery import cut, imagery_of, reopen_imagery

from ...scenery import assert_same_cars, run
from . import servers
from .servers import HALF_WORLD, serve


def outline(request):
    z, x, y = map(int, request.path.removesuffix(".png").split("/")[-3:])
    size = 2 * HALF_WORLD / 2**z
    return shapely.box(
        x * size - HALF_WORLD, HALF_WORLD - (y + 1) * size, (x + 1) * size - HALF_WORLD, HALF_WORLD - y * size
    )


def middle_tile(painter):
    x, y = painter.tiles(20)[9]
    return f"/20/{x}/{y}.png"


def test_each_tile_is_fetched_once_and_only_in_the_area(tiles, district):
    hole, tiles.latency_s = district.centroid.buffer(55), 0.01
    report = tilecar.inspect(tiles.template, aoi=district, exclude=hole)
    asked = len(tiles.requests)
    tilecar.scan(tiles.template, aoi=district, exclude=hole, workers=8)
    wanted = district.difference(hole).buffer(6.1).to_crs(3857).iloc[0]
    assert all(wanted.intersects(outline(request)) for request in tiles.requests)
    assert len(tiles.requests) - asked == report["service"]["requests"] + 1  # and one to see that nothing has changed
    assert len({request.url for request in tiles.requests}) == report["service"]["tiles"] == len(tiles.requests) - 1
    assert asked < report["service"]["tiles"] / 3
    assert report["service"]["megabytes"] > 0
    assert 1 < tiles.most_busy <= 4
    assert all(request.headers["User-Agent"].startswith("tilecar/") for request in tiles.requests)


def test_a_large_service_needs_an_area_that_it_covers(tiles, corner):
    with pytest.raises(tilecar.TilecarError, match="--aoi"):
        tilecar.scan(tiles.template)
    assert not tiles.requests
    tiles.answer = lambda request: servers.picture(None)
    with pytest.raises(tilecar.TilecarError, match="only missing or blank tiles"):
        tilecar.scan(tiles.template, aoi=corner)


FAULTS = {
    "403": (403, {}, b"Forbidden"),
    "500": (500, {}, b""),
    "Layer is offline": (200, {"Content-Type": "image/png"}, b"<ServiceException>Layer is offline</ServiceException>"),
    "drawn as a picture": (200, {"Content-Type": "application/vnd.ogc.se_inimage"}, b"\x89PNG IEND"),
    "cut short": (200, {}, b"\xff\xd8\xff\xe0\xff\xda abc"),
    "damaged": (200, {}, b"\x89PNG IEND"),
}


@pytest.mark.parametrize("why", FAULTS)
def test_an_error_is_failed_ground_and_only_that_is_fetched_again(why, tiles, painter, corner, tmp_path):
    tiles.interfere = lambda request: request.path == middle_tile(painter) and FAULTS[why]
    with pytest.warns(tilecar.IncompleteScanWarning, match=why):
        km2 = tilecar.scan(tiles.template, tmp_path / "cars.gpkg", aoi=corner).attrs["scan"]["km2"]
    assert 0 < km2["failed"] < 26**2 / 1e6
    assert km2["nodata"] == 0
    tiles.interfere, tiles.requests = lambda request: None, []
    assert tilecar.scan(tiles.template, tmp_path / "cars.gpkg", aoi=corner).attrs["scan"]["km2"]["failed"] == 0
    assert [request.path for request in tiles.requests] == [middle_tile(painter)]


@pytest.mark.parametrize("answer", [(404, {}, b""), (204, {}, b""), (400, {}, b'<E exceptionCode="TileOutOfRange"/>')])
def test_a_missing_tile_is_nodata(answer, tiles, painter, corner):
    tiles.interfere = lambda request: request.path == middle_tile(painter) and answer
    km2 = tilecar.scan(tiles.template, aoi=corner).attrs["scan"]["km2"]
    assert (km2["failed"], 0 < km2["nodata"] < 27**2 / 1e6) == (0, True)


def test_retry_after_silences_every_connection(tiles, painter, corner):
    told = []
    tiles.interfere = lambda request: (
        len(tiles.requests) == 1 and (told.append(request.at) or (429, {"Retry-After": 1}, b""))
    )
    assert not tilecar.scan(tiles.template, aoi=corner).attrs["scan"]["problems"]
    assert min(request.at for request in tiles.requests[1:]) >= told[0] + 1


def test_a_bad_moment_does_not_cost_resolution(tiles, corner):
    tiles.interfere = lambda request: request.path.startswith("/20/") and (503, {}, b"")
    with pytest.raises(tilecar.TilecarError, match=r"503.*Try again later"):
        tilecar.scan(tiles.template, aoi=corner)


def test_a_new_flight_at_the_same_address_is_not_read_from_the_cache(tiles, painter, corner):
    before = tilecar.scan(tiles.template, aoi=corner)
    tiles.interfere = lambda request: servers.picture(painter.tile(20, *painter.tiles(20)[24]))
    assert not tilecar.scan(tiles.template, aoi=corner).geometry.equals(before.geometry)
    assert set(Counter(request.url for request in tiles.requests).values()) == {2}


def test_a_killed_scan_resumes_without_fetching_finished_ground(tiles, district, tmp_path):
    district.to_file(aoi := tmp_path / "aoi.gpkg")
    output, is_stalled, is_killed = tmp_path / "cars.gpkg", threading.Event(), threading.Event()

    def stall(request):
        if request in tiles.requests[65:]:
            if len(tiles.requests) >= 69:  # every connection waits, so all earlier tiles are stored
                is_stalled.set()
            is_killed.wait(60)

    tiles.interfere = stall
    command = [sys.executable, "-m", "tilecar", "scan", tiles.template, "--aoi", aoi, "-o", output, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            assert is_stalled.wait(120)
            while not any(path.stat().st_size for path in tmp_path.glob("*.journal/*.chunks")):
                assert not is_killed.wait(0.05) and process.poll() is None
        finally:
            process.kill()
    answered, tiles.requests = {request.url for request in tiles.requests[:65]}, []
    is_killed.set()
    cars = tilecar.scan(tiles.template, output, aoi=aoi)
    assert cars.attrs["scan"]["chunks_resumed"] > 0
    assert not answered & {request.url for request in tiles.requests}
    assert_same_cars(cars, tilecar.scan(tiles.template, aoi=aoi))


def test_on_a_cluster_only_the_client_connects(tiles, district):
    tiles.latency_s = 0.01
    with distributed.Client(
        processes=False, protocol="tcp://", n_workers=3, threads_per_worker=2, dashboard_address=None, host="127.0.0.1"
    ) as client:
        cars = tilecar.scan(tiles.template, aoi=district, client=client)
    assert (tiles.most_busy <= 4, max(Counter(request.url for request in tiles.requests).values())) == (True, 1)
    assert_same_cars(cars, tilecar.scan(tiles.template, aoi=district))


@pytest.mark.parametrize("form", ["{0}/{1}?apikey=SECRET", "{0}/{1}?odd=SECRET", "{0}/a1SECRET2b3c4d/{1}"])
def test_keys_go_nowhere_and_the_cache_serves_without_them(form, tiles, painter, corner, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    corner.to_file(aoi := tmp_path / "aoi.gpkg")
    source = form.format(tiles.address.replace("//", "//me:SECRET@"), "{z}/{x}/{y}.png")
    tiles.interfere = lambda request: (
        request.path.endswith(middle_tile(painter)) and (403, {}, f"Bad {request.url}".encode())
    )
    said = (
        run("scan", source, "--aoi", aoi, "-o", tmp_path / "cars.gpkg").output
        + run("inspect", source, "--aoi", aoi, "--json").output
    )
    assert "403" in said
    assert all("SECRET" in request.url and request.headers["Authorization"] for request in tiles.requests)
    assert "SECRET" not in said + caplog.text
    assert not [p for p in tmp_path.rglob("*") if "SECRET" in p.name or (p.is_file() and b"SECRET" in p.read_bytes())]

    tiles.requests.clear()
    scan = open_scan(tmp_path / "cars.gpkg")
    ground = scan.ground("scanned", scan.crs_wkt)
    for imagery in (imagery_of(scan, None), reopen_imagery(scan.metadata, None, ground, scan.crs_wkt, "a", 1.0)):
        with imagery:
            assert cut(imagery, tuple(shapely.total_bounds(ground)), 0)[0].mask.mean() > 0.5
    assert not tiles.requests


def test_a_sample_and_a_report_fetch_nothing(wms, district, tmp_path):
    tilecar.scan(f"{wms.address}/wms?key=SECRET", tmp_path / "cars.gpkg", layer="ortho", aoi=district)
    wms.requests.clear()
    tilecar.sample(tmp_path / "cars.gpkg", tmp_path / "labels.gpkg", plots=4, bundle=tmp_path / "plots.zip")
    tilecar.report(tmp_path / "cars.gpkg", tmp_path / "report.html")
    assert not wms.requests
    assert open_scan(tmp_path / "cars.gpkg").metadata.settings.layer == "ortho"
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


def test_another_host_gets_no_key(tiles, corner):
    with serve(lambda request: (302, {"Location": tiles.address + request.url}, b"")) as front:
        address = front.address.replace("//", "//me:SECRET@")
        assert len(tilecar.scan(f"{address}/{{z}}/{{x}}/{{y}}.png?key=SECRET", aoi=corner))
    assert not [request for request in tiles.requests if "SECRET" in request.url or request.headers["Authorization"]]


def test_a_stac_asset_on_another_host_gets_no_key(small_file, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_HEADERS", "X-Key: SECRET")
    with serve(servers.stac_api([small_file], [])) as store:
        item = servers.stac_item(small_file, f"{store.address}/files/small.tif?key=SECRET", "2026") | {"links": []}
        with serve(lambda request: item) as front:
            assert len(tilecar.scan(f"{front.address}/item.json?key=SECRET"))
    assert front.requests[0].headers["X-Key"] == "SECRET"
    assert not [request for request in store.requests if "SECRET" in f"{request.url} {request.headers}"]


def test_a_wms_is_asked_where_the_user_found_it(wms, corner):
    with serve(wms.answer) as other, serve(wms.answer) as front:

        def misnamed(request):
            if request.query.get("request") == "GetCapabilities":
                status, headers, body = wms.answer(request)
                return (
                    status,
                    headers,
                    body.replace(front.address.encode() + b"/wms?", other.address.encode() + b"/wms?key=SECRET&amp;"),
                )
            return is_closed and (404, {}, b"")

        front.interfere = misnamed
        for is_closed in (False, True):
            assert len(tilecar.scan(f"{front.address}/wms?key=SECRET&odd={is_closed}", layer="ortho", aoi=corner))
            assert bool(other.requests) == is_closed
    assert not [request for request in other.requests if "SECRET" in request.url]


def test_addresses_that_differ_only_in_what_is_hidden_are_told_apart():
    public = [
        Address.parse(f"https://h/wms?map=a.map&{query}").public for query in ("year=1", "year=2", "year=1&token=t")
    ]
    assert public[0] == public[2] != public[1]
    assert public[0].startswith("https://h/wms?map=a.map#")
    with pytest.raises(tilecar.TilecarError, match="password store"):
        Address.parse("authcfg=abc1234&layers=a&url=https://h/wms")


def test_the_cache_is_bounded(cache, monkeypatch):
    monkeypatch.setenv("TILECAR_CACHE_MB", "1")
    for number in range(100):
        Cache().put("0" * 20, str(number), bytes(50_000))
        assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) <= 1e6
    assert (Cache().get("0" * 20, "0"), len(Cache().get("0" * 20, "99"))) == (None, 50_000)
