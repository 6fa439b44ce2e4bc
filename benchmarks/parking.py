"""How well cars are placed and bays are called, and what a city's study costs. See docs/parking.md.

python -m benchmarks.parking [tuning] [held_out] [bays] [scale]
"""

import sys
from functools import cache
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

import tilecar
from benchmarks.common import CRS, TILECAR, data, measure, workspace
from tilecar.core import boxes
from tilecar.files.metadata import ScanMetadata
from tilecar.files.scan import ScanResult
from tilecar.study.accuracy.matching import MATCH_M
from tilecar.study.pairing import pair_up

LABELS = Path(__file__).parents[1] / "labels/places"
PLACES = ["kerbside", "traffic", "off_street"]
BLOCK_M = 100


@cache
def scanned(name: str) -> gpd.GeoDataFrame:
    """Return the cars of a survey, by the default model."""
    return tilecar.scan(data() / name, workers=1)


def in_metres(shapes: gpd.GeoSeries, labels: pd.DataFrame) -> list[np.ndarray]:
    """Return the middles of some shapes, and the labelled places, in one UTM zone."""
    points = gpd.GeoSeries.from_xy(labels.lon, labels.lat, crs=4326)
    return [
        shapely.get_coordinates(each.to_crs(points.estimate_utm_crs()).centroid.values) for each in (shapes, points)
    ]


def placed(survey: str, streets: Path | gpd.GeoDataFrame, part: str) -> pd.DataFrame:
    """Return the labelled cars that the model finds, with the place that the study gives each."""
    labels = pd.read_csv(LABELS / "cars.csv").query(
        "survey == @name and part == @part and place != 'unsure'", local_dict={"name": Path(survey).name, "part": part}
    )
    cars = tilecar.parking(scanned(survey), streets=streets).cars
    car, label = pair_up(*in_metres(cars.geometry, labels), MATCH_M)
    return labels.iloc[label].assign(found=cars.place.replace("other", "off_street").to_numpy()[car])


def places(part: str) -> None:
    """Print the confusion table of one part of the labels, and what Boston scores without its tags."""
    exported = data() / "open/boston/streets.geojson"
    cars = pd.concat(
        [placed("open/boston", exported, part), placed("imagery/sydney", LABELS / "sydney-streets.geojson", part)]
    )
    is_right = cars.place == cars.found
    print(f"{part}: {is_right.sum()} of {len(cars)} placed rightly, {is_right.mean():.1%}")
    print(is_right.groupby(cars.survey).agg(["sum", "size", "mean"]).round(3))
    print(pd.crosstab(cars.place, cars.found).reindex(index=PLACES, columns=PLACES, fill_value=0))
    streets = gpd.read_file(exported)
    bare = placed("open/boston", streets[(streets.highway != "service") & streets.tunnel.isna()][["geometry"]], part)
    print(f"Boston as bare centrelines: {(bare.place == bare.found).mean():.1%}\n")


def bays() -> None:
    """Print how the audited bays are called, from the model's cars and from the labelled ones."""
    labels, scan = pd.read_csv(LABELS / "wageningen-bays.csv"), scanned("open/wageningen")
    labelled = gpd.read_file(LABELS.parent / "train/wageningen.gpkg", layer="cars")
    labelled.attrs = {key: dict(value) for key, value in scan.attrs.items()}  # its coverage, and nothing doubtful
    for name, cars in {"the model's cars": scan, "the labelled cars": labelled}.items():
        study = tilecar.parking(cars, bays=data() / "open/wageningen/bays.geojson")
        middles, audited = in_metres(study.bays.geometry, labels)
        found = study.bays.status.to_numpy()[KDTree(middles).query(audited)[1]]  # a double is found by the one kept
        print(f"From {name}, {(found == labels.status).sum()} of {len(labels)} bays are called rightly.")
        print(study.totals["bays"], pd.crosstab(labels.status, found), "", sep="\n")


