"""`demo`: draws a town, scans it and pictures the result."""

from pathlib import Path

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
from tilecar.files.metadata import LabelsMetadata, ScanMetadata
from tilecar.files.output import Output, explain
from tilecar.files.vectors.read import FilePath
from tilecar.pipeline.scan import scan
from tilecar.synthetic.town import CRS, Town, draw_town


def write_truth(town: Town, path: Path) -> None:
    """Write a town's cars as a labels file."""
    cars = gpd.GeoDataFrame({"ignore": np.zeros(len(town.cars), bool)}, geometry=boxes.polygons(town.cars), crs=CRS)
    labels.write_labels(
        path, cars, gpd.GeoDataFrame({"checked": [True]}, geometry=[town.outline], crs=CRS), LabelsMetadata()
    )


@no_new_filters()
def demo(folder: FilePath = "demo", *, overwrite: bool = False) -> gpd.GeoDataFrame:
    """Draw a synthetic town and scan it with the default model.

    Writes `town.tif`, its true cars as `labels.gpkg`, the scan as `cars.gpkg`, and `cars.png`.

    Returns:
        The cars found. `attrs["demo"]` holds the number drawn and the files' names.
    """
    folder = Path(folder).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise explain(folder, error) from None
    kinds = {"cars.gpkg": ScanMetadata.kind, "labels.gpkg": LabelsMetadata.kind, "town.tif": "", "cars.png": ""}
    result, truth, imagery, picture = (
        Output(folder / name, [Path(name).suffix], overwrite=overwrite, kind=kind) for name, kind in kinds.items()
    )
    earlier = ScanMetadata.parse(container.items(result.path), result.path)
    if others := [name for name in earlier.sources if Path(name).name != "town.tif"]:
        raise OutputError(f"{result.path} is a scan of {others[0]}, not an earlier demo. Choose another folder.")
    town = draw_town()
    source = imagery.write(lambda path: path.write_bytes(_geotiff(town)))
    truth.write(lambda path: write_truth(town, path))
    cars = scan(source, result.path, overwrite=overwrite)
    drawing = picture.write(lambda path: path.write_bytes(_picture(town, cars)))
    cars.attrs["demo"] = {"drawn": len(town.cars), "imagery": str(source), "picture": str(drawing)}
    return cars


def _geotiff(town: Town) -> bytes:
    with rasterio.MemoryFile(ext="tif") as file:  # GDAL does not raise when a disk fills while it closes a file
        town.write_imagery(Path(file.name))
        return file.read()


def _picture(town: Town, cars: gpd.GeoDataFrame) -> bytes:
    image = cv2.cvtColor(town.pixels, cv2.COLOR_RGB2BGR)
    rings = apply(~town.transform, shapely.get_coordinates(cars.geometry.values)).reshape(-1, 5, 2)
    cv2.polylines(image, list((rings * 16 - 8).astype(np.int32)), True, (120, 45, 255), 3, cv2.LINE_AA, 4)
    image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    image = cv2.copyMakeBorder(image, 0, 44, 0, 0, cv2.BORDER_CONSTANT, value=(255, 255, 255))
    caption = f"Synthetic town: {len(town.cars)} cars drawn, {len(cars)} found"
    cv2.putText(image, caption, (14, len(image) - 14), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (30, 30, 30), 1, cv2.LINE_AA)
    return cv2.imencode(".png", image)[1].tobytes()
