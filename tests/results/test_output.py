import shutil
import sqlite3

import geopandas as gpd
import pytest

import tilecar
from tilecar.results.output import Output

from ..scenery import run, square, write_labels


def refused(*arguments):
    result = run("scan", *arguments)
    assert result.exit_code == 1
    [message] = result.stderr.splitlines()
    return message


def test_an_existing_output_needs_overwrite(small_file, town_scan, tmp_path):
    path = shutil.copy(town_scan, tmp_path)
    assert "--overwrite" in refused(small_file, "-o", path)
    assert run("scan", small_file, "-o", path, "--overwrite").exit_code == 0
    assert len(gpd.read_file(path, layer="cars")) < len(gpd.read_file(town_scan, layer="cars"))


def test_inputs_and_other_peoples_layers_are_never_replaced(small_file, town_scan, tmp_path):
    labels = write_labels(tmp_path / "labels.gpkg", [square(0, 0, 1, 1)], [square(0, 0, 9, 9)])
    added, used = (shutil.copy(town_scan, tmp_path / name) for name in ("added.gpkg", "used.gpkg"))
    gpd.read_file(labels, layer="areas").to_file(added, layer="my notes")
    before = [path.read_bytes() for path in (labels, added, used)]
    assert "areas, cars" in refused(small_file, "-o", labels, "--overwrite")
    assert "my notes" in refused(small_file, "-o", added, "--overwrite")
    assert "also an input" in refused(small_file, "-o", used, "--overwrite", "--aoi", f"{used}|layername=coverage")
    assert [path.read_bytes() for path in (labels, added, used)] == before


@pytest.mark.parametrize(
    ("name", "cause"), [("no/cars.gpkg", "no folder"), ("cars.shp", "must end in"), ("x" * 300 + ".gpkg", "written")]
)
def test_an_unwritable_output_is_refused(name, cause, small_file, tmp_path):
    assert cause in refused(small_file, "-o", tmp_path / name)


@pytest.mark.parametrize("statement", ["PRAGMA journal_mode=WAL", "BEGIN IMMEDIATE"])
def test_a_file_that_is_open_elsewhere_is_left_alone(statement, small_file, town_scan, tmp_path):
    path = shutil.copy(town_scan, tmp_path / "cars.gpkg")
    database = sqlite3.connect(path)
    database.execute(statement)
    cars = database.execute("SELECT count(*) FROM cars").fetchone()
    result = run("scan", small_file, "-o", path, "--overwrite")
    assert (result.exit_code, "cars-2.gpkg" in result.stdout, "is open" in result.stderr) == (0, True, True)
    assert database.execute("SELECT count(*) FROM cars").fetchone() == cars
    database.close()


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    output = Output(tmp_path / "a.csv", [".csv"], overwrite=False)
    (tmp_path / "a.csv").write_text("theirs")
    assert output.write(lambda path: path.write_text("ours")).read_text() == "ours"
    assert (tmp_path / "a.csv").read_text() == "theirs"


def test_demo_says_that_it_is_synthetic_and_writes_its_files(tmp_path):
    result = run("demo", tmp_path / "démo")
    assert "synthetic" in result.stdout
    assert {path.name for path in (tmp_path / "démo").iterdir()} == {"cars.gpkg", "cars.png", "labels.gpkg", "town.tif"}
    assert tilecar.evaluate(tmp_path / "démo/cars.gpkg", tmp_path / "démo/labels.gpkg")["f1"] > 0.97
    assert run("demo", tmp_path / "démo").exit_code == 1
