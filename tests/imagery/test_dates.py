"""A scan knows when its imagery was taken, and never guesses."""

import datetime

import geopandas as gpd
import pytest
import rasterio
import shapely
from affine import Affine

import tilecar
from tilecar.core.dates import parse_date
from tilecar.core.errors import SettingError
from tilecar.files.scan import open_scan

from ..scenery import CRS, run, write_raster


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("2026-04-12T10:30", "2026-04-12T10:30"),
        ("2026:04:12 10:30:05", "2026-04-12T10:30:05"),
        ("20260412103005", "2026-04-12T10:30:05"),
        ("2026-04-12t10:30:05.123+00:00", "2026-04-12T10:30:05Z"),
        ("2026-04-12T10:30+0200", "2026-04-12T10:30+02:00"),
        ("2026/04/12", "2026-04-12"),
        ("2026", "2026"),
        ("2025/2026", "2025/2026"),
        ("2026-05/2026-04-12", "2026-04-12/2026-05"),
        (datetime.date(2026, 4, 12), "2026-04-12"),
    ],
)
def test_a_date_stays_as_exact_as_it_was_given(given, expected):
    assert parse_date(given) == expected


@pytest.mark.parametrize("given", ["12/04/2026", "2026-02-30", "2026-04-12T25:00", "spring", "", "200412"])
def test_what_is_no_date_is_refused(given):
    with pytest.raises(SettingError, match="--date"):
        parse_date(given)


def tagged(town, path, left, **tags):
    write_raster(path, town.pixels[:400, left : left + 400], town.transform @ Affine.translation(left, 0))
    with rasterio.open(path, "r+") as file:
        file.update_tags(**tags)
        return shapely.box(*file.bounds)


def test_the_date_comes_from_the_user_or_else_from_the_files_that_were_scanned(town, tmp_path):
    first = tagged(town, tmp_path / "in/a.tif", 0, ACQUISITION_DATE="2026-04-12", TIFFTAG_COPYRIGHT="© The City")
    tagged(town, tmp_path / "in/b.tif", 400, flight_date="20260414")
    facts = tilecar.scan(tmp_path / "in").attrs["scan"]
    assert (facts["date"], facts["attribution"]) == ("2026-04-12/2026-04-14", ["© The City"])

    tagged(town, tmp_path / "in/c.tif", 800, TIFFTAG_DATETIME="2026:09:01 08:00:00")
    assert tilecar.scan(tmp_path / "in").attrs["scan"]["date"] is None
    aoi = gpd.GeoSeries([first.buffer(-2)], crs=CRS)
    assert tilecar.scan(tmp_path / "in", aoi=aoi).attrs["scan"]["date"] == "2026-04-12"

    assert run("scan", tmp_path / "in/a.tif", "--date", "2026-04-13T10:30", "-o", tmp_path / "c.gpkg").exit_code == 0
    assert open_scan(tmp_path / "c.gpkg").metadata.date == "2026-04-13T10:30"
