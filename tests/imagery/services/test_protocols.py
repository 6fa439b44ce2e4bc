"""Each kind of service gives the cars of the file behind it."""

import json
from collections import Counter
from urllib.parse import quote

import pytest

import tilecar
from tilecar.files.scan import open_scan
from tilecar.imagery.resolution import by_preference

from ...scenery import agreement, assert_same_cars, centres, cut_into_files, run
from . import servers
from .servers import NORTHING_FIRST, serve

COPIED = "REQUEST=GetMap&LAYERS=ortho&STYLES=&WIDTH=9&HEIGHT=9&BBOX=0,0,1,1&FORMAT=image%2Fjpeg&EXCEPTIONS=INIMAGE"


def assert_agree(cars, expected, crs):
    assert (cars.crs, cars.attrs["scan"]["problems"]) == (crs, [])
    assert len(expected) > 100
    assert agreement(centres(cars), centres(expected)) >= 0.97
    assert cars.attrs["scan"]["km2"]["scanned"] == pytest.approx(expected.attrs["scan"]["km2"]["scanned"], rel=0.01)


@pytest.mark.parametrize(
    ("source", "layer", "crs"),
    [
        ("{}/wms", "ortho", "EPSG:32632"),
        (f"{{}}/wms?SERVICE=WMS&VERSION=1.3.0&CRS={NORTHING_FIRST}&{COPIED}", None, NORTHING_FIRST),
        (f"{{}}/wms?service=wms&version=1.1.1&srs={NORTHING_FIRST}&{COPIED}", None, NORTHING_FIRST),
        ("crs=EPSG:3857&dpiMode=7&format=image/png&layers=ortho&styles&url={}/wms?VERSION%3D1.3.0", None, "EPSG:3857"),
    ],
)
def test_wms(source, layer, crs, wms, district, expected):
    wms.requests.clear()
    cars = tilecar.scan(source.format(wms.address), layer=layer, aoi=district)
    assert_agree(cars, expected, crs)
    assert cars.attrs["scan"]["attribution"] == ["© The City"]
    assert max(Counter(request.url for request in wms.requests).values()) == 1
    assert all("xml" in request.query["exceptions"].lower() for request in wms.requests if "bbox" in request.query)


def test_a_small_wms_needs_no_area_and_may_be_in_degrees(wms, town_cars):
    cars = tilecar.scan(f"{wms.address}/wms?request=GetCapabilities&service=WMS", layer="Flight ortho", crs="EPSG:4326")
    assert_agree(cars, town_cars, "EPSG:4326")


@pytest.mark.parametrize("layer", [[], ["--layer", "newer"]])
def test_the_layers_are_listed(layer, wms, tmp_path):
    result = run("scan", f"{wms.address}/wms", *layer, "-o", tmp_path / "cars.gpkg")
    assert result.exit_code == 1
    assert all(text in result.stderr for text in ("--layer", "ortho  (Flight ortho)", "older"))


@pytest.mark.parametrize(
    ("source", "crs", "level"),
    [
        ("{}/wmts/1.0.0/WMTSCapabilities.xml", NORTHING_FIRST, "/national/03/"),
        ("{}/wmts/ortho/mercator/12/2150/1410.jpeg", "EPSG:3857", "/mercator/20/"),
        (
            "{}/service?SERVICE=WMTS&REQUEST=GetTile&LAYER=ortho&TILEMATRIXSET=national&TILEROW=1",
            NORTHING_FIRST,
            "TILEMATRIX=03",
        ),
        (
            "crs=EPSG:3857&layers=ortho&styles=default&tileMatrixSet=mercator&url={}/service",
            "EPSG:3857",
            "TILEMATRIX=20",
        ),
        (
            "type=xyz&url={}/tiles/ortho/mercator/%7Bz%7D/%7Bx%7D/%7By%7D.jpeg&zmax=21&zmin=0",
            "EPSG:3857",
            "/mercator/20/",
        ),
        ("{}/tms/1.0.0/ortho/mercator/{{z}}/{{x}}/{{-y}}.jpeg", "EPSG:3857", "/mercator/19/"),  # TMS has no level 0
    ],
)
def test_wmts_and_tiles(source, crs, level, proxy, district, expected):
    proxy.requests.clear()
    assert_agree(tilecar.scan(source.format(proxy.address), aoi=district), expected, crs)
    tiles = [request.url for request in proxy.requests if "jpeg" in request.url]
    assert len(set(tiles)) == len(tiles)
    assert all(level in url for url in tiles)


