import base64
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
import zipfile
from functools import partial

import boto3
import geopandas as gpd
import numpy as np
import pytest
import rasterio

import tilecar
from tilecar.detector.model import Model
from tilecar.synthetic.town import CRS

from ..imagery.services.servers import stac_item
from ..scenery import assert_same_cars, cut_into_files, run, square, write_raster
from .servers import faults, serve, serve_s3


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def expected(small_file):
    return tilecar.scan(small_file)


def zipped(path, *files):
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, file.name)
    return path


@pytest.mark.parametrize("fault", [503, "drop", "hang"])
@pytest.mark.parametrize("where", ["header", "pixels"])
def test_passing_faults_are_retried(fault, where, small_file, expected):
    pending = [fault] * (1 if fault == "hang" else 2)
    with serve(small_file.parent, faults(pending, int(where == "pixels"))) as server:
        cars = tilecar.scan(f"{server.address}/small.tif", read_timeout=4)
    assert (pending, cars.attrs["scan"]["problems"]) == ([], [])
    assert_same_cars(cars, expected)


@pytest.fixture(scope="module")
def jpeg_file(town, tmp_path_factory):
    options = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 95}
    return write_raster(tmp_path_factory.mktemp("jpeg") / "a.tif", town.pixels[:900, :1800], town.transform, **options)


