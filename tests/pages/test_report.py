import base64
import gzip
import html
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import tilecar
from tilecar.files.scan import Centres
from tilecar.pages.report import of_scan, page, rows, wording

from ..scenery import CRS, EAST, NORTH, points, run, square, write_scan
from ..study.made_scans import write_scored


def text_of(path):
    """Return what a page says without running its script."""
    bare = re.sub(r"<(script|style)\b.*?</\1>", "", path.read_text("utf-8"), flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", bare)).split())


def packed_in(path):
    return gzip.decompress(
        base64.b64decode(re.search(r'id="packed"[^>]*>([^<]*)', path.read_text("utf-8"))[1])
    ).decode()


def test_it_states_what_the_scan_records(survey, survey_imagery, tmp_path):
    recorded = {
        "date": "2026-04-12T10:30",
        "attribution": ["© The Survey"],
        "model_terms": "Free for all.",
        "model_credits": ["Open data"],
        "model_accuracy": "It found 97 in 100.",
    }
    scan = survey.write_scan(tmp_path / "cars.gpkg", survey_imagery, **recorded)
    tilecar.count(scan, output=tmp_path / "count.gpkg", grid=50)
    tilecar.compare(scan, scan, tmp_path / "change.gpkg", grid=50)
    for name in ("cars", "count", "change"):
        output = tmp_path / f"{name}.html"
        run("report", tmp_path / f"{name}.gpkg", "-o", output, "--title", "Old Town", "--credit", "© The Streets")
        text = text_of(output)
        assert text.index("Old Town") < text.index("Sunday 12 April 2026 at 10:30") < text.index("not seen")
        for said in ("© The Survey", "© The Streets", "Free for all.", "Open data", "It found 97 in 100."):
            assert said in text
        assert "data:image/jpeg" in output.read_text("utf-8")


def test_sure_cars_are_sure_and_imagery_can_be_declined(survey_scan, tmp_path):
    source = tilecar.report(survey_scan, tmp_path / "with.html").read_text("utf-8")
    sure, doubtful = (re.findall(r">([\d.]+)</figure>", part) for part in source.split("Doubtful cars"))
    assert len(sure) == len(doubtful) == 16
    assert min(map(float, sure)) >= 0.9
    assert run("report", survey_scan, "-o", tmp_path / "without.html", "--no-imagery").exit_code == 0
    assert "data:image" not in (tmp_path / "without.html").read_text("utf-8")


def test_missing_imagery_is_an_error_only_if_it_was_named(survey, tmp_path, caplog):
    scan = survey.write_scan(tmp_path / "cars.gpkg", tmp_path / "gone.tif")
    assert "161 cars" in text_of(tilecar.report(scan, tmp_path / "report.html"))
    assert "has no imagery" in caplog.text
    with pytest.raises(tilecar.TilecarError, match="--source"):
        tilecar.report(scan, tmp_path / "other.html", source=tmp_path / "gone too.tif")


def test_local_paths_stay_out(survey_imagery, tmp_path):
    (folder := tmp_path / "A private folder").mkdir()
    (broken := folder / "broken.tif").write_bytes(survey_imagery.read_bytes()[:2_000_000])
    with pytest.warns(tilecar.IncompleteScanWarning):
        tilecar.scan(broken, folder / "cars.gpkg", workers=1)
    zones = {"path": [str(folder / "a.shp"), str(folder / "b.shp")]}
    gpd.GeoDataFrame(zones, geometry=[square(0, 0, 70, 125), square(70, 0, 150, 125)], crs=CRS).to_file(
        folder / "z.gpkg"
    )
    tilecar.count(folder / "cars.gpkg", folder / "z.gpkg", folder / "count.gpkg")
    tilecar.parking(folder / "cars.gpkg", folder / "study.gpkg", car_parks=folder / "z.gpkg")
    for name in ("cars", "count", "study"):
        report = tilecar.report(folder / f"{name}.gpkg", folder / f"{name}.html")
        said = text_of(report) + packed_in(report)
        assert ("could not be read" in said, "broken.tif" in said) == (True, True)
        assert ("private" in said + report.read_text("utf-8"), tmp_path.name in said) == (False, False)


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("/home/A Client/b.tif could not be read: I/O error", "b.tif could not be read: I/O error"),
        (r"C:\Users\A Client\b.tif is cut short", "b.tif is cut short"),
        ("A Client/b.vrt failed: /mnt/A Client/c.tif is gone", "c.tif is gone"),
    ],
)
def test_a_message_loses_its_folders(message, kept):
    assert wording.without_paths(message) == kept


def test_a_date_is_as_exact_as_it_is_known():
    assert wording.date("2026/2027-03") == "2026 to March 2027"
    assert wording.date("2026-04-13T08:05:59+02:00") == "Monday 13 April 2026 at 08:05 UTC+02:00"


