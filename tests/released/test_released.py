"""What users stored with a release opens, whole. The files show the synthetic town, and are never made again."""

import shutil
from pathlib import Path

import geopandas as gpd
import pytest

import tilecar
from tilecar.core.terms import NON_COMMERCIAL
from tilecar.files import container
from tilecar.files.scan import open_scan

SCANS = ["cars.gpkg", "cars.parquet", "cars.geojson"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("0.1.0"), tmp_path / "0.1.0")


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_opens_in_every_command(name, stored):
    scan = open_scan(path := stored / name)
    assert (scan.metadata.format, scan.metadata.version, scan.metadata.recipe) == (1, "0.1.0", "default")
    assert scan.coverage.geometry[0].equals(open_scan(stored / "cars.gpkg").coverage.geometry[0])
    assert tilecar.count(path).attrs["count"]["cars"] == 172
    assert tilecar.evaluate(path, stored / "labels.gpkg")["f1"] == pytest.approx(0.9502, abs=1e-4)
    assert tilecar.compare(stored / "cars.gpkg", path).attrs["compare"]["places"]["both"] == 172
    assert len(tilecar.sample(path, stored / "new.gpkg", plots=4, seed=0)) == 4
    page = tilecar.report(path, stored / "page.html", source=stored / "town.tif").read_text("utf-8")
    assert ("<b>172</b>" in page, "Sure cars" in page) == (True, True)


def test_a_checked_sample_gives_the_stored_counts(stored):
    counts = tilecar.count(stored / "cars.gpkg", grid=100, labels=stored / "labels.gpkg")
    assert counts.attrs["count"]["cars_corrected"] == pytest.approx(158.1, abs=1)
    assert container.items(stored / "counts.gpkg")["totals"]["cars_corrected"] == 158.1
    assert sorted(gpd.read_file(stored / "counts.gpkg", layer="zones").cars) == sorted(counts.cars)
    assert sorted(tilecar.count(stored / "cars.gpkg", stored / "counts.gpkg").cars) == sorted(counts.cars)


def test_an_adapted_model_finds_its_cars(stored, data):
    model = data.parent / "released/0.1.0/adapted.tilecar"  # its weights' licence keeps it out of the project
    if not model.exists():
        pytest.skip("the released model does not lie beside TILECAR_DATA")
    assert len(tilecar.scan(stored / "negative.tif", stored / "new.gpkg", model=model)) == 171
    assert tilecar.evaluate(stored / "new.gpkg", stored / "truth.gpkg")["f1"] > 0.98
    assert open_scan(stored / "new.gpkg").metadata.model_terms == NON_COMMERCIAL


def test_a_model_adapted_from_a_released_one_is_non_commercial(stored, data):
    model = data.parent / "released/0.1.0/adapted.tilecar"
    if not model.exists():
        pytest.skip("the released model does not lie beside TILECAR_DATA")
    report = tilecar.train(
        stored / "town.tif", stored / "labels.gpkg", stored / "new.tilecar", model=model, terms="Free."
    )
    assert report["terms"] == NON_COMMERCIAL


@pytest.mark.parametrize("name", SCANS)
def test_what_is_made_from_a_released_scan_is_non_commercial(name, stored):
    tilecar.count(stored / name, output=stored / "new.gpkg")
    assert container.items(stored / "new.gpkg")["model_terms"] == NON_COMMERCIAL
    assert "Non-commercial" in tilecar.report(stored / name, stored / "page.html", imagery=False).read_text("utf-8")


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_without_a_seal_may_hold_edits_and_is_kept(name, stored):
    before = (path := stored / name).read_bytes()
    tilecar.scan(stored / "town.tif", path, overwrite=True)
    assert path.with_stem("cars-kept").read_bytes() == before != path.read_bytes()
