import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import geopandas as gpd
import pytest

import tilecar

from ..imagery.services import servers
from ..scenery import needs, write_scan

PYTHON = os.environ.get("QGIS_PYTHON", "/usr/bin/python3")
SCRIPT = Path(__file__).parents[2] / "deploy/qgis/scan_with_tilecar.py"


def in_qgis(folder, *calls):
    environment = {**os.environ, "QT_QPA_PLATFORM": "offscreen", "HOME": str(folder), "PYTHONPATH": ""}
    has_qgis = (
        shutil.which(PYTHON) and not subprocess.run([PYTHON, "-I", "-c", "import qgis"], capture_output=True).returncode
    )
    needs(has_qgis, f"QGIS is not installed for {PYTHON}")
    command = [PYTHON, Path(__file__).with_name("inside.py"), json.dumps(calls, default=str)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout, done.stderr
    seen = json.loads(done.stdout)
    assert seen["warnings"] == []
    assert "Warning 1" not in done.stderr
    return seen["answers"]


def launcher(folder):
    """The script clears PYTHONPATH, so this names the copy of tilecar that is under test."""
    paths = [str(Path(tilecar.__file__).parents[1])]
    path = folder / "tilecar"
    path.write_text(f"#!{sys.executable}\nimport sys\nsys.path[:1] = {paths}\nfrom tilecar.cli import main\nmain()\n")
    path.chmod(0o755)
    return path


def test_every_layer_loads_styled_and_can_be_queried(town, town_file, town_labels, tmp_path):
    cars = tilecar.scan(town_file, scan := tmp_path / "cars.gpkg", min_score=0.99, exclude=town.car_parks[:1])
    tilecar.evaluate(scan, town_labels, tmp_path / "errors.gpkg")
    tilecar.sample(scan, tmp_path / "labels.gpkg", plots=6, seed=0)
    tilecar.count(scan, town.car_parks, tmp_path / "parks.gpkg", capacity="capacity")
    tilecar.count(scan, output=tmp_path / "grid.gpkg", grid=25)
    tilecar.count(scan, town.car_parks.boundary, tmp_path / "streets.gpkg", distance=8)
    other = write_scan(tmp_path / "other.gpkg", town.cars[::2, 0] - (500_000, 5_400_000), {"scanned": town.outline})
    tilecar.compare(scan, other, tmp_path / "change.gpkg", grid=25)
    given = {"streets": town.streets, "car_parks": town.car_parks, "bays": town.bays, "zones": town.car_parks}
    study = tilecar.parking(scan, tmp_path / "study.gpkg", **given)
    tilecar.compare(study, study, tmp_path / "studies.gpkg")
    layers = {
        "cars.gpkg|layername=cars": "Car (city)",
        "cars.gpkg|layername=doubtful": "Doubtful",
        "cars.gpkg|layername=coverage": "Failed",
        "errors.gpkg|layername=matches": "False alarm",
        "labels.gpkg|layername=cars": "Ignored",
        "labels.gpkg|layername=areas": "To check",
        "parks.gpkg|layername=zones": "85% and up",
        "grid.gpkg|layername=zones": "Not observed",
        "streets.gpkg|layername=zones": "Not observed",
        "change.gpkg|layername=zones": "Not observed",
        "change.gpkg|layername=places": "Occupied in both",
        "study.gpkg|layername=cars": "In traffic",
        "study.gpkg|layername=kerbs": "No known spaces",
        "study.gpkg|layername=streets": "85% and up",
        "study.gpkg|layername=car_parks": "Mostly or wholly unseen",
        "study.gpkg|layername=bays": "Free",
        "study.gpkg|layername=zones": "No known spaces",
        "studies.gpkg|layername=kerbs": "Not observed",
    }
    answers = in_qgis(tmp_path, *(["look", f"{tmp_path}/{uri}", '"azimuth_deg" > 45'] for uri in layers))
    for (uri, label), seen in zip(layers.items(), answers, strict=True):
        assert (label in seen["rules"], seen["broken"], seen["painted"][0]) == (True, [], True), uri
    assert answers[0]["painted"] == [True] * 3
    assert 0 < answers[0]["matches"] == (cars.azimuth_deg > 45).sum() < len(cars)
    assert (answers[4]["checkboxes"], answers[5]["checkboxes"]) == (["ignore"], ["checked"])


def test_only_an_edit_makes_a_scan_worth_keeping(small_file, tmp_path):
    names = ["opened.gpkg", "edited.gpkg", "opened.geojson", "edited.geojson"]
    for name in names:
        tilecar.scan(small_file, tmp_path / name)
    calls = [["browse", f"{tmp_path / name}|layername=cars", name.startswith("edited")] for name in names]
    assert in_qgis(tmp_path, *calls) == [True] * 4
    for name in names:
        tilecar.scan(small_file, tmp_path / name, overwrite=True)
    assert {path.name for path in tmp_path.glob("*-*")} == {"edited-kept.gpkg", "edited-kept.geojson"}


def test_the_processing_script_scans_an_extent_and_can_be_cancelled(town_file, town_cars, tmp_path):
    given = {"INPUT": town_file, "COMMAND": launcher(tmp_path), "MODEL": "default"}
    extent = {"EXTENT": "500000,500075,5399920,5400000 [EPSG:32632]", "OUTPUT": tmp_path / "my cars.gpkg"}
    done, cancelled = in_qgis(
        tmp_path,
        ["process", SCRIPT, given | extent, False],
        ["process", SCRIPT, given | {"OUTPUT": tmp_path / "no.gpkg"}, True],
    )
    expected = len(town_cars.centroid.cx[500_000:500_075, 5_399_920:5_400_000])
    assert done["loaded"].get("cars") == expected == len(gpd.read_file(extent["OUTPUT"], layer="cars")), done["log"]
    assert done["progress"]
    assert (cancelled["loaded"], (tmp_path / "no.gpkg").exists()) == ({}, False)


def test_the_processing_script_runs_a_study_of_a_new_scan_or_an_earlier_one(town, town_file, tmp_path):
    town.streets.to_file(streets := tmp_path / "my streets.geojson")
    town.bays.to_file(bays := tmp_path / "layers.gpkg", layer="marked", VERSION="1.3")
    town.car_parks.to_file(bays, layer="parks")
    given = {"COMMAND": launcher(tmp_path), "BAYS": f"{bays}|layername=marked"}
    new = {"INPUT": town_file, "DATE": "2026-04-12", "STREETS": streets, "OUTPUT": tmp_path / "cars.gpkg"}
    earlier = {"SCAN": new["OUTPUT"], "BAYS": f'{given["BAYS"]}|subset="taken"', "STUDY": tmp_path / "study.gpkg"}
    first, second = in_qgis(tmp_path, *(["process", SCRIPT, given | each, False] for each in (new, earlier)))
    cars = len(gpd.read_file(new["OUTPUT"], layer="cars"))
    expected = {"cars": cars, "kerbs": 2 * len(town.streets), "bays": len(town.bays), "coverage": 1}
    assert first["loaded"] == expected, first["log"]
    assert "estimated spaces" in first["log"] and "2026-04-12" in first["log"]
    assert second["loaded"] == {"cars": cars, "bays": town.bays.taken.sum(), "coverage": 1}, second["log"]


def test_the_processing_script_scans_an_extent_of_a_web_layer(town_file, town_cars, tmp_path, monkeypatch):
    monkeypatch.setenv("TILECAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with servers.serve(servers.xyz(servers.Painter(town_file))) as server:
        url = quote(f"{server.address}/{{z}}/{{x}}/{{y}}.png?key=secret", safe="/:")
        given = {"INPUT": f"wms://type=xyz&url={url}&zmax=20&zmin=0", "COMMAND": launcher(tmp_path)}
        extent = {"EXTENT": "500010,500075,5399920,5399990 [EPSG:32632]", "OUTPUT": tmp_path / "cars.gpkg"}
        [done] = in_qgis(tmp_path, ["process", SCRIPT, given | extent, False])
    expected = len(town_cars.centroid.cx[500_010:500_075, 5_399_920:5_399_990])
    assert done["loaded"].get("cars") == pytest.approx(expected, rel=0.1), done["log"]
    assert "secret" not in done["log"]
