import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio

import tilecar
from tilecar.files import container, tables

from ..imagery.services import servers
from ..scenery import CRS, EAST, NORTH, points, run, square, write_labels, write_raster
from .survey import ask, cars_of, finish, first_with_cars, marks, new_car, plots


def opened(labels, **options):
    return tilecar.check(labels, browser=False, wait=False, **options)


def test_it_answers_only_its_own_page(draw):
    labels = draw(4)
    before = labels.read_bytes()
    with opened(labels) as page:
        address, plot = urlsplit(page.url), first_with_cars(page)
        root, body = f"http://{address.netloc}", {"version": plot["version"], "changes": []}
        assert page._server.socket.getsockname()[0] == "127.0.0.1"
        assert ask(page, "", Origin=root)[0] == ask(page, "", Host=f"localhost:{address.port}")[0] == 200
        for route, sent in (("", None), ("sample", None), (plot["picture"], None), (f"plots/{plot['id']}", body)):
            assert ask(page, f"{root}/{route}", sent)[0] == 403
            assert ask(page, f"{root}/{'x' * 32}/{route}", sent)[0] == 403
            assert ask(page, route, sent, Host=f"example.invalid:{address.port}")[0] == 403
            for origin in ("http://example.invalid", "null", "http://127.0.0.1:1"):
                assert ask(page, route, sent, Origin=origin)[0] == 403
        for route in ("labels.gpkg", "../labels.gpkg", "%2e%2e/server.py", "../server.py", "/etc/passwd", "stop"):
            assert ask(page, route)[0] == 404
        for odd in (b"{", [], {"version": ""}, body | {"changes": [new_car(plot) | {"x": float("nan")}]}):
            assert ask(page, f"plots/{plot['id']}", odd)[0] == 400
    assert labels.read_bytes() == before
    with opened(labels) as again:
        assert urlsplit(again.url).path != address.path


