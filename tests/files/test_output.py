import os
import shutil
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import pytest
import rasterio.shutil

import tilecar
from tilecar.files import seal, single_layer
from tilecar.files.metadata import ScanMetadata
from tilecar.files.output import Output
from tilecar.files.scan import SUFFIXES, ScanResult, open_scan

from ..scenery import run, square, write_labels, write_raster

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX names or limits")
ODD_NAMES = [
    "new!cars",
    "a;b",
    "a b?c#d%41{e}'f\"g[h]*",
    "Straße 東京",
    "x.zip",
    "file:x",
    "a\tb\nc",
    "-x",
    "ä" * 123 + "x",
]


@pytest.fixture(scope="module")
def result(town_scan):
    layers = [gpd.read_file(town_scan, layer=name) for name in ("cars", "doubtful", "coverage")]
    return ScanResult(*layers, ScanMetadata())


def save(result, path):
    return Output(path, SUFFIXES, overwrite=True, kind="scan").write(result.write)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cars_in(path, folder):
    """Count the cars of a scan in a copy with a plain name."""
    scan = open_scan(shutil.copy(path, folder / f"plain{path.suffix}"))
    return len(scan.centres("cars", scan.crs_wkt).xy)


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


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
    assert {path.name for path in (tmp_path / "démo").iterdir()} == {
        *("cars.gpkg", "cars.png", "labels.gpkg", "town.tif", "study.gpkg", "report.html"),
        *("streets.geojson", "car-parks.geojson", "bays.geojson"),
    }
    assert tilecar.evaluate(tmp_path / "démo/cars.gpkg", tmp_path / "démo/labels.gpkg")["f1"] > 0.97
    assert run("demo", tmp_path / "démo").exit_code == 1


@posix
@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_any_name_serves_for_a_file_its_folder_and_the_temporary_folder(name, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / name[:40]).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    Path("cars.gpkg").write_text("theirs")
    for suffix in SUFFIXES:
        for _ in range(2):
            assert save(result, path := Path(folder.name, name + suffix)) == path
        assert cars_in(path, tmp_path) == len(result.cars)
    assert set(contents(folder)) == {name + suffix for suffix in SUFFIXES}
    assert Path("cars.gpkg").read_text() == "theirs"


