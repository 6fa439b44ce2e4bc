import json
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely

import tilecar
from tilecar.core import boxes
from tilecar.files.scan import open_scan
from tilecar.imagery.read.reader import Reader
from tilecar.study.pairing import pair_up
from tilecar.synthetic.town import CRS

from ..scenery import area_by_status, assert_same_cars, centres, square, write_raster


def test_boxes_have_the_true_size_and_azimuth(town, town_cars):
    found, drawn = pair_up(centres(town_cars), town.cars[:, 0], 0.5)
    assert len(found) >= 0.99 * len(town.cars)
    assert len(found) >= 0.97 * len(town_cars)
    turn = town_cars.azimuth_deg.to_numpy()[found] - (90 - np.degrees(boxes.angles(town.cars[drawn])))
    assert np.quantile(np.abs((turn + 90) % 180 - 90), 0.95) < 6
    assert town_cars.azimuth_deg.between(0, 180, "left").all()
    sizes = town_cars[["length_m", "width_m"]].to_numpy()
    assert np.median(np.abs(sizes[found] - boxes.sizes(town.cars[drawn]))) < 0.3
    assert town_cars.area.to_numpy() == pytest.approx(sizes.prod(1), rel=0.01)


def test_the_file_holds_the_layers_and_how_they_were_made(town, town_file, town_scan, town_cars):
    assert list(pyogrio.list_layers(town_scan)[:, 0]) == ["cars", "doubtful", "coverage", "layer_styles"]
    cars = gpd.read_file(town_scan, layer="cars")
    assert list(cars) == ["score", "length_m", "width_m", "azimuth_deg", "source", "geometry"]
    assert_same_cars(cars, town_cars)
    assert set(cars.source) == {str(town_file)}
    assert area_by_status(town_scan) == pytest.approx({"scanned": town.outline.area})
    recorded = open_scan(town_scan).metadata
    assert (recorded.format, recorded.version, recorded.sources) == (1, tilecar.__version__, [str(town_file)])
    assert len(recorded.model) == 16
    assert sorted(path.name for path in town_scan.parent.glob("*town-cars*")) == ["town-cars.gpkg"]


def test_the_threshold_only_moves_cars_between_layers(data, tmp_path):
    layers = {}
    for score in (0.3, 0.9):
        tilecar.scan(data / "imagery/banepa.tif", path := tmp_path / f"{score}.gpkg", min_score=score)
        cars, doubtful = layers[score] = [gpd.read_file(path, layer=name) for name in ("cars", "doubtful")]
        assert cars.score.min() >= score > doubtful.score.max()
        assert doubtful.score.min() >= 0.05
    low, high = ([shape.wkb for layer in layers[score] for shape in layer.geometry] for score in layers)
    assert low == high


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet", ".geojson"])
def test_an_image_without_cars_gives_a_valid_empty_layer(suffix, town, tmp_path):
    field = np.random.default_rng(0).normal((90, 120, 70), 3, (300, 300, 3)).astype(np.uint8)
    cars = tilecar.scan(write_raster(tmp_path / "field.tif", field, town.transform), path := tmp_path / f"cars{suffix}")
    assert (len(cars), cars.crs) == (0, CRS)
    assert tilecar.count(path).cars.tolist() == [0]
    if suffix == ".gpkg":
        assert pyogrio.read_info(path, layer="cars")["geometry_type"] == "Polygon"


@pytest.mark.parametrize("suffix", [".parquet", ".geojson"])
def test_other_formats_keep_word_of_failed_ground(suffix, town, tmp_path):
    path = write_raster(tmp_path / "town.tif", town.pixels, town.transform, tiled=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.warns(tilecar.IncompleteScanWarning):
        cars = tilecar.scan(path, output := tmp_path / f"cars{suffix}")
    again = gpd.read_parquet(output) if suffix == ".parquet" else gpd.read_file(output)
    assert centres(again) == pytest.approx(centres(cars), abs=0.01)
    facts = again.attrs["tilecar"] if suffix == ".parquet" else json.loads(output.read_bytes())["tilecar"]
    assert "town.tif" in facts["problems"][0]
    assert tilecar.count(output, grid=20).cars.isna().any()


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_aoi_and_exclude_filter_the_full_scan(crs, town, town_file, town_cars, tmp_path):
    aoi, exclude = square(20, -120, 200, -20).buffer(5), square(30, -60, 100, -30)
    for name, shape in (("aoi.shp", aoi), ("exclude.geojson", exclude)):
        gpd.GeoSeries([shape], crs=CRS).to_crs(crs).to_file(tmp_path / name)
    found = tilecar.scan(
        town_file, tmp_path / "cars.gpkg", aoi=tmp_path / "aoi.shp", exclude=tmp_path / "exclude.geojson"
    )
    assert_same_cars(found, town_cars[town_cars.centroid.within(aoi - exclude)].reset_index(drop=True))
    wanted = (aoi - exclude).area
    expected = {"scanned": wanted, "excluded": town.outline.area - wanted}
    assert area_by_status(tmp_path / "cars.gpkg") == pytest.approx(expected, rel=1e-3)


def test_unwanted_ground_is_not_read(town_file, monkeypatch):
    reads, read = [], Reader.read
    monkeypatch.setattr(
        Reader, "read", lambda *given: reads.append(max(given[2].width, given[2].height)) or read(*given)
    )
    tilecar.scan(town_file)
    everything = len(reads)
    tilecar.scan(town_file, aoi=gpd.GeoSeries([square(20, -100, 40, -80)], crs=CRS))
    tilecar.scan(town_file, exclude=gpd.GeoSeries([square(-500, -500, 500, 500) - square(20, -100, 40, -80)], crs=CRS))
    is_block = np.array(reads) > 100  # the others are the patches by which each scan judges the imagery
    assert (is_block[:everything].sum(), is_block.sum()) == (4, 6)
    assert (~is_block[:everything]).sum() <= 8


def test_an_outline_of_half_the_world_around_the_imagery(small_file):
    world = gpd.GeoSeries([shapely.box(-170, -60, 170, 80)], crs=4326)
    assert_same_cars(tilecar.scan(small_file, aoi=world), tilecar.scan(small_file))


@pytest.mark.parametrize(
    ("shape", "crs", "cause"),
    [
        (square(5000, 0, 5100, 100), CRS, "none of the imagery"),
        (square(0, -50, 50, 0), None, "has no CRS"),
        (square(0, -50, 50, 0), 4326, "do not fit its CRS"),
        (square(0, -50, 50, 0).centroid, CRS, "no polygons"),
    ],
)
def test_a_bad_aoi_is_refused(shape, crs, cause, small_file):
    with pytest.raises(tilecar.TilecarError, match=cause):
        tilecar.scan(small_file, aoi=gpd.GeoSeries([shape], crs=crs))


def test_scanning_loads_no_heavy_library_that_it_does_not_use(small_file):
    code = (
        "import sys, tilecar.cli; assert 'numpy' not in sys.modules; tilecar.scan(sys.argv[1]);"
        "print([m for m in ('torch', 'sklearn', 'numba', 'distributed', 'xarray', 'matplotlib') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, small_file], text=True).strip() == "[]"


def test_a_image_without_a_place_gets_one_line_from_a_fresh_process(town, tmp_path):
    path = write_raster(tmp_path / "photo.png", town.pixels[:99, :99], None, None, "PNG")
    command = [sys.executable, "-m", "tilecar", "scan", path, "-o", tmp_path / "cars.gpkg"]
    [message] = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "photo.png is not georeferenced" in message
