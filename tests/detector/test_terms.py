import pytest

import tilecar
from tilecar.detector.model_file import load_model, shipped_models
from tilecar.detector.terms import terms_of
from tilecar.files import container


@pytest.mark.parametrize("name", shipped_models())
def test_a_shipped_model_allows_commercial_use_and_credits_its_data(name):
    stated = terms_of(load_model(name))
    assert "commercial use included" in stated["model_terms"]
    assert any("Poznań" in credit for credit in stated["model_credits"])
    assert not any("iSAID" in credit for credit in stated["model_credits"])


@pytest.mark.parametrize("suffix", ["gpkg", "parquet", "geojson"])
def test_every_result_carries_the_models_terms(suffix, town_file, town_labels, tmp_path):
    stated, scan = terms_of(load_model("default")), tmp_path / f"cars.{suffix}"
    tilecar.scan(town_file, scan)
    tilecar.count(scan, output=tmp_path / "count.gpkg")
    tilecar.compare(scan, scan, output=tmp_path / "change.gpkg")
    tilecar.sample(scan, tmp_path / "sample.gpkg", plots=3)
    tilecar.evaluate(scan, town_labels, output=tmp_path / "errors.gpkg")
    for name in ("count", "change", "sample", "errors"):
        recorded = container.items(tmp_path / f"{name}.gpkg")
        assert (recorded["model_terms"], recorded["model_credits"]) == (stated["model_terms"], stated["model_credits"])
