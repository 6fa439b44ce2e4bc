import json
import re
from pathlib import Path

import geopandas as gpd
import pytest

import tilecar
from benchmarks.accuracy import labelled_set
from tilecar.detector.model_file import shipped_models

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


def published_f1():
    """The model card's figures. The papers' models take minutes on the larger sets, so those are left out for them."""
    model, card = None, (Path(__file__).parents[2] / "docs/model-card.md").read_text("utf-8")
    for named, name, f1 in re.findall(r"^\| (?:`(\w+)` )?\| `(valid|munich|minsk|sydney)` \| (0\.\d+) \|", card, re.M):
        if (model := named or model) == "default" or name in ("munich", "minsk"):
            yield model, name, float(f1)


def test_the_model_card_gives_a_figure_for_every_model():
    assert {model for model, _, _ in published_f1()} == set(shipped_models())


@pytest.mark.parametrize(("model", "name", "f1"), list(published_f1()))
def test_accuracy_is_as_published(model, name, f1, data):
    source, labels = labelled_set(name)
    figures = tilecar.evaluate(tilecar.scan(source, model=model), labels)
    assert figures["f1"] == pytest.approx(f1, abs=0.01)
    assert figures["trained_share"] == 0
