import shutil

import pytest

import tilecar

from ..scenery import needs
from .survey import PLOT_M, Survey


@pytest.fixture(scope="module")
def chromium():
    """The system's Chromium, which can find no host. It lasts a module, as Playwright holds the event loop."""
    from playwright.sync_api import sync_playwright

    needs(program := shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[rules])


@pytest.fixture
def new_tab(chromium):
    """Opens tabs that note their `requests_made` and console `errors`. An error that a test leaves there fails it."""
    tabs = []

    def open_tab(url, **options):
        tab = chromium.new_page(**{"viewport": {"width": 1100, "height": 720}} | options)
        tab.errors, tab.requests_made = [], []
        tab.on("console", lambda message: message.type in ("error", "warning") and tab.errors.append(message.text))
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.on("request", lambda request: tab.requests_made.append(request.url))
        tabs.append(tab)
        tab.goto(url)
        return tab

    yield open_tab
    errors = [error for tab in tabs for error in tab.errors]
    for tab in tabs:
        tab.close()
    assert errors == []


@pytest.fixture(scope="session")
def survey():
    return Survey.made_up()


@pytest.fixture(scope="session")
def survey_imagery(survey, town, tmp_path_factory):
    return survey.write_imagery(tmp_path_factory.mktemp("Client's private folder") / "survey.tif", town)


@pytest.fixture
def survey_scan(survey, survey_imagery, tmp_path):
    return survey.write_scan(tmp_path / "cars.gpkg", survey_imagery)


@pytest.fixture
def draw(survey_scan, tmp_path):
    """Draws a sample of the survey."""

    def drawn(plots, **options):
        tilecar.sample(survey_scan, tmp_path / "labels.gpkg", plots=plots, size=PLOT_M, seed=0, **options)
        return tmp_path / "labels.gpkg"

    return drawn