def test_only_a_column_of_names_is_passed_on():
    own = pd.DataFrame({"ward_id": [7.0, None], "owner_name": ["A", "A"], "Name": [" North ", None]})
    assert rows.names_of(own, "zone").tolist() == ["North", "Zone 2"]
    assert rows.names_of(own.drop(columns="Name"), "zone").tolist() == ["Zone 7", "Zone 2"]


def test_a_million_cars_over_noisy_imagery_fit(survey_imagery, tmp_path, monkeypatch):
    scan = write_scored(tmp_path / "cars.gpkg", [], 1, square(0, 0, 40_000, 40_000), sources=[str(survey_imagery)])
    rng = np.random.default_rng(0)
    cars = Centres(rng.uniform(0, 40_000, (1_000_000, 2)) + np.array([EAST, NORTH]), np.full(1_000_000, 0.5))
    monkeypatch.setattr(
        of_scan.Scan,
        "centres",
        lambda self, layer, wkt: cars if layer == "cars" else Centres(np.empty((0, 2)), np.empty(0)),
    )
    noise = rng.integers(0, 256, (516, 516, 3), np.uint8)
    monkeypatch.setattr("tilecar.pages.report.pictures._piece", lambda *_: (noise, [0, 0, 1, 0, 0, 1]))
    report = tilecar.report(scan, tmp_path / "report.html")
    assert 8e6 < report.stat().st_size < 15e6
    assert len(json.loads(packed_in(report))["layers"][-1]["groups"][0]["moves"][0]) > 999_900
    assert "1,000,000 cars" in text_of(report)


def test_layers_coarsen_until_they_fit(tmp_path, monkeypatch):
    scan = write_scan(tmp_path / "cars.gpkg", np.random.default_rng(0).uniform(0, 100, (300, 2)))
    edge = np.column_stack([np.arange(0, 100, 0.25), np.random.default_rng(0).uniform(90, 95, 400)])
    wiggles = shapely.Polygon(points([(0, 0), *edge, (100, 0)]))
    count = tilecar.count(scan, gpd.GeoDataFrame(geometry=[wiggles], crs=CRS), tmp_path / "count.gpkg")
    fine = json.loads(packed_in(tilecar.report(count, tmp_path / "fine.html")))
    monkeypatch.setattr(page, "_MOST_PACKED", 700)
    coarse = json.loads(packed_in(tilecar.report(count, tmp_path / "coarse.html")))
    assert (fine["step"], coarse["step"] > 0.1, coarse["sheets"]) == (0.1, True, fine["sheets"])


def test_a_released_count_has_its_interval(tmp_path):
    text = text_of(tilecar.report(Path(__file__).parents[1] / "released/0.1.0/counts.gpkg", tmp_path / "report.html"))
    assert "158 cars 95% interval: 153 to 163" in text
    assert "does not record which model" in text


def test_what_has_no_report_is_refused(survey_scan, draw, tmp_path):
    tilecar.count(survey_scan, output=tmp_path / "count.csv", grid=50)
    tilecar.count(survey_scan, output=tmp_path / "edited.gpkg", grid=50)
    with closing(sqlite3.connect(tmp_path / "edited.gpkg")) as database, database:
        database.execute("DELETE FROM zones WHERE fid = 2")
    causes = {
        draw(4): "holds labels",
        tmp_path / "count.csv": "is a table",
        tmp_path / "edited.gpkg": "has been edited",
    }
    for path, cause in (causes | {tmp_path / "absent.gpkg": "exist"}).items():
        result = run("report", path, "-o", tmp_path / "report.html")
        assert (result.exit_code, path.name in result.output, cause in result.output) == (1, True, True)
    with pytest.raises(tilecar.TilecarError, match=r"with a \.gpkg output"):
        tilecar.report(tilecar.count(survey_scan), tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()


def test_figures_left_in_the_zones_by_an_earlier_count_are_not_taken_for_this_ones(survey_scan, tmp_path):
    stale = {"cars_corrected": 777.0, "cars_low": 700.0, "cars_high": 800.0, "occupancy": 0.77}
    zones = gpd.GeoDataFrame([stale] * 2, geometry=[square(0, 0, 70, 125), square(70, 0, 150, 125)], crs=CRS)
    text = text_of(tilecar.report(tilecar.count(survey_scan, zones, tmp_path / "count.gpkg"), tmp_path / "report.html"))
    assert ("161 cars" in text, "777" in text, "77%" in text) == (True, False, False)


@pytest.mark.parametrize("side_m", [3000, 60_000])
def test_the_imagery_of_a_large_scan_is_reduced(survey_imagery, tmp_path, side_m):
    scan = write_scored(tmp_path / "cars.gpkg", [], 1, square(0, 0, side_m, side_m), sources=[str(survey_imagery)])
    assert 1 <= tilecar.report(scan, tmp_path / "report.html").read_text("utf-8").count("data:image/jpeg") <= 4
