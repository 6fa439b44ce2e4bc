"""A small survey whose scan has known errors, and a user who corrects it."""

import json
import urllib.error
import urllib.request
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine

from ..scenery import EAST, NORTH, centres, square, write_raster
from ..study.made_scans import write_scored

WIDTH_M, HEIGHT_M, PLOT_M = 150, 125, 25
PAINT = (255, 0, 255)


@dataclass(frozen=True)
class Survey:
    """Places are in metres from the made-up origin. Thirty plots cover it all, with 25 errors."""

    found: np.ndarray
    false: np.ndarray
    missed: np.ndarray
    doubtful_cars: np.ndarray
    doubtful_others: np.ndarray
    lorries: np.ndarray
    """Taken for cars by the scan."""

    @classmethod
    def made_up(cls):
        rng = np.random.default_rng(0)
        lattice = np.mgrid[2.5:WIDTH_M:5, 2.5:HEIGHT_M:5].reshape(2, -1).T
        places = rng.permutation(lattice + rng.uniform(-0.8, 0.8, lattice.shape))
        return cls(*np.split(places, np.cumsum([150, 8, 8, 6, 12, 3]))[:-1])

    @property
    def cars(self):
        return np.vstack([self.found, self.missed, self.doubtful_cars])

    def write_imagery(self, path, town):
        """The town, with a square of paint on each true car."""
        pixels = town.pixels[: HEIGHT_M * 10, : WIDTH_M * 10].copy()
        for col, row in np.rint((self.cars * (1, -1) + (0, HEIGHT_M)) * 10).astype(int):
            pixels[row - 4 : row + 4, col - 4 : col + 4] = PAINT
        return write_raster(path, pixels, Affine(0.1, 0, EAST, 0, -0.1, NORTH + HEIGHT_M), tiled=True)

    def write_scan(self, path, imagery, **metadata):
        sure = np.vstack([self.found, self.false, self.lorries])
        doubtful = np.vstack([self.doubtful_cars, self.doubtful_others])
        scores = np.concatenate([np.linspace(0.99, 0.6, len(sure)), np.full(len(doubtful), 0.3)])
        ground = square(0, 0, WIDTH_M, HEIGHT_M)
        return write_scored(path, np.vstack([sure, doubtful]), scores, ground, sources=[str(imagery)], **metadata)


def marks(labels):
    """Return the places of the cars and of the lorries in a labels file."""
    cars = gpd.read_file(labels, layer="cars")
    xy, is_lorry = centres(cars) - (EAST, NORTH), cars.ignore.to_numpy(bool)
    return xy[~is_lorry], xy[is_lorry]


def plots(labels):
    """Return a sample's plots by their number, in metres from the made-up origin."""
    areas = gpd.read_file(labels, layer="areas", fid_as_index=True).to_crs(32632).reset_index()
    return areas.set_geometry(areas.translate(-EAST, -NORTH)).set_index("plot")


def within(plot, xy):
    return xy[shapely.intersects(plot.geometry, shapely.points(xy))]


def ask(page, route, body=None, **headers):
    """Return the status and the content of a page's answer."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(route if "://" in route else page.url + route, data, headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        content = response.read()
        return response.status, json.loads(content) if "json" in response.headers["Content-Type"] else content


def first_with_cars(page):
    every = (ask(page, f"plots/{each['id']}")[1] for each in ask(page, "sample")[1]["plots"])
    return next(plot for plot in every if len(cars_of(plot)) > 2)


def cars_of(plot):
    return [mark for mark in plot["marks"] if mark["kind"] == "car" and mark["inside"]]


def new_car(plot, east=3, south=4):
    return {"id": "new", "kind": "car", "x": plot["bounds"][0] + east, "y": plot["bounds"][1] + south}


def finish(page, plot, *changes):
    """Send a plot as the page does, and return the answer."""
    return ask(page, f"plots/{plot['id']}", {"version": plot["version"], "changes": changes})[1]


class User:
    """Works by mouse and keys alone, finds places by the plot's outline on the screen, and counts the actions."""

    def __init__(self, tab, labels):
        self.tab, self.labels, self.actions = tab, labels, 0
        self.plots = plots(labels)
        self.wait()

    def wait(self):
        self.tab.locator("body[aria-busy=false]").wait_for()

    @property
    def plot(self):
        return self.plots.loc[int(self.text("heading").removeprefix("Plot "))]

    def text(self, name):
        return self.tab.locator(f"#{name}").inner_text()

    def on_screen(self, xy):
        box = self.tab.evaluate("document.getElementById('outline').getBoundingClientRect().toJSON()")
        west, south, east, north = self.plot.geometry.bounds
        shares = (xy[0] - west) / (east - west), (north - xy[1]) / (north - south)
        return box["x"] + shares[0] * box["width"], box["y"] + shares[1] * box["height"]

    def click(self, xy):
        self.actions += 1
        self.tab.mouse.click(*self.on_screen(xy))

    def press(self, key, at=None):
        self.actions += 1
        if at is not None:
            self.tab.mouse.move(*self.on_screen(at))
        self.tab.keyboard.press(key)
        self.wait()

    def correct(self, survey):
        plot = self.plot
        for xy in within(plot, np.vstack([survey.false, survey.missed, survey.doubtful_cars])):
            self.click(xy)
        for xy in within(plot, survey.lorries):
            self.press("l", at=xy)
