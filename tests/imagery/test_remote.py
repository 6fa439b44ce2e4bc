import logging
import os
import zipfile

import boto3
import pytest
import urllib3

import tilecar
from tilecar.imagery.survey import open_survey

from ..scenery import assert_same_cars, cut_into_files, run, write_raster
from .servers import serve, serve_s3


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def expected(small_file):
    return tilecar.scan(small_file)


@pytest.mark.parametrize("fault", [503, "drop", "hang"])
@pytest.mark.parametrize("where", ["header", "pixels"])
def test_passing_faults_are_retried(fault, where, small_file, expected):
    with serve(small_file.parent, [fault] * (1 if fault == "hang" else 2), int(where == "pixels")) as address:
        assert_same_cars(tilecar.scan(f"{address}/small.tif", read_timeout=1), expected)
        assert urllib3.request("GET", f"{address}/faults-left").status == 400


def test_sidecars_and_archives_over_http(town, expected, tmp_path):
    write_raster(tmp_path / "a.png", town.pixels[:500, :500], town.transform, driver="PNG")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.png", "a.png.aux.xml"):
            archive.write(tmp_path / name, name)
    with serve(tmp_path) as address:
        for name in ("a.png", "a.zip"):
            assert_same_cars(tilecar.scan(f"{address}/{name}"), expected)


def test_a_changed_remote_file_is_noticed(town, tmp_path):
    seen = []
    with serve(tmp_path) as address:
        for side in (200, 300):
            write_raster(tmp_path / "a.tif", town.pixels[:side, :side], town.transform)
            seen += [open_survey(f"{address}/a.tif?token={token}", 0.1).tiles[0] for token in "ab"]
    assert [tile.width for tile in seen] == [200, 200, 300, 300]
    assert seen[0].stamp == seen[1].stamp != seen[2].stamp == seen[3].stamp


def test_credentials_reach_no_output_or_log(town, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    cut_into_files(tmp_path / "in", town.pixels[:500, :1000], town.transform, [], [300])
    with serve(tmp_path / "in", [403] * 200, 600_000) as address:
        urls = [
            f"{address.replace('//', '//me:SECRET@')}/{name}?Signature=SECRET"
            for name in ("0_0.tif", "0_300.tif", "no.tif")
        ]
        result = run("scan", *urls, "-o", tmp_path / "cars.gpkg")
        audit = run("inspect", *urls, "--json")
    assert result.exit_code == 3
    assert "0_300.tif" in result.stderr
    assert "SECRET" not in result.output + audit.output + caplog.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()]


def test_s3_objects_prefixes_and_patterns(town, expected, tmp_path, monkeypatch):
    with serve_s3() as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        s3 = boto3.Session().client("s3")
        s3.create_bucket(Bucket="city")
        for path in cut_into_files(tmp_path, town.pixels[:500, :500], town.transform, [], [222]).iterdir():
            s3.upload_file(path, "city", f"flight 1/{path.name}")
        for source in (
            "s3://city/flight 1",
            "s3://city/fl*/0_*.tif",
            [f"s3://city/flight 1/0_{col}.tif" for col in (0, 222)],
        ):
            assert_same_cars(tilecar.scan(source), expected)
        assert len({open_survey("s3://city/flight 1/0_0.tif", 0.1).tiles[0].stamp for _ in range(2)}) == 1
        with pytest.raises(tilecar.TilecarError, match="s3://nowhere/a/ could not be listed"):
            tilecar.scan("s3://nowhere/a")