def write_city(folder: Path, streets: int, cars: int, bay_count: int) -> None:
    """Write a scan of a grid of bent streets, with car parks in some blocks and drives in all."""
    rng, side = np.random.default_rng(0), round((streets / 2) ** 0.5)
    corners = np.mgrid[:side, :side].reshape(2, -1).T * BLOCK_M + np.array([500_000.0, 5_400_000])
    way = np.repeat([[1, 0], [0, 1]], len(corners), axis=0)
    starts, left = np.tile(corners, (2, 1)), way[:, ::-1] * (-1, 1)
    along, bend = (
        np.linspace(0, BLOCK_M, 6)[:, None],
        rng.normal(0, 0.3, (len(way), 6, 1)) * np.array([0, 1, 1, 1, 1, 0])[:, None],
    )
    lines = shapely.linestrings(starts[:, None] + way[:, None] * along + left[:, None] * bend)
    columns = {"name": [f"Street {i // 10}" for i in range(len(lines))], "highway": "residential", "lanes": "2"}
    gpd.GeoDataFrame(columns, geometry=lines, crs=CRS).to_crs(4326).to_file(folder / "streets.gpkg")

    layout = np.mgrid[20:80:2.5, 20:80:15].reshape(2, -1).T
    parks = corners[rng.choice(len(corners), -(-bay_count // len(layout)), replace=False)]
    spaces = (parks[:, None] + layout).reshape(-1, 2)[:bay_count]
    shapes = boxes.polygons(boxes.from_pose(spaces, np.full(len(spaces), np.pi / 2), np.array([5, 2.5])))
    gpd.GeoDataFrame(geometry=shapes, crs=CRS).to_file(folder / "bays.gpkg")
    gpd.GeoDataFrame(geometry=shapely.box(*(parks + 16).T, *(parks + 82).T), crs=CRS).to_file(folder / "car-parks.gpkg")

    slots = np.array(
        [(at, out) for at in np.arange(12, 90, 5.8) for out in (-4.5, 4.5)]
        + [(at, 1.6) for at in (25, 60)]
        + [(at, -11) for at in (20, 35, 50, 65)]
    )
    taken = spaces[rng.random(len(spaces)) < 0.7]
    street, slot = np.divmod(np.sort(rng.choice(len(way) * len(slots), cars - len(taken), replace=False)), len(slots))
    xy = np.vstack([starts[street] + way[street] * slots[slot, :1] + left[street] * slots[slot, 1:], taken])
    heading = np.append((way[street, 1] + (slots[slot, 1] < -10)) * np.pi / 2, np.full(len(taken), np.pi / 2))
    shapes = boxes.polygons(boxes.from_pose(xy + rng.normal(0, 0.15, xy.shape), heading, np.array([4.5, 1.9])))
    columns = {
        "score": rng.uniform(0.5, 1, cars).round(4),
        "length_m": 4.5,
        "width_m": 1.9,
        "azimuth_deg": 90 - np.degrees(heading) % 180,
        "source": "city.tif",
    }
    found = gpd.GeoDataFrame(columns, geometry=shapes, crs=CRS)
    ground = shapely.box(*(corners[0] - 20), *(corners[-1] + BLOCK_M))
    coverage = gpd.GeoDataFrame({"status": ["scanned"], "reason": ""}, geometry=[ground], crs=CRS)
    ScanResult(found, found[:0], coverage, ScanMetadata()).write(folder / "cars.gpkg")


def scale() -> None:
    """Print what the command takes for a city, and for a tenth and a thousandth of it."""
    for share in (1000, 10, 1):
        sizes, folder = [count // share for count in (50_000, 1_000_000, 200_000)], workspace() / f"parking-{share}"
        if not (folder / "cars.gpkg").exists():
            folder.mkdir(exist_ok=True)
            write_city(folder, *sizes)
        inputs = [f"--{name}={folder / name}.gpkg" for name in ("streets", "car-parks", "bays")]
        (folder / "study.gpkg").unlink(missing_ok=True)
        cost = measure([*TILECAR, "parking", folder / "cars.gpkg", *inputs, "-o", folder / "study.gpkg"])
        print("{:,} streets, {:,} cars, {:,} bays:".format(*sizes), f"{cost.cpu_s:.1f} CPU s, {cost.peak_mb:.0f} MB")
        print(cost.output, "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("tuning", "held_out", "bays", "scale"):
        {"bays": bays, "scale": scale}.get(name, lambda name=name: places(name))()