@pytest.mark.parametrize("fault", [None, 503, "drop"])
def test_jpeg_tiles_come_from_a_server_as_from_a_disk(fault, jpeg_file):
    pending = [fault] * 3
    with serve(jpeg_file.parent, faults(pending, jpeg_file.stat().st_size // 2)) as server:
        cars = tilecar.scan(f"{server.address}/a.tif", workers=1)
    assert cars.attrs["scan"]["problems"] == []
    assert_same_cars(cars, tilecar.scan(jpeg_file))
    if fault is None:  # the header once, and the version before and after
        assert sum(each.first == 0 for each in server.requests if each.path == "/a.tif") == 4
    else:
        assert not pending


@pytest.mark.parametrize(("where", "form"), [("header", "plain"), ("pixels", "plain"), ("pixels", "JPEG")])
def test_the_busy_server_of_a_stac_asset_is_given_its_time(where, form, small_file, jpeg_file, tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_MAX_RETRY", "0")
    path, since = jpeg_file if form == "JPEG" else small_file, []

    def decide(request):
        if not since and (where == "header" or request.first):
            since.append(time.monotonic())
        return "busy" if since and time.monotonic() < since[0] + 5 else None

    with serve(path.parent, decide) as server:
        item = stac_item(path, f"{server.address}/{path.name}", "2026") | {"links": []}
        (tmp_path / "item.json").write_text(json.dumps(item))
        cars = tilecar.scan(tmp_path / "item.json", workers=1)
    assert cars.attrs["scan"]["problems"] == []
    assert_same_cars(cars, tilecar.scan(path))


def test_sidecars_and_archives_over_http(town, small_file, expected, tmp_path):
    path = write_raster(tmp_path / "a.png", town.pixels[:500, :500], town.transform, driver="PNG")
    zipped(tmp_path / "a.zip", path, tmp_path / "a.png.aux.xml")
    zipped(tmp_path / "one.zip", small_file)
    with serve(tmp_path) as server:
        for name in ("a.png", "a.zip", "one.zip?Signature=a/b"):
            assert_same_cars(tilecar.scan(f"{server.address}/{name}", read_timeout=float("inf")), expected)


def test_a_geotiff_costs_few_requests_for_sidecars_and_keeps_those_that_it_has(town, town_file, town_cars, tmp_path):
    with serve(town_file.parent) as server:
        assert_same_cars(tilecar.scan(f"{server.address}/town.tif", workers=2), town_cars)
    others = sorted(each.path for each in server.requests if each.path != "/town.tif")
    assert others == ["/town.tif.aux.xml", "/town.tif.msk"]

    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        mask = (np.indices((500, 500))[1] < 250).astype(np.uint8) * 255
        path = write_raster(tmp_path / "a.tif", town.pixels[:500, :500], town.transform, mask=mask)
    with serve(tmp_path) as server:
        assert_same_cars(tilecar.scan(f"{server.address}/a.tif"), tilecar.scan(path))


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("name", ["a.zip", "a.tif", "a.vrt"])
def test_a_refusal_gives_a_clean_message(name, status, tmp_path):
    with serve(tmp_path, lambda request: status) as server, pytest.raises(tilecar.TilecarError) as caught:
        tilecar.scan(f"{server.address.replace('//', '//me:' + 'secret'.upper() + '@')}/{name}?s=a/{'secret'.upper()}")
    assert f"{name} could not be opened" in str(caught.value)
    assert str(status) in str(caught.value)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_file_that_changes_during_a_scan_gives_no_result(is_remote, town, town_cars, tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", town.pixels[::-1], town.transform, tiled=True)
    newer, detect = [write_raster(tmp_path / "b.tif", town.pixels, town.transform, tiled=True)], Model.detect
    monkeypatch.setattr(Model, "detect", lambda *given: (newer and newer.pop().replace(path), detect(*given))[1])
    with serve(tmp_path) as server:
        source = f"{server.address}/a.tif" if is_remote else path
        with pytest.raises(tilecar.TilecarError, match=r"a\.tif changed during the scan"):
            tilecar.scan(source, tmp_path / "cars.gpkg", workers=1)
        assert not (tmp_path / "cars.gpkg").exists()
        assert_same_cars(tilecar.scan(source, tmp_path / "cars.gpkg"), town_cars)


BASIC = "Basic " + base64.b64encode(b"me:word").decode()
GUARDS = {
    "a new signature": ({}, lambda request: True),
    "a header": ({"GDAL_HTTP_HEADERS": "X-Key: word"}, lambda request: request.headers["X-Key"] == "word"),
    "a password": ({"GDAL_HTTP_USERPWD": "me:word"}, lambda request: request.headers["Authorization"] == BASIC),
    "a proxy": ({"GDAL_HTTP_PROXY": "{address}"}, lambda request: request.path.startswith("http://127.0.0.1:9/")),
}


@pytest.mark.filterwarnings("ignore::tilecar.IncompleteScanWarning")
@pytest.mark.parametrize("guard", GUARDS)
def test_a_remote_scan_resumes_under_the_settings_that_it_reads_with(guard, town, town_cars, tmp_path):
    (options, admits), mended = GUARDS[guard], []
    cut_into_files(tmp_path, town.pixels, town.transform, [], [2000], tiled=True)

    def decide(request):
        return None if admits(request) and (mended or "0_2000" not in request.path or not request.first) else 403

    with serve(tmp_path, decide) as server:
        address = "http://127.0.0.1:9" if guard == "a proxy" else server.address
        with rasterio.Env(**{key: value.format(address=server.address) for key, value in options.items()}):
            for token in "ab":
                urls = [f"{address}/0_{col}.tif?token={token}" for col in (0, 2000)]
                cars = tilecar.scan(urls, tmp_path / "cars.gpkg", chunk_size=1)
                mended.append(True)
    assert all(map(admits, server.requests))
    assert cars.attrs["scan"]["chunks_resumed"] == 2
    assert_same_cars(cars, town_cars)


def test_credentials_reach_no_output_or_log(town, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    cut_into_files(tmp_path / "in", town.pixels[:500, :1000], town.transform, [], [300])
    with serve(tmp_path / "in", faults([403] * 9999, 600_000)) as server:
        urls = [
            f"{server.address.replace('//', '//me:SECRET@')}/{name}?Signature=SECRET/SECRET"
            for name in ("0_0.tif", "0_300.tif", "no.tif")
        ]
        result = run("scan", *urls, "-o", tmp_path / "cars.gpkg")
        audit = run("inspect", *urls, "--json")
    assert result.exit_code == 3
    assert "0_300.tif" in result.stderr
    assert "SECRET" not in result.output + audit.output + caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")
@pytest.mark.parametrize("stalls_at", ["town.tif", "town.tif.aux.xml", "pixels"])
def test_ctrl_c_ends_a_scan_of_a_stalled_server(stalls_at, town_file, tmp_path):
    stalled = threading.Event()

    def decide(request):
        if request.path.endswith(stalls_at) or (stalls_at == "pixels" and request.first > 5_000_000):
            return stalled.set() or "hang"

    with serve(town_file.parent, decide) as server:
        command = [sys.executable, "-m", "tilecar", "scan", f"{server.address}/town.tif", "-o", tmp_path / "cars.gpkg"]
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
            try:
                assert stalled.wait(60)
                process.send_signal(signal.SIGINT)
                assert "Traceback" not in process.communicate(timeout=5)[1]
            finally:
                process.kill()
    assert process.returncode == 1
    assert not (tmp_path / "cars.gpkg").exists()


def test_s3_objects_prefixes_patterns_and_zips(town, small_file, expected, tmp_path, monkeypatch):
    with serve_s3() as address:
        s3 = boto3.Session().client("s3", endpoint_url=address)
        s3.create_bucket(Bucket="city")
        for path in cut_into_files(tmp_path / "cut", town.pixels[:500, :500], town.transform, [], [222]).iterdir():
            s3.upload_file(path, "city", f"flight 1/{path.name}")
        s3.upload_file(zipped(tmp_path / "a.zip", small_file), "city", "zipped/a.zip")
        with rasterio.Env(AWS_S3_ENDPOINT=address):
            assert_same_cars(tilecar.scan("s3://city/zipped/a.zip"), expected)
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        objects = [f"s3://city/flight 1/0_{col}.tif" for col in (0, 222)]
        for source in ("s3://city/flight 1", "s3://city/fl*/0_*.tif", objects, "s3://city/zipped/"):
            assert_same_cars(tilecar.scan(source), expected)
        with pytest.raises(tilecar.TilecarError, match="s3://nowhere/a/ could not be listed: NoSuchBucket"):
            tilecar.scan("s3://nowhere/a")


@pytest.mark.parametrize("second_page", [b"<ListBucketResult></ListBucketResult>", 403])
def test_a_listing_keeps_the_settings_and_is_never_cut_short(second_page, town, expected, tmp_path, monkeypatch):
    write_raster(tmp_path / "store/city/flight/a.tif", town.pixels[:500, :500], town.transform)
    first_page = (
        b"<ListBucketResult><Prefix>flight/</Prefix><IsTruncated>true</IsTruncated><NextMarker>a</NextMarker>"
        b"<Contents><Key>flight/a.tif</Key><Size>%d</Size></Contents></ListBucketResult>"
    ) % (tmp_path / "store/city/flight/a.tif").stat().st_size

    def decide(request):
        return None if "prefix=" not in request.path else second_page if "marker=" in request.path else first_page

    with serve(tmp_path, decide) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"{server.address}/store/")
        monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
        if second_page == 403:
            with pytest.raises(tilecar.TilecarError, match="could not be listed"):
                tilecar.scan("s3://city/flight/")
        else:
            assert_same_cars(tilecar.scan("s3://city/flight/"), expected)
    assert {request.headers["x-amz-request-payer"] for request in server.requests} == {"requester"}
    assert all(request.path.startswith("/store/city") for request in server.requests)


def test_vector_files_are_fetched_with_the_same_settings(town_scan, town_cars, tmp_path):
    shutil.copy(town_scan, tmp_path / "cars.gpkg")
    zones = gpd.GeoDataFrame({"name": ["Süd"]}, geometry=[square(0, -200, 300, 0)], crs=CRS)
    zones.to_file(tmp_path / "zones.shp")
    with serve(tmp_path, lambda request: None if request.headers["X-Key"] == "word" else 403) as server:
        address = server.address.replace("//", "//me:SECRET@")
        command = "count", f"{address}/cars.gpkg?s=SECRET", "--zones", f"{address}/zones.shp", "-o", tmp_path / "a.csv"
        refused = run(*command)
        with rasterio.Env(GDAL_HTTP_HEADERS="X-Key: word"):
            counted = run(*command)
    assert (refused.exit_code, counted.exit_code) == (1, 0)
    assert "cars.gpkg could not be fetched" in refused.stderr
    assert "403" in refused.stderr
    assert "SECRET" not in refused.output + counted.output
    assert f"Süd,{len(town_cars)}," in (tmp_path / "a.csv").read_text("utf-8")


def test_a_vector_file_that_breaks_off_is_refused(town_scan, tmp_path):
    (tmp_path / "zones.csv").write_text("WKT\n" + '"POLYGON ((9 48, 9 49, 10 49, 9 48))"\n' * 1000)
    with serve(tmp_path, lambda request: "drop") as server, pytest.raises(tilecar.TilecarError, match="not be fetched"):
        tilecar.count(town_scan, f"{server.address}/zones.csv")
