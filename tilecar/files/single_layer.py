"""Scan results as GeoParquet and GeoJSON. These hold one layer, so the coverage travels in the file's metadata."""

import io
import json
from pathlib import Path
from typing import Any

import geopandas as gpd
import pyogrio
import shapely

from tilecar.core.errors import VectorError
from tilecar.files import seal
from tilecar.files.metadata import ScanMetadata

KEY = "tilecar"
_FEATURES = b'"features": ['
_BATCH_CARS = 50_000


def pack(metadata: ScanMetadata, coverage: gpd.GeoDataFrame) -> dict[str, Any]:
    """Return what travels with the cars, as JSON values."""
    wkt = shapely.to_wkt(coverage.geometry.values, rounding_precision=-1)
    rows = [
        dict(zip(("status", "reason", "wkt"), row, strict=True))
        for row in zip(coverage.status, coverage.reason, wkt, strict=True)
    ]
    return metadata.items() | {"coverage": rows, "coverage_crs": coverage.crs.to_wkt()}


def unpack(packed: dict[str, Any]) -> tuple[dict[str, Any], gpd.GeoDataFrame]:
    """Return the metadata items and the coverage."""
    rows = [(row["status"], row["reason"], shapely.from_wkt(row["wkt"])) for row in packed["coverage"]]
    return packed, gpd.GeoDataFrame(rows, columns=["status", "reason", "geometry"], crs=packed["coverage_crs"])


def _sealed(metadata: ScanMetadata, coverage: gpd.GeoDataFrame) -> dict[str, Any]:
    return {KEY: pack(metadata, coverage) | {seal.KEY: seal.BLANK}}


def write_parquet(path: Path, cars: gpd.GeoDataFrame, coverage: gpd.GeoDataFrame, metadata: ScanMetadata) -> None:
    """Write GeoParquet in the imagery's CRS. pandas and geopandas give the metadata back as `attrs`."""
    cars = cars.copy(deep=False)
    cars.attrs = _sealed(metadata, coverage)
    cars.to_parquet(path, index=False)


def write_geojson(path: Path, cars: gpd.GeoDataFrame, coverage: gpd.GeoDataFrame, metadata: ScanMetadata) -> None:
    """Write GeoJSON in WGS 84, as its standard asks, with the metadata as a member of the collection."""
    member = json.dumps(_sealed(metadata, coverage))
    head, _ = _encoded(cars[:0], FOREIGN_MEMBERS_COLLECTION=member)
    # GDAL ignores a failed write of GeoJSON, so it only encodes, and Python writes.
    with path.open("wb") as file:
        file.write(head + _FEATURES)
        for start in range(0, len(cars), _BATCH_CARS):
            file.write((b",\n" if start else b"\n") + _encoded(cars[start : start + _BATCH_CARS])[1])
        file.write(b"\n]\n}\n")


def _encoded(cars: gpd.GeoDataFrame, **options: str) -> tuple[bytes, bytes]:
    """Return what precedes the features in GDAL's GeoJSON, and the features."""
    buffer, options = io.BytesIO(), {"RFC7946": "YES", "COORDINATE_PRECISION": "8", **options}
    pyogrio.write_dataframe(cars, buffer, "cars", driver="GeoJSON", layer_options=options)
    head, _, rest = buffer.getvalue().rpartition(_FEATURES)
    return head, rest.rpartition(b"]")[0].strip()


def read_packed(path: Path) -> dict[str, Any] | None:
    """Return what travels with the cars in such a file, if anything does."""
    try:
        if path.suffix.lower() == ".parquet":
            import pyarrow.parquet

            with path.open("rb") as file:  # pyarrow would take some names for URLs
                holder = json.loads((pyarrow.parquet.read_metadata(file).metadata or {}).get(b"PANDAS_ATTRS", "{}"))
        else:
            holder = json.loads(
                path.read_bytes(), object_hook=lambda each: None if each.get("type") == "Feature" else each
            )
    except (OSError, ValueError) as error:
        raise VectorError(f"{path} could not be read: {error}. Give the output of tilecar scan.") from None
    return holder.get(KEY) if isinstance(holder, dict) else None