@posix
@pytest.mark.parametrize("name", ["new!cars.gpkg", "x" * 250 + ".gpkg"], ids=["mark", "long"])
def test_a_scan_under_an_odd_name_has_a_journal_and_keeps_edits(name, small_file, town_scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(town_scan, "cars.gpkg")
    execute(shutil.copy(town_scan, "edited"), "DELETE FROM cars WHERE fid = 1")
    Path("edited").rename(name)
    before = contents(tmp_path)
    assert run("scan", small_file, "-o", name, "--overwrite").exit_code == 0
    after = contents(tmp_path)
    assert after.pop(name) != before[name]
    assert (after.pop("cars.gpkg"), list(after.values())) == (before["cars.gpkg"], [before[name]])


def delete_a_car(path):
    if path.suffix == ".parquet":
        gpd.read_parquet(path)[1:].to_parquet(path)
    else:
        gpd.read_file(path, layer="cars")[1:].to_file(path, layer="cars")


def retouch(path):
    """An edit that leaves the size and the time as they were."""
    status = path.stat()
    if path.suffix == ".gpkg":
        execute(path, "UPDATE layer_styles SET owner = 'me'")
    else:
        path.write_bytes(path.read_bytes().replace(b"score", b"Score", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("edit", [delete_a_car, retouch])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_edited_scan_is_kept_under_another_name(suffix, edit, result, small_file, tmp_path):
    for kept in (f"cars-kept{suffix}", f"cars-kept-2{suffix}"):
        edit(path := save(result, tmp_path / f"cars{suffix}"))
        edited = path.read_bytes()
        done = run("scan", small_file, "-o", path, "--overwrite")
        assert (done.exit_code, f"kept as {tmp_path / kept}" in done.stderr) == (0, True)
        assert (tmp_path / kept).read_bytes() == edited != path.read_bytes()
    assert len(contents(tmp_path)) == 3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_scan_that_was_only_copied_and_opened_is_replaced(suffix, result, small_file, tmp_path):
    path = Path(shutil.copy(save(result, tmp_path / f"a{suffix}"), tmp_path / f"b{suffix}"))
    if suffix == ".gpkg":
        execute(path, "PRAGMA journal_mode=WAL; VACUUM")
    assert run("scan", small_file, "-o", path, "--overwrite", "-q").stderr == ""
    assert set(contents(tmp_path)) == {f"a{suffix}", f"b{suffix}"}


WRITERS = {
    "counts.csv": lambda scan, labels, path, n: tilecar.count(scan, output=path, grid=50 * n, overwrite=True),
    "counts.gpkg": lambda scan, labels, path, n: tilecar.count(scan, output=path, grid=50 * n, overwrite=True),
    "change.csv": lambda scan, labels, path, n: tilecar.compare(scan, scan, path, grid=50 * n, overwrite=True),
    "sample.gpkg": lambda scan, labels, path, n: tilecar.sample(scan, path, plots=4, seed=n, overwrite=True),
    "matches.gpkg": lambda scan, labels, path, n: tilecar.evaluate(scan, labels, path, overwrite=True),
    "curve.svg": lambda scan, labels, path, n: tilecar.evaluate(scan, labels, plot=path, overwrite=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_command_replaces_its_own_result_and_keeps_an_edited_one(name, town_scan, town_labels, tmp_path):
    for n in (1, 2):
        WRITERS[name](town_scan, town_labels, path := tmp_path / name, n)
    assert set(contents(tmp_path)) == {name}
    if path.suffix == ".gpkg":
        layer = gpd.list_layers(path).name[0]
        execute(path, f"DELETE FROM {layer} WHERE fid = 1")
    else:
        path.write_bytes(path.read_bytes().replace(b"1", b"2", 1))
    edited = path.read_bytes()
    WRITERS[name](town_scan, town_labels, path, 1)
    assert path.with_stem(f"{path.stem}-kept").read_bytes() == edited


@pytest.mark.parametrize("suffix", [".csv", ".html", ".pdf", ".png", ".tilecar", ".geojson", ".gpkg", ".zip"])
def test_a_file_of_someone_elses_is_kept(suffix, tmp_path):
    (path := tmp_path / f"a{suffix}").write_text("theirs")
    for text in ("ours", "ours again"):
        Output(path, [suffix], overwrite=True).write(lambda draft, text=text: draft.write_text(text))
    assert contents(tmp_path) == {f"a{suffix}": b"ours again", f"a-kept{suffix}": b"theirs"}


def test_an_input_is_known_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    (path := tmp_path / "a.csv").write_text("theirs")
    os.link(path, tmp_path / "b.csv")
    for name in ("~/a.csv", f"{path}|layername=a", tmp_path / "b.csv"):
        with pytest.raises(tilecar.TilecarError, match="also an input"):
            Output(path, [".csv"], overwrite=True, inputs=[None, name])


@pytest.mark.parametrize("how", ["named", "in a VRT", "of another scan"])
def test_a_plot_never_replaces_imagery(how, town, town_scan, town_labels, tmp_path):
    picture = write_raster(tmp_path / "ortho.png", town.pixels[:500, :500], town.transform, driver="PNG")
    source, scan = picture, town_scan if how == "of another scan" else tmp_path / "cars.gpkg"
    if how == "in a VRT":
        rasterio.shutil.copy(picture, source := tmp_path / "mosaic.vrt", driver="VRT")
        (tmp_path / "ortho.png.aux.xml").unlink()
    if scan != town_scan:
        tilecar.scan(source, scan)
    before = contents(tmp_path)
    done = run("evaluate", scan, town_labels, "--plot", picture, "--overwrite")
    assert (done.exit_code, "is imagery" in done.stderr, contents(tmp_path)) == (1, True, before)


def test_a_bundle_replaces_only_a_bundle(town_scan, small_file, tmp_path):
    command = "sample", town_scan, "-o", tmp_path / "a.gpkg", "--plots", 2, "--bundle", tmp_path / "a.zip"
    assert [run(*command, "--overwrite").exit_code for _ in range(2)] == [0, 0]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as delivery:
        delivery.write(small_file, "small.tif")
    before = contents(tmp_path)
    assert "small.tif" in run(*command, "--overwrite").stderr
    assert (set(before), contents(tmp_path)) == ({"a.gpkg", "a.zip"}, before)


def test_a_demo_replaces_only_a_demo(town_scan, small_file, tmp_path):
    tilecar.demo(first := tmp_path / "first")
    tilecar.demo(copy := shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copy), overwrite=True)
    assert set(contents(copy)) == set(contents(first))

    tilecar.sample(town_scan, sample := tmp_path / "sample.gpkg", plots=2)
    plots = gpd.read_file(sample, layer="areas")
    plots.assign(checked=True).to_file(sample, layer="areas")
    tilecar.scan(small_file, scan := tmp_path / "scan.gpkg")
    for name, theirs, cause in (
        ("labels.gpkg", sample, "checked plots"),
        ("town.tif", small_file, "is imagery"),
        ("cars.gpkg", scan, "not an earlier demo"),
    ):
        shutil.copy(theirs, copy / name)
        before = contents(copy)
        done = run("demo", copy, "--overwrite")
        assert (done.exit_code, cause in done.stderr, contents(copy)) == (1, True, before)
        (copy / name).unlink()


@posix
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_wherever_the_temporary_folder_fills_nothing_is_replaced(suffix, result, tmp_path):
    import resource

    good = (path := save(result, tmp_path / f"cars{suffix}")).read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in [*range(0, len(good), len(good) // 12), len(good) - 1]:

        def make(draft, room=room):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            try:
                result.write(draft)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        with pytest.raises(tilecar.TilecarError, match=r"cars\..* temporary folder .* TMPDIR"):
            Output(path, SUFFIXES, overwrite=True, kind="scan").write(make)
        assert contents(tmp_path) == {path.name: good}


@pytest.mark.parametrize("count", [0, 1, 7, 8])
def test_geojson_in_batches_holds_every_car(count, result, tmp_path, monkeypatch):
    monkeypatch.setattr(single_layer, "_BATCH_CARS", 4)
    path = save(
        ScanResult(result.cars[:count], result.doubtful, result.coverage, ScanMetadata()), tmp_path / "a.geojson"
    )
    assert (cars_in(path, tmp_path), seal.is_intact(path, "scan")) == (count, True)
