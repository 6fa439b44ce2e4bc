"""`demo`: draws a town, scans it, studies its parking and reports on it."""

from functools import partial
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import shapely

from tilecar.core import boxes
from tilecar.core.errors import OutputError
from tilecar.core.grid import apply
from tilecar.core.quiet import no_new_filters
from tilecar.files import container, labels
from tilecar.files.metadata import LabelsMetadata, ScanMetadata, StudyMetadata
from tilecar.files.output import Output, explain
from tilecar.files.vectors.read import FilePath
from tilecar.pages.report import report
from tilecar.pipeline.scan import scan
from tilecar.study.parking.parking import parking
from tilecar.synthetic.town import CRS, Town, draw_town

_INPUTS = {"streets": "streets.geojson", "car_parks": "car-parks.geojson", "bays": "bays.geojson"}
_FLOWN = "2026-04-12T10:30"
"""As made up as the town."""
_COLOURS = {"kerbside": (255, 200, 0), "traffic": (200, 60, 255), "car_park": (255, 110, 70), "other": (90, 220, 110)}
"""Blue, green and red."""


def write_truth(town: Town, path: Path) -> None:
    """Write a town's cars as a labels file."""
    cars = gpd.GeoDataFrame({"ignore": np.zeros(len(town.cars), bool)}, geometry=boxes.polygons(town.cars), crs=CRS)
    labels.write_labels(
        path, cars, gpd.GeoDataFrame({"checked": [True]}, geometry=[town.outline], crs=CRS), LabelsMetadata()
    )


@no_new_filters()
def demo(folder: FilePath = "demo", *, overwrite: bool = False) -> gpd.GeoDataFrame:
    """Draw a synthetic town, scan it with the default model, and study its parking.

    Writes `town.tif`, its true cars as `labels.gpkg`, its `streets.geojson`, `car-parks.geojson` and `bays.geojson`,
    the scan as `cars.gpkg`, the study as `study.gpkg`, its `report.html`, and `cars.png`.

    Returns:
        The cars found. `attrs["demo"]` holds the number drawn, the files' names and the totals of the `study`.
    """
    folder = Path(folder).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise explain(folder, error) from None
    kinds = {"cars.gpkg": ScanMetadata.kind, "labels.gpkg": LabelsMetadata.kind, "town.tif": "", "cars.png": ""}
    kinds |= {"study.gpkg": StudyMetadata.kind} | dict.fromkeys(_INPUTS.values(), "")
    result, truth, imagery, picture, findings, *layers = (
        Output(folder / name, [Path(name).suffix], overwrite=overwrite, kind=kind) for name, kind in kinds.items()
    )
    page = Output(folder / "report.html", [".html"], overwrite=overwrite)
    earlier = ScanMetadata.parse(container.items(result.path), result.path)
    if others := [name for name in earlier.sources if Path(name).name != "town.tif"]:
        raise OutputError(f"{result.path} is a scan of {others[0]}, not an earlier demo. Choose another folder.")
    town = draw_town(traffic=2)
    source = imagery.write(lambda path: path.write_bytes(_geotiff(town)))
    truth.write(lambda path: write_truth(town, path))
    cars = scan(source, result.path, date=_FLOWN, overwrite=overwrite)
    inputs: dict[str, Any] = {
        name: layer.write(partial(getattr(town, name).to_file, layer=name))
        for name, layer in zip(_INPUTS, layers, strict=True)
    }
    study = parking(cars.attrs["scan"]["output"], findings.path, **inputs, overwrite=overwrite)
    drawing = picture.write(lambda path: path.write_bytes(_picture(town, study.cars)))
    cars.attrs["demo"] = {
        "drawn": len(town.cars),
        "imagery": str(source),
        "picture": str(drawing),
        "study": study.totals,
        "report": str(report(study, page.path, title="Parking in a synthetic town", overwrite=overwrite)),
    }
    return cars


def _geotiff(town: Town) -> bytes:
    with rasterio.MemoryFile(ext="tif") as file:  # GDAL does not raise when a disk fills while it closes a file
        town.write_imagery(Path(file.name))
        return file.read()


def _picture(town: Town, cars: gpd.GeoDataFrame) -> bytes:
    image = cv2.cvtColor(town.pixels, cv2.COLOR_RGB2BGR)
    rings = apply(~town.transform, shapely.get_coordinates(cars.geometry.values)).reshape(-1, 5, 2)
    for place, colour in _COLOURS.items():
        outlines = (rings[(cars.place == place).to_numpy(bool)] * 16 - 8).astype(np.int32)
        cv2.polylines(image, list(outlines), True, colour, 3, cv2.LINE_AA, 4)
    image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    image = cv2.copyMakeBorder(image, 0, 44, 0, 0, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    caption = f"Synthetic town: {len(town.cars)} cars drawn, {len(cars)} found"
    cv2.putText(image, caption, (14, len(image) - 14), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (30, 30, 30), 1, cv2.LINE_AA)
    for i, (place, colour) in enumerate(_COLOURS.items()):
        corner = (image.shape[1] - 160 * (len(_COLOURS) - i), len(image) - 14)
        cv2.putText(image, place.replace("_", " "), corner, cv2.FONT_HERSHEY_SIMPLEX, 0.8, colour, 2, cv2.LINE_AA)
    return cv2.imencode(".png", image)[1].tobytes()
