import json

import geopandas as gpd
import pytest

import tilecar

from ..scenery import points, run, square, write_labels, write_scan


@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:4326", "EPSG:3857"])
def test_the_scoring_rule(crs, tmp_path):
    found = [(10, 11.4), (10, 9), (30, 11.6), (50, 10), (1, 50), (3, 70), (60, 62.3), (99, 99)]
    #        a hit and a second on one car; too far; a hit; by the edge, twice; on a lorry; by the edge
    cars = [*points([(10, 10), (30, 10), (50, 10), (2, 70), (80, 80)]), square(55, 58, 65, 62)]
    labels = write_labels(tmp_path / "labels.gpkg", cars, [square(0, 0, 100, 100)], crs, ignore=[False] * 5 + [True])
    scan = write_scan(tmp_path / "cars.gpkg", found, crs=crs)
    figures = json.loads(
        run("evaluate", scan, labels, "--json", "-o", tmp_path / "e.gpkg", "--plot", tmp_path / "pr.png").stdout
    )
    assert [figures[key] for key in ("precision", "recall", "f1", "ap", "count_error")] == [0.5, 0.5, 0.5, 0.25, 0]
    assert gpd.read_file(tmp_path / "e.gpkg", layer="matches").outcome.value_counts().to_dict() == {
        "hit": 2,
        "miss": 2,
        "false alarm": 2,
    }
    assert (tmp_path / "pr.png").read_bytes().startswith(b"\x89PNG")


def test_unchecked_areas_are_not_truth(tmp_path):
    scan, areas = (
        write_scan(tmp_path / "cars.gpkg", [(10, 10), (70, 70)]),
        [square(0, 0, 50, 50), square(50, 50, 99, 99)],
    )
    assert (
        tilecar.evaluate(scan, write_labels(tmp_path / "a.gpkg", points([(10, 10)]), areas, checked=[True, None]))["f1"]
        == 1
    )
    with pytest.raises(tilecar.TilecarError, match="no checked polygon"):
        tilecar.evaluate(scan, write_labels(tmp_path / "b.gpkg", points([(10, 10)]), areas, checked=[False, False]))
    with pytest.raises(tilecar.TilecarError, match="None of the checked areas"):
        tilecar.evaluate(scan, write_labels(tmp_path / "c.gpkg", points([(510, 10)]), [square(500, 0, 600, 50)]))


@pytest.mark.parametrize(
    ("name", "least", "was_used"), [("valid", 0.92, True), ("munich", 0.93, False), ("minsk", 0.91, False)]
)
def test_the_default_models_accuracy(name, least, was_used, data, tmp_path):
    tilecar.scan(data / "cars" / name / "images", tmp_path / "cars.gpkg")
    figures = tilecar.evaluate(tmp_path / "cars.gpkg", data / "cars" / name / "labels.gpkg")
    assert figures["f1"] >= least
    assert figures["trained_share"] == was_used