@pytest.mark.parametrize(("zooms", "side", "zoom"), [(range(20), 256, 19), ([21], 256, 21), (range(23), 512, 19)])
def test_the_zoom_is_found_by_trying(zooms, side, zoom, painter, corner):
    with serve(servers.xyz(painter, zooms, side)) as server:
        report = tilecar.inspect(f"{server.address}/{{z}}/{{x}}/{{y}}.png", aoi=corner)
    assert report["service"]["level"] == f"zoom {zoom}"
    assert report["pixel_m"][0] == pytest.approx(0.0984 * 2 ** (20 - zoom) * 256 / side, rel=0.01)


def test_small_imagery_in_a_large_area_is_read_at_the_right_zoom(painter, corner):
    x, y = painter.tiles(20)[9]
    held = {f"/{z}/{x >> 20 - z}/{y >> 20 - z}.png" for z in (18, 19, 20)}
    with serve(servers.xyz(painter)) as server:
        server.interfere = lambda request: request.path not in held and servers.picture(None)
        report = tilecar.inspect(f"{server.address}/{{z}}/{{x}}/{{y}}.png", aoi=corner.buffer(120))
    assert report["service"]["level"] == "zoom 20"


def test_the_coarsest_level_that_serves_comes_first():
    assert by_preference([0.6, 0.3, 0.15, 0.075], 0.1) == [2, 1, 3]
    assert by_preference([0.2, 0.1], 0.1) == [1, 0]
    assert by_preference([2, 1], 0.1) == [1]


@pytest.mark.parametrize("counts_up", [False, True])
def test_a_folder_of_tiles_gives_the_cars_of_the_server(counts_up, painter, tiles, district, tmp_path):
    for z in (18, 20):
        for x, y in painter.tiles(z):
            (path := tmp_path / f"t/{z}/{x}/{2**z - 1 - y if counts_up else y}.png").parent.mkdir(0o700, True, True)
            path.write_bytes(painter.tile(z, x, y) or b"")
    served = tilecar.scan(tiles.template, aoi=district)
    assert_same_cars(tilecar.scan(tmp_path / "t", aoi=district), served)

    whole = (path := sorted((tmp_path / "t/20").rglob("*.png"))[10]).read_bytes()
    path.write_bytes(whole[:1000])
    source = f"{tmp_path}/t/{{z}}/{{x}}/{'{-y}' if counts_up else '{y}'}.png"
    with pytest.warns(tilecar.IncompleteScanWarning, match=path.name):
        tilecar.scan(source, tmp_path / "cars.gpkg", aoi=district)
    path.write_bytes(whole)
    assert_same_cars(cars := tilecar.scan(source, tmp_path / "cars.gpkg", aoi=district), served)
    assert cars.attrs["scan"]["chunks_resumed"] > 0


@pytest.mark.parametrize(
    ("source", "crs"),
    [
        ("{}/Cached/MapServer?token=SECRET&f=pjson", "EPSG:3857"),
        ("crs='EPSG:3857' format='PNG32' layer='1' url='{}/Drawn/MapServer?token=SECRET'", NORTHING_FIRST),
        ("{}/Ortho/ImageServer/exportImage?bbox=0,0,1,1&token=SECRET", NORTHING_FIRST),
    ],
)
def test_a_mock_of_arcgis(source, crs, painter, district, expected):
    with serve(servers.arcgis(painter)) as server:
        source = source.format(f"{server.address}/rest/services")
        assert_agree(cars := tilecar.scan(source, aoi=district), expected, crs)
        assert cars.attrs["scan"]["attribution"] == ["The City"]
        with pytest.raises(tilecar.TilecarError, match="499 Token Required"):
            tilecar.scan(source.replace("SECRET", "old"), aoi=district)


