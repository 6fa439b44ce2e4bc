import io

import geopandas as gpd
import numpy as np
import pytest
import shapely
from PIL import Image

import tilecar

from ..scenery import CRS, points, square
from ..study.made_scans import check, write_scored
from .survey import HEIGHT_M, PLOT_M, WIDTH_M

ODD = "</script><img src=x onerror=alert(1)> {{ 7 * 7 }} & 東京"
KINDS = ["scan", "count", "comparison", "study", "two studies"]


@pytest.fixture(scope="module")
def reports(survey, survey_imagery, tmp_path_factory):
    """A page and the totals of each kind of result."""
    folder = tmp_path_factory.mktemp("reports")
    rows = np.array([(x, y) for y in (21, 29, 91, 99) for x in np.arange(15, 60 if y > 50 else 140, 5.5)])
    cars, ground = np.vstack([rows, survey.found[abs(survey.found[:, 1] - 60) < 18]]), square(0, 0, WIDTH_M, HEIGHT_M)
    scans = [
        write_scored(
            folder / f"{date}.gpkg", xy, 0.95, ground, sources=[str(survey_imagery)], date=date, attribution=[ODD]
        )
        for date, xy in (("2025", cars[12:]), ("2026", cars))
    ]
    tilecar.sample(scans[1], labels := folder / "labels.gpkg", plots=14, size=PLOT_M, seed=0)
    check(labels)
    lines = [shapely.LineString(points([(0, y), (WIDTH_M + 50, y)])) for y in (25, 95, 500)]
    streets = gpd.GeoDataFrame({"name": ["Long Street", ODD, "Far Street"]}, geometry=lines, crs=CRS)
    strips = [square(10 * i, 40, 10 * i + 10, 80) for i in range(16)]
    names = [ODD, *(f"Yard {i}" for i in range(1, 16))]
    parks = gpd.GeoDataFrame({"name": names, "spaces": 8}, geometry=strips, crs=CRS)
    bays = gpd.GeoDataFrame(geometry=[square(x, 41, x + 2.5, 46) for x in np.arange(0, 50, 2.5)], crs=CRS)
    inputs = {"streets": streets, "car_parks": parks, "bays": bays}
    studies = [
        tilecar.parking(scans[0], folder / "before.gpkg", **inputs),
        tilecar.parking(scans[1], folder / "study.gpkg", **inputs, labels=labels, zones=parks[:2]),
    ]
    results = [
        scans[1],
        tilecar.count(scans[1], parks, folder / "count.gpkg", capacity="spaces", labels=labels),
        tilecar.compare(*scans, folder / "change.gpkg", grid=50),
        studies[1],
        tilecar.compare(folder / "before.gpkg", folder / "study.gpkg", folder / "changes.gpkg"),
    ]
    pages = [
        tilecar.report(result, folder / f"{kind}.html", title=ODD) for kind, result in zip(KINDS, results, strict=True)
    ]
    return dict(zip(KINDS, zip(pages, results, strict=True), strict=True))


@pytest.fixture
def show(new_tab):
    def shown(page, **options):
        tab = new_tab(page.as_uri(), offline=True, **options)
        tab.locator("body.ready").wait_for()
        return tab

    return shown


def map_of(tab):
    return np.asarray(Image.open(io.BytesIO(tab.locator("#map").screenshot())).convert("RGB"), int)


def column(table, number):
    return table.locator(f"tbody td:nth-child({number})").all_text_contents()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_opens_offline_fits_a_phone_and_prints(reports, show, kind):
    page, _ = reports[kind]
    tab = show(page, viewport={"width": 360, "height": 740}, is_mobile=True)
    assert (tab.title(), tab.locator("h1").inner_text()) == (ODD, ODD)
    assert ODD in tab.locator("#method").inner_text()
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert tab.locator("#answer .lead").bounding_box()["y"] < 300
    assert map_of(tab).std() > 20
    assert tab.pdf().startswith(b"%PDF")
    tab.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins
    tab.emulate_media(media="print")
    assert tab.evaluate("document.documentElement.scrollWidth") == 680
    assert tab.locator("tbody tr:not(.unseen):not(:visible)").count() == tab.locator("#zoom:visible").count() == 0
    assert [each for each in tab.requests_made if not each.startswith("data:")] == [page.as_uri()]


def test_the_answer_is_the_corrected_figure(reports, show):
    totals = {"count": reports["count"][1].attrs["count"], "study": reports["study"][1].totals["kerbs"]}
    for kind, figures in totals.items():
        lead = show(reports[kind][0]).locator("#answer .lead").inner_text()
        assert lead.startswith(f"{figures['cars_corrected']:.0f}cars")
        assert lead.endswith(f"95% interval: {figures['cars_low']:.0f} to {figures['cars_high']:.0f}")
    assert show(reports["comparison"][0]).locator("#answer .lead b").inner_text() == "+12"


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326"])
def test_cars_lie_on_their_imagery_and_the_map_zooms(survey, survey_imagery, show, tmp_path, crs):
    scan = write_scored(
        tmp_path / "a.gpkg", survey.cars, 0.9, square(0, 0, WIDTH_M, HEIGHT_M), sources=[str(survey_imagery)]
    )
    for layer in ("cars", "coverage"):
        gpd.read_file(scan, layer=layer).to_crs(crs).to_file(tmp_path / "moved.gpkg", layer=layer)
    tab = show(tilecar.report(tmp_path / "moved.gpkg", tmp_path / "report.html", source=survey_imagery))
    tab.get_by_label("Zoom in").click()
    tab.get_by_text("10 m", exact=True).wait_for()
    is_dot = np.abs(map_of(tab) - (255, 45, 120)).max(2) < 12
    tab.get_by_label("Cars", exact=True).uncheck()
    is_paint = map_of(tab) @ (1, -2, 1) > 240
    assert is_paint.sum() > 200
    assert is_dot[is_paint].mean() > 0.8


def test_tables_sort_and_lead_to_the_map(reports, show):
    page, study = reports["study"]
    tab = show(page)
    streets, parks, _ = tab.locator(".table").all()
    assert column(streets, 1) == ["Long Street", ODD, "Far Street"]
    assert column(streets, 2) == [*(f"{each:.0f}" for each in study.streets.cars_corrected.nlargest(2)), "–"]
    assert "1 of the 3 streets (Far Street)" in tab.locator("#unseen").inner_text()

    assert parks.locator("tbody tr:visible").count() == 12
    parks.get_by_text("Show all 16").click()
    parks.get_by_role("button", name="Car park").click()
    assert column(parks, 1) == [ODD, *(f"Yard {i}" for i in range(1, 16))]
    for is_falling in (True, False):
        parks.get_by_role("button", name="Cars").click()
        *seen, unseen = column(parks, 2)
        assert (list(map(int, seen)), unseen) == (sorted(map(int, seen), reverse=is_falling), "–")
    parks.get_by_label("Find by name").fill("ard 7")
    parks.get_by_text("Yard 7").click()
    assert tab.locator("#details h3").inner_text() == "Yard 7"

    streets.locator("tbody tr").nth(1).click()
    assert tab.locator("#details h3").inner_text() == ODD
    tab.get_by_label("Show it all").click()
    parks.get_by_text("Yard 7").click()
    tab.locator("#map").click(position={"x": 600, "y": 5})
    assert tab.locator("#details:visible").count() == 0
    tab.locator("#map").click()  # its middle
    assert tab.locator("#details h3").inner_text() == "Yard 7"