def test_all_else_in_the_file_is_kept(draw):
    labels = draw(4)
    gpd.GeoDataFrame({"note": ["mine"]}, geometry=[square(0, 0, 1, 1)], crs=CRS).to_file(labels, layer="notes")
    items, layers, areas = container.items(labels), container.tables(labels), plots(labels)
    with opened(labels) as page:
        plot = first_with_cars(page)
        gone, lorry, *_ = cars_of(plot)
        assert finish(page, plot, gone | {"kind": "none"}, lorry | {"kind": "lorry"}, new_car(plot))["saved"]
    assert (container.items(labels), container.tables(labels)) == (items, layers)
    assert plots(labels).drop(columns="checked").equals(areas.drop(columns="checked"))
    cars = gpd.read_file(labels, layer="cars")
    assert pyogrio.read_info(labels, "cars")["features"] == len(cars)
    [added] = cars.geometry[cars.score.isna()]
    assert len(gpd.read_file(labels, layer="cars", bbox=added.buffer(0.01).bounds)) == 1  # the index knows it
    with closing(sqlite3.connect(labels)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_edits_in_a_file_that_is_open_as_in_qgis_are_seen_and_kept(draw, monkeypatch):
    labels = draw(4)
    program = "import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], isolation_level=None)\n"
    program += "for line in sys.stdin: print(db.execute(line).fetchall(), flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with opened(labels) as page, subprocess.Popen([sys.executable, "-c", program, labels], **pipes) as other:

        def execute(statement):
            print(statement, file=other.stdin)
            return other.stdout.readline()

        execute("PRAGMA journal_mode = WAL")
        plot, revision, count = first_with_cars(page), ask(page, "sample")[1]["revision"], len(marks(labels)[0])
        execute(f"DELETE FROM cars WHERE fid = {cars_of(plot)[0]['id']}")
        assert ask(page, "sample")[1]["revision"] != revision
        assert finish(page, plot, new_car(plot)) == {"saved": False}

        plot = ask(page, f"plots/{plot['id']}")[1]
        monkeypatch.setattr(tables, "_PATIENCE_MS", 50)
        execute("BEGIN IMMEDIATE")
        assert "locked by another program" in finish(page, plot, new_car(plot))["error"]
        execute("COMMIT")
        assert finish(page, plot, new_car(plot)) == {"saved": True}
        assert finish(page, plot, new_car(plot)) == {"saved": False}  # sent twice
        assert execute("SELECT count(*) FROM cars").strip() == f"[({count},)]"


def test_a_kill_in_the_middle_of_a_save_leaves_the_plot_as_it_was(draw):
    labels = draw(4)
    stored = marks(labels)[0]
    program = """
import os, pathlib, sys
from tilecar.files.tables import transaction
with transaction(pathlib.Path(sys.argv[1]), writing=True) as database:
    database.execute("PRAGMA cache_size = 1")  # so that the changes reach the file
    database.execute("DELETE FROM cars")
    database.execute("UPDATE areas SET checked = 1, model = hex(zeroblob(50000))")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", program, labels]).returncode == 9
    assert Path(f"{labels}-journal").exists()
    with opened(labels) as page:
        assert page.progress.checked == 0
    assert (marks(labels)[0] == stored).all()


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:31467"])
def test_a_file_saved_again_in_another_crs_gets_its_clicks_in_the_same_place(draw, survey_imagery, tmp_path, crs):
    labels, saved = draw(4), tmp_path / "saved again.gpkg"
    cars, areas = (gpd.read_file(labels, layer=name).to_crs(crs) for name in ("cars", "areas"))
    cars[["geometry"]].to_file(saved, layer="Cars", promote_to_multi=True, spatial_index=False)
    areas.assign(checked="false").rename(columns=str.upper).set_geometry("GEOMETRY").to_file(saved, layer="Areas")
    with opened(saved, source=survey_imagery) as page:
        plot = first_with_cars(page)
        assert finish(page, plot, new_car(plot, 3, 4) | {"kind": "lorry"})["saved"]
        assert page.progress.checked == 1
    west, _, _, north = plots(labels).set_index("fid").geometry[plot["id"]].bounds
    cars = gpd.read_file(saved, layer="Cars").to_crs(CRS)
    assert cars[cars.ignore == 1].get_coordinates().to_numpy() - (EAST, NORTH) == pytest.approx(
        np.array([[west + 3, north - 4]]), abs=0.02
    )


def test_a_bundle_serves_on_another_machine(survey, town, tmp_path):
    (here := tmp_path / "here").mkdir()
    scan = survey.write_scan(here / "cars.gpkg", survey.write_imagery(here / "survey.tif", town))
    (sent := tmp_path / "sent").mkdir()
    tilecar.sample(scan, sent / "labels.gpkg", plots=8, size=25, seed=0, bundle=sent / "plots.zip")
    with opened(sent / "labels.gpkg") as page:
        expected = first_with_cars(page)
    shutil.rmtree(here)
    with opened(sent / "labels.gpkg") as page:
        assert first_with_cars(page) == expected
        assert ask(page, expected["picture"])[1].startswith(b"\xff\xd8")
        for each in ask(page, "sample")[1]["plots"]:
            assert finish(page, ask(page, f"plots/{each['id']}")[1])["saved"]
        assert ask(page, "sample")[1]["estimate"]["cars"] > 100
        assert "bundle holds only" in ask(page, "more", {})[1]["error"]
    (sent / "plots.zip").rename(moved := tmp_path / "moved.zip")
    assert "--source" in run("check", sent / "labels.gpkg", "--no-browser").output
    with opened(sent / "labels.gpkg", source=moved) as page:
        assert page.progress.checked == 8


def test_a_plot_that_the_imagery_lacks_cannot_be_finished(draw, survey_imagery, tmp_path):
    labels = draw(30)
    with rasterio.open(survey_imagery) as whole:
        part = write_raster(tmp_path / "west.tif", whole.read()[..., :600].transpose(1, 2, 0), whole.transform)
    table = plots(labels)
    with opened(labels, source=part) as page:
        for plot in table.groupby(table.bounds.minx).head(1).itertuples():
            answer = ask(page, f"plots/{plot.fid}")[1]
            assert ("does not show" in answer.get("error", "")) == (plot.geometry.bounds[2] > 60)


def test_a_released_sample_opens(tmp_path):
    released = Path(__file__).parents[1] / "released/0.1.0"
    labels = shutil.copy(released / "labels.gpkg", tmp_path)
    assert "does not say where its imagery is" in run("check", labels, "--no-browser").output
    with opened(labels, source=released / "town.tif") as page:
        plot = first_with_cars(page)
        assert finish(page, plot, new_car(plot))["saved"]
        assert "count --labels" in ask(page, "sample")[1]["remark"]
    assert tilecar.count(released / "cars.gpkg", labels=labels).attrs["count"]["cars_corrected"] > 158.5


def test_what_cannot_be_checked_is_refused(draw, survey_scan, tmp_path):
    (tmp_path / "text.gpkg").write_text("text")
    outlines = write_labels(tmp_path / "a.gpkg", [square(1, 1, 3, 5)], [square(0, 0, 9, 9)], checked=[True])
    unticked = write_labels(tmp_path / "b.gpkg", points([1, 1]), [square(0, 0, 9, 9)])
    causes = {
        tmp_path / "absent.gpkg": "cannot be read",
        tmp_path / "text.gpkg": "not a GeoPackage",
        survey_scan: "no layer 'areas'",
        outlines: "as outlines",
        unticked: "no column 'checked'",
    }
    for path, cause in causes.items():
        result = run("check", path, "--no-browser")
        assert (result.exit_code, path.name in result.output, cause in result.output) == (1, True, True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot be used" in run("check", draw(4), "--no-browser", "--port", taken.getsockname()[1]).output


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_the_command_opens_the_browser_and_ends_with_the_progress(draw):
    program = "import webbrowser, tilecar.cli; webbrowser.open = lambda url: print(url, flush=True); tilecar.cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", program, "check", draw(4)], stdout=subprocess.PIPE, text=True
    ) as process:
        printed = process.stdout.readline() + process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert printed.count("http://127.0.0.1:") == 2
        assert "0 of 4 plots are checked" in process.stdout.read()
    assert process.returncode == 0


def test_a_web_service_serves_from_the_scans_cache(survey_imagery, tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    district = gpd.GeoSeries([square(10, 70, 60, 120)], crs=CRS)
    with servers.serve(servers.xyz(servers.Painter(survey_imagery))) as service:
        tilecar.scan(
            f"{service.address}/{{z}}/{{x}}/{{y}}.png?key=secret", tmp_path / "cars.gpkg", aoi=district, workers=1
        )
        asked = len(service.requests)
        tilecar.sample(tmp_path / "cars.gpkg", tmp_path / "labels.gpkg", plots=4, size=25, seed=0)
        with opened(tmp_path / "labels.gpkg") as page:
            assert ask(page, "more", {})[1] == {}
            for each in ask(page, "sample")[1]["plots"]:
                plot = ask(page, f"plots/{each['id']}")[1]
                assert len(ask(page, plot["picture"])[1]) > 5000
                assert finish(page, plot)["saved"]
            assert page.progress.checked == 9
        assert len(service.requests) == asked