@pytest.fixture(scope="module")
def halves(town, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stac")
    return sorted(cut_into_files(folder, town.pixels[:600, :600], town.transform, [], [300], tiled=True).iterdir())


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("/search?collections=ortho&datetime=2026", None),
        (f"/collections/ortho?datetime={quote('2026-04-12T00:00:00+02:00/2027-01-01T00:00:00Z')}", "fine"),
        ("/?datetime=2026-04/2026-05", "ortho"),
    ],
)
def test_a_mock_of_a_stac_api(source, layer, halves, corner):
    with serve(servers.stac_api(halves, ["2020-03-01T09:00:00Z", "2026-04-12T10:30:00Z"])) as server:
        cars = tilecar.scan(server.address + source, layer=layer, aoi=corner)
        assert any("bbox" in request.query for request in server.requests)
        with pytest.raises(tilecar.TilecarError, match=r"several flights.*2020-03-01, 2026-04-12"):
            tilecar.scan(server.address + source.partition("?")[0], layer=layer, aoi=corner)
    assert_same_cars(cars, tilecar.scan(halves, aoi=corner))
    assert (cars.attrs["scan"]["date"], cars.attrs["scan"]["attribution"]) == ("2026-04-12T10:30:00Z", ["The City"])


def test_a_static_stac_catalogue_on_disk_and_on_a_server(halves, tmp_path):
    links = [{"rel": "item", "href": f"./items/{path.stem}.json"} for path in halves]
    (tmp_path / "items").mkdir()
    (tmp_path / "catalog.json").write_text(json.dumps({"type": "Catalog", "stac_version": "1.1.0", "links": links}))
    for path, day in zip(halves, ("12", "13"), strict=True):
        item = servers.stac_item(path, f"../{path.name}", f"2026-04-{day}T10:30:00Z") | {"links": []}
        (tmp_path / f"items/{path.stem}.json").write_text(json.dumps(item))
        (tmp_path / path.name).write_bytes(path.read_bytes())

    def answer(request):
        return (
            (200, {"ETag": "1"}, path.read_bytes())
            if (path := tmp_path / request.path[1:]).is_file()
            else (404, {}, b"")
        )

    with serve(answer) as server:
        for source in (tmp_path / "catalog.json", f"{server.address}/catalog.json"):
            assert_same_cars(cars := tilecar.scan(source), tilecar.scan(halves))
            assert open_scan(cars).metadata.date == "2026-04-12T10:30:00Z/2026-04-13T10:30:00Z"
        (tmp_path / "catalog.json").write_text(json.dumps(servers.stac_item(halves[0], halves[0].as_uri(), "2026")))
        with pytest.raises(tilecar.TilecarError, match="links to file:"):
            tilecar.scan(f"{server.address}/catalog.json")


def test_what_is_no_service(small_file, corner):
    with serve(
        lambda request: (200, {"ETag": "1"}, small_file.read_bytes()) if request.path == "/get" else (404, {}, b"")
    ) as server:
        cars = tilecar.scan(f"{server.address}/get?id=3")
        assert_same_cars(cars, tilecar.scan(small_file))
        server.answer = lambda request: (200, {"Content-Type": "text/html"}, b"<!doctype html><p>Map")
        with pytest.raises(tilecar.TilecarError, match="map viewer"):
            tilecar.scan(f"{server.address}/viewer", aoi=corner)
    with pytest.raises(tilecar.TilecarError, match="--layer ortho is for a web service"):
        tilecar.scan(small_file, layer="ortho")
