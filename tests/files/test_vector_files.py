"""Zones, areas and labels are read as users saved them."""

import datetime
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import traceback
import zipfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from pyproj import CRS as Projection

import tilecar
from tilecar.files.labels import read_labels
from tilecar.files.vectors.read import read_vector
from tilecar.synthetic.town import CRS

from ..scenery import points, run, square, write_labels, write_scan

CARS = [(10, 10), (20, 10), (30, 30), (60, 10), (90, 90)]
NAMES = ["Süd-Straße", "Café Øst"]
WKT = Projection(CRS).to_wkt()
PRJ = Projection(CRS).to_wkt("WKT1_ESRI")


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("scan") / "cars.gpkg", CARS)


@pytest.fixture
def halves(tmp_path, monkeypatch):
    """Two zones, with 3 cars and 2. The test runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    shapes = [square(0, 0, 50, 100), square(50, 0, 100, 100)]
    return gpd.GeoDataFrame({"name": NAMES, "spaces": np.int32([6, 8])}, geometry=shapes, crs=CRS)


def assert_is_read(scan, file):
    """As zones, and as ground to exclude."""
    assert tilecar.count(scan, file).cars.tolist() == [3, 2]
    assert tilecar.count(scan, exclude=file).attrs["count"]["cars"] == 0


def pack(path, folder, prefix=""):
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(Path(folder).rglob("*")):
            archive.write(file, prefix + file.relative_to(folder).as_posix())
    return path


def as_geojson(frame):
    return json.loads(frame.to_crs(4326).to_json(drop_id=True))


def save_json(path, document):
    Path(path).write_text(json.dumps(document))
    return path


# Keys


@pytest.mark.parametrize(
    ("file", "key", "options"),
    [
        ("z.gpkg", "zone_id", {"FID": "zone_id"}),
        ("z.sqlite", "zone_id", {"FID": "zone_id", "driver": "SQLite"}),
        ("z.gdb", "OBJECTID", {"driver": "OpenFileGDB"}),
        ("z.gpkg", "fid", {}),
    ],
)
def test_a_tables_key_is_kept(file, key, options, scan, halves):
    halves.assign(**{key: np.int32([17, 42])}).to_file(file, **options)
    tilecar.count(scan, file, "n.gpkg", by=key)
    table = gpd.read_file("n.gpkg", layer="zones")
    assert table[["fid_zone" if key == "fid" else key, "cars"]].to_numpy().tolist() == [[17, 3], [42, 2]]


def test_row_numbers_are_no_key_but_a_named_index_is(scan, halves):
    halves.to_file("z.gpkg")
    assert list(tilecar.count(scan, "z.gpkg"))[:3] == ["name", "spaces", "cars"]
    halves.set_index("name").to_parquet("z.parquet")
    for zones in (halves.set_index("name"), "z.parquet"):
        assert tilecar.count(scan, zones, by="name").name.tolist() == NAMES


@pytest.mark.parametrize("ids", [[17, 42], [0, 1], [42, 17], [7, 7], ["way/1", "way/2"]])
@pytest.mark.parametrize("own", [None, ["a", "b"]])
def test_geojson_ids_are_kept(ids, own, scan, halves):
    document = as_geojson(halves.assign(id=own) if own else halves)
    for feature, key in zip(document["features"], ids, strict=True):
        feature["id"] = key
    table = tilecar.count(scan, save_json("z.geojson", document))
    assert (table["feature_id" if own else "id"].tolist(), table.cars.tolist()) == (ids, [3, 2])
    assert not own or table["id"].tolist() == own


# Text


@pytest.mark.parametrize(("encoding", "has_cpg"), [("UTF-8", False), ("UTF-8", True), ("CP1252", True)])
def test_a_shapefiles_names_are_as_typed(encoding, has_cpg, scan, halves):
    halves.rename(columns={"name": "Straße"}).to_file("z.shp", encoding=encoding)
    if not has_cpg:
        os.remove("z.cpg")  # noqa: PTH107
    for source in ("z.shp", "."):
        assert tilecar.count(scan, source)["Straße"].tolist() == NAMES


def test_other_text_without_a_cpg_is_refused_where_it_is_needed(scan, halves):
    halves.to_file("z.shp", encoding="CP1252")
    Path("z.cpg").unlink()
    with pytest.raises(tilecar.TilecarError, match=r"z\.shp has no \.cpg"):
        tilecar.count(scan, "z.shp")
    assert tilecar.count(scan, exclude="z.shp").attrs["count"]["cars"] == 0
    with Path("z.dbf").open("r+b") as table:  # the table's header can name the encoding too
        table.seek(29), table.write(b"\x57")
    assert tilecar.count(scan, "z.shp").name.tolist() == NAMES


def save_csv(frame, column="the_geom", separator=";", encoding="utf-8"):
    frame.to_wkt(rounding_precision=-1).rename(columns={"geometry": column}).to_csv(
        "z.csv", sep=separator, index=False, encoding=encoding
    )
    return "z.csv"


@pytest.mark.parametrize(
    ("column", "separator", "encoding"),
    [("the_geom", ";", "utf-8"), ("WKT", ",", "utf-8-sig"), ("geometry", "\t", "utf-8")],
)
def test_a_csv_in_degrees_is_counted(column, separator, encoding, scan, halves):
    table = tilecar.count(scan, save_csv(halves.to_crs(4326), column, separator, encoding), capacity="spaces")
    assert (table.name.tolist(), table.cars.tolist(), table.occupancy.tolist()) == (NAMES, [3, 2], [0.5, 0.25])


def test_a_spreadsheets_empty_rows_are_no_zones(scan, halves, caplog):
    with Path(save_csv(halves.to_crs(4326))).open("a") as file:
        file.write(";;\n  \n")
    assert_is_read(scan, "z.csv")
    assert not caplog.text


def test_names_that_look_alike_are_one_group(scan, halves):
    assert tilecar.count(scan, halves.assign(name=["Caf\u00e9", "Cafe\u0301 "]), by="name").cars.tolist() == [5]


def test_a_csv_is_told_how_to_get_its_shapes_crs_and_text(scan, halves):
    with pytest.raises(tilecar.TilecarError, match=r"column named WKT.*\.prj"):
        tilecar.count(scan, save_csv(halves, column="outline"))
    with pytest.raises(tilecar.TilecarError, match=r"no CRS.*\.prj"):
        tilecar.count(scan, save_csv(halves))
    Path("z.prj").write_text(PRJ)
    assert_is_read(scan, "z.csv")
    with pytest.raises(tilecar.TilecarError, match="Save it as UTF-8"):
        tilecar.count(scan, save_csv(halves, encoding="cp1252"))


def test_a_csv_is_utf8_in_any_locale(halves):
    save_csv(halves.to_crs(4326).rename(columns={"name": "Straße"}))
    code = "from tilecar.files.vectors.read import *; print(ascii(read_vector('z.csv')[0]['Stra\\xdfe'].tolist()))"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    search = {"PYTHONPATH": str(Path(tilecar.__file__).parents[1])}
    assert subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | ascii_only | search, text=True
    ).strip() == ascii(NAMES)


# Zips


@pytest.mark.parametrize("file", ["z.shp", "z.gpkg", "z.geojson", "z.gdb", "odd!{name};.shp"])
@pytest.mark.parametrize("prefix", ["", "Export/Flächen 2026/", "../"])
def test_a_zipped_folder_is_counted(file, prefix, scan, halves):
    Path("in").mkdir()
    halves.to_file(f"in/z{Path(file).suffix}", driver="OpenFileGDB" if file == "z.gdb" else None)
    for each in list(Path("in").iterdir()):
        each.rename(each.with_stem(Path(file).stem))
    Path("in/metadata.json").write_text('{"licence": "CC0"}'), Path("in/codes.csv").write_text("code,text\n1,a\n")
    Path("in/__MACOSX").mkdir(), Path("in/__MACOSX/._z.shp").write_bytes(b"\0\5\26\7")
    table = tilecar.count(scan, pack("download.zip", "in", prefix))
    assert (table.name.tolist(), table.cars.tolist()) == (NAMES, [3, 2])


def test_a_zip_of_several_files_names_them(scan, halves):
    for year, zones in (("2025", halves), ("2026", halves[1:])):
        Path("in", year).mkdir(parents=True), zones.to_file(f"in/{year}/z.shp")
    Path("outer").mkdir(), pack("outer/inner.ZIP", "in"), pack("a.zip", "outer")
    with pytest.raises(tilecar.TilecarError, match=r"has the layers inner.ZIP/2025/z.shp:z, inner.ZIP/2026"):
        tilecar.count(scan, "a.zip")
    assert tilecar.count(scan, "a.zip|layername=inner.ZIP/2026/z.shp:z").cars.tolist() == [2]


def test_a_broken_zip_or_member_is_named(scan, halves):
    Path("in").mkdir(), halves.to_file("in/z.shp"), Path("in/z.shx").unlink()
    with pytest.raises(tilecar.TilecarError, match=r"a\.zip/z\.shp is not a vector file: .*a\.zip/z\.shx"):
        tilecar.count(scan, pack("a.zip", "in"))
    Path("a.zip").write_bytes(Path("a.zip").read_bytes()[:300])
    with pytest.raises(tilecar.TilecarError, match=r"a\.zip could not be unpacked"):
        tilecar.count(scan, "a.zip")


# CAD


def test_closed_lines_are_areas_unless_a_distance_is_given(scan, halves):
    halves.set_geometry(halves.boundary).to_file("rings.gpkg")
    assert_is_read(scan, "rings.gpkg")
    assert set(tilecar.count(scan, "rings.gpkg").geom_type) == {"Polygon"}
    assert tilecar.count(scan, "rings.gpkg", distance=11).cars.sum() == 4


@pytest.mark.parametrize(
    ("lines", "cars"),
    [
        ((square(0, 0, 50, 50) - square(15, 5, 25, 15)).boundary, 2),
        (shapely.LineString(points([(0, 0), (50, 0), (50, 50), (0, 50), (0, 0.01)])), 3),
        (
            shapely.multilinestrings([shapely.LineString(points([(0, 0), xy, (50, 50)])) for xy in [(50, 0), (0, 50)]]),
            3,
        ),
        (shapely.force_3d(square(0, 0, 50, 50).boundary, 400), 3),
    ],
    ids=["hole", "gap", "two halves", "heights"],
)
def test_outlines_as_cad_leaves_them(lines, cars, scan):
    zones = gpd.GeoSeries([lines, square(80, 80, 99, 99)], crs=CRS)
    assert tilecar.count(scan, zones).cars.tolist() == [cars, 1]


def test_a_dxf_drawing_is_counted_without_its_lettering(scan, halves):
    codes = [0, "SECTION", 2, "ENTITIES"]
    for layer, shape in zip(("west", "east"), halves.geometry, strict=True):
        codes += [0, "LWPOLYLINE", 100, "AcDbEntity", 8, layer, 100, "AcDbPolyline", 90, 4, 70, 1]
        codes += [each for x, y in shape.exterior.coords[:4] for each in (10, x, 20, y)]
        codes += [0, "TEXT", 8, layer, 10, shape.centroid.x, 20, shape.centroid.y, 40, 2, 1, "Car park"]
    Path("z.dxf").write_text("".join(f"{each}\n" for each in [*codes, 0, "ENDSEC", 0, "EOF"]))
    with pytest.raises(tilecar.TilecarError, match=r"no CRS.*DXF.*\.prj"):
        tilecar.count(scan, "z.dxf")
    Path("z.prj").write_text(PRJ)
    assert_is_read(scan, "z.dxf")
    assert tilecar.count(scan, "z.dxf", "n.gpkg", by="layer").Layer.tolist() == ["west", "east"]


# GeoJSON


@pytest.mark.parametrize("change", [{"type": "feature"}, {"type": "Feture"}, {"type": None}, {"properties": None}])
def test_a_misspelt_feature_is_counted(change, scan, halves):
    document = as_geojson(halves)
    document["features"][0] |= change
    assert_is_read(scan, save_json("z.json", document))


def test_a_misspelt_shape_is_named(scan, halves, caplog):
    document = as_geojson(halves)
    document["features"][1]["geometry"]["type"] = "Poligon"
    assert tilecar.count(scan, save_json("z.geojson", document)).cars.tolist() == [3, pd.NA]
    assert tilecar.count(scan, exclude="z.geojson").cars.tolist() == [2]
    assert caplog.text.count("first number 2, have no usable shape") == 2


def test_geojson_keeps_its_own_crs(scan, halves):
    halves.to_file("z.geojson")
    assert tilecar.count(scan, "z.geojson").crs == CRS


# Columns


def test_lists_and_objects_are_written_as_json(scan, halves):
    document = as_geojson(halves)
    cells = {"tags": ["a", "é"], "levels": [1, 2], "owner": {"name": "city"}}
    document["features"][0]["properties"] |= cells
    for output in ("n.gpkg", "n.csv"):
        tilecar.count(scan, save_json("z.geojson", document), output, by="name")
        table = pd.read_csv(output) if output == "n.csv" else gpd.read_file(output, layer="zones")
        assert {name: json.loads(table[name][0]) for name in cells} == cells
        assert table.loc[1, list(cells)].isna().all()
    for name in cells:
        with pytest.raises(tilecar.TilecarError, match=f"feature 1 has a list or JSON object in '{name}'"):
            tilecar.count(scan, "z.geojson", by=name)


def test_dates_binary_data_and_long_numbers_keep_their_types(scan, halves):
    columns = {
        "day": [datetime.date(2026, 5, 1), None],
        "moment": pd.to_datetime(["2026-05-01T10:30:00.250Z", None]),
        "photo": [b"\0\xff", None],
        "cell": pd.array([2**60 + 1, None], "Int64"),
        "paid": pd.array([True, None], "boolean"),
    }
    pyogrio.write_dataframe(halves.assign(**columns), "z.gpkg", "zones", use_arrow=True)
    tilecar.count(scan, "z.gpkg", "n.gpkg", by="day"), tilecar.count(scan, "z.gpkg", "n.csv")

    def cells(path):
        with closing(sqlite3.connect(path)) as database:
            types = {name: kind for _, name, kind, *_ in database.execute("PRAGMA table_info(zones)")}
            return [types[name] for name in columns], database.execute(
                f"SELECT {', '.join(columns)} FROM zones"
            ).fetchall()

    assert cells("n.gpkg") == cells("z.gpkg")
    row = pd.read_csv("n.csv", dtype=str).loc[0, list(columns)].tolist()
    assert pd.Timestamp(row.pop(1)) == pd.Timestamp("2026-05-01 10:30:00.250+00:00")
    assert row == ["2026-05-01", "00ff", str(2**60 + 1), "True"]


def test_any_column_of_a_dataframe_can_be_written(scan, halves):
    odd = halves.assign(
        mixed=[1, "a"], nothing=None, kind=pd.Categorical(["x", None]), stay=pd.to_timedelta([1, 2], "h"),
        opens=[datetime.time(8), None], middle=halves.centroid, some=np.array([1, None], object),
        cell=np.uint64([2**60 + 1, 1]), huge=np.array([10**30, None], object),
    )  # fmt: skip
    tilecar.count(scan, odd, "n.csv", by="name"), tilecar.count(scan, odd, "n.gpkg")
    table = gpd.read_file("n.gpkg", layer="zones")
    assert table.loc[0, ["mixed", "kind", "opens", "some"]].tolist() == ["1", "x", "08:00:00", 1]
    assert (table.cell.tolist()[0], table.huge[0]) == (2**60 + 1, str(10**30))
    assert table.middle[0].startswith("POINT")


# Labels


def test_labels_are_read_from_a_zipped_folder_with_outlines(halves, caplog):
    Path("in").mkdir()
    halves.set_geometry(halves.boundary).to_file("in/Areas.shp")
    cars = as_geojson(gpd.GeoDataFrame(geometry=[*points(CARS), square(0, 0, 4, 2).boundary, None], crs=CRS))
    cars["features"][0]["type"], cars["name"] = "feature", "export"
    save_json("in/cars.geojson", cars), Path("in/broken.gpkg").write_text("?")
    for source in ("in", "in/cars.geojson", pack("a.zip", "in", "labels/")):
        labels = read_labels(source, WKT)
        assert (len(labels.cars), shapely.area(labels.areas).sum()) == (6, pytest.approx(10_000))
    assert "a.zip, layer 'cars': 1 feature(s), first number 7, have no usable shape" in caplog.text


def test_labels_may_also_cover_a_far_place(halves):
    far = shapely.box(103.8, 1.3, 103.81, 1.31)
    cars, areas = gpd.GeoSeries(points(CARS), crs=CRS).to_crs(4326), halves.geometry.to_crs(4326)
    for layer, shapes in (("cars", [*cars, far.centroid]), ("areas", [*areas, far])):
        gpd.GeoSeries(shapes, crs=4326).to_file("labels.gpkg", layer=layer)
    labels = read_labels("labels.gpkg", WKT)
    assert (len(labels.cars), len(labels.areas)) == (5, 2)


# Names


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids some of these names")
@pytest.mark.parametrize(
    "odd", ["new!", "a.zip!", "a;b", "a?b=c#d%20{e}", "http:", "q\"'\n é", "a|layername=b", "\udce9"]
)
def test_any_legal_name_reads_the_right_file(odd, scan, halves):
    halves.to_file("z.shp"), halves.to_file("z.gpkg"), halves.to_parquet("z.parquet"), save_csv(halves)
    with zipfile.ZipFile("z.zip", "w") as archive:
        archive.write("z.gpkg")
    write_labels("labels.gpkg", points(CARS), halves.geometry), shutil.copy(scan, "cars.gpkg")
    Path(odd).mkdir()
    for file in [each for each in Path().iterdir() if each.is_file()]:
        shutil.copy(file, Path(odd, file)), file.rename(odd + file.name)
    write_scan(Path("cars.gpkg"), CARS[:1]), halves[:1].to_file("z.gpkg")  # what a cut name would find
    for start in (odd, f"{odd}/"):
        assert tilecar.count(f"{start}cars.gpkg", f"{start}z.gpkg").cars.tolist() == [3, 2]
        assert len(read_labels(f"{start}labels.gpkg", WKT).cars) == 5
        for suffix in ("shp", "parquet", "csv", "zip"):
            frame, _ = read_vector(f"{start}z.{suffix}")
            assert (frame.name.tolist(), frame.crs) == (NAMES, CRS)


def test_an_odd_name_keeps_its_layer_name_and_its_unsaved_log(scan, halves):
    halves.to_file("z.shp")
    for file in list(Path().iterdir()):
        file.rename(f"new!{file}")
    assert tilecar.count(scan, "new!z.shp|layername=new!z").cars.tolist() == [3, 2]
    with closing(sqlite3.connect(shutil.copy(scan, "new!cars.gpkg"), isolation_level=None)) as qgis:
        qgis.executescript("PRAGMA journal_mode=WAL; DELETE FROM cars WHERE fid = 1")
        assert tilecar.count("new!cars.gpkg").cars.tolist() == [4]


# Remote files


@pytest.fixture(scope="module")
def server():
    """Gives its address, and the paths asked for. A path that starts with a status gets that, and any other junk."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(int(self.path[1:4]) if self.path[1:4].isdigit() else 200)
            self.send_header("Content-Length", "4"), self.end_headers()
            self.wfile.write(b"junk" * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{http.server_port}", asked
        http.shutdown()


def everything_in(error):
    """The text of an error and of all that is chained to it, even where a traceback would hide that."""
    if error is None:
        return ""
    return "".join(traceback.format_exception_only(error)) + everything_in(error.__cause__ or error.__context__)


@pytest.mark.parametrize(
    "form",
    [
        "http://user:{secret}@{host}/403.gpkg",
        "http://{host}/404.zip?Signature={secret}/{secret}",
        "http://{host}/junk.geojson?sig={secret}|layername=a",
        "http://user:{secret}@{host}/junk.csv?sig={secret}",
        "http://user:{secret}@{host}/403.parquet",
        "/vsicurl/http://user:{secret}@{host}/403.shp?token={secret}",
        "PG:dbname=gis password={secret}",
    ],
)
def test_no_message_holds_a_secret(form, scan, server, caplog, capfd, recwarn):
    secret = "".join(["hunter", "2"])
    url = form.format(host=server[0], secret=secret)
    for arguments in ({"cars": url}, {"zones": url}, {"exclude": url}, {"labels": url}):
        with pytest.raises(tilecar.TilecarError) as caught:
            tilecar.count(**{"cars": scan} | arguments)
        said = [everything_in(caught.value), caplog.text, *capfd.readouterr(), *(str(each.message) for each in recwarn)]
        assert secret not in "".join(said)


def test_a_file_cannot_send_us_to_a_server(scan, halves, server):
    host, asked = server
    asked.clear()
    link = {"type": "link", "properties": {"href": f"http://{host}/crs"}}
    with pytest.raises(tilecar.TilecarError, match="CRS is only a link"):
        tilecar.count(scan, save_json("z.geojson", as_geojson(halves) | {"crs": link}))
    halves.to_file("z.gml"), Path("z.xsd").unlink()
    schema = f"http://{host}/wfs?SERVICE=WFS&amp;VERSION=1.1.0&amp;REQUEST=DescribeFeatureType&amp;TYPENAME=ogr:z"
    text = (
        Path("z.gml")
        .read_text("utf-8")
        .replace(" z.xsd", f" {schema}")
        .replace("ogr:FeatureCollection", "wfs:FeatureCollection")
    )
    Path("z.gml").write_text(text.replace("xmlns:ogr", 'xmlns:wfs="http://www.opengis.net/wfs" xmlns:ogr'), "utf-8")
    before = sorted(Path().iterdir())
    assert run("count", scan, "--exclude", "z.gml", "-o", "n.csv").output.startswith("0 cars")
    assert (asked, sorted(Path().iterdir())) == ([], sorted([*before, Path("n.csv")]))
