"""Scan results as GeoParquet and GeoJSON. These hold one layer, so the coverage travels in the file's metadata."""

import io
import json
from pathlib import Path
from typing import Any

import geopandas as gpd
import pyarrow
import pyogrio
import shapely

from tilecar.core.errors import VectorError
from tilecar.files import seal
from tilecar.files.batches import Batches
from tilecar.files.metadata import ScanMetadata

KEY = "tilecar"
_FEATURES = b'"features": ['
_BATCH_CARS = 10_000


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


def write_parquet(path: Path, cars: Batches, coverage: gpd.GeoDataFrame, metadata: ScanMetadata) -> None:
    """Write GeoParquet in the imagery's CRS. pandas and geopandas give the metadata back as `attrs`."""
    import pyarrow.parquet

    # geopandas writes only whole frames, so it describes an empty one, and the rows are streamed after that.
    empty, buffer = cars.frame([]), io.BytesIO()
    empty.attrs = _sealed(metadata, coverage)
    empty.to_parquet(buffer, index=False)
    schema = pyarrow.parquet.read_schema(buffer)
    geo = json.loads(schema.metadata[b"geo"])
    if len(cars):
        geo["columns"]["geometry"] |= {"geometry_types": ["Polygon"], "bbox": cars.bounds}
    fields = [each if each.name == "geometry" else cars.schema.field(each.name) for each in schema]
    schema = pyarrow.schema(fields, schema.metadata | {b"geo": json.dumps(geo)})
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in cars:
            writer.write_table(pyarrow.table(batch.select(schema.names)).cast(schema))


def write_geojson(path: Path, cars: Batches, coverage: gpd.GeoDataFrame, metadata: ScanMetadata) -> None:
    """Write GeoJSON in WGS 84, as its standard asks, with the metadata as a member of the collection."""
    member = json.dumps(_sealed(metadata, coverage))
    head, _ = _encoded(cars.schema.empty_table(), cars.crs_wkt, FOREIGN_MEMBERS_COLLECTION=member)
    parts = (batch.slice(start, _BATCH_CARS) for batch in cars for start in range(0, len(batch), _BATCH_CARS))
    # GDAL ignores a failed write of GeoJSON, so it only encodes, and Python writes.
    with path.open("wb") as file:
        file.write(head + _FEATURES)
        for number, part in enumerate(parts):
            file.write((b",\n" if number else b"\n") + _encoded(pyarrow.table(part), cars.crs_wkt)[1])
        file.write(b"\n]\n}\n")


def _encoded(cars: pyarrow.Table, crs_wkt: str, **options: str) -> tuple[bytes, bytes]:
    """Return what precedes the features in GDAL's GeoJSON, and the features."""
    buffer, options = io.BytesIO(), {"RFC7946": "YES", "COORDINATE_PRECISION": "8", **options}
    pyogrio.write_arrow(cars, buffer, "cars", "GeoJSON", "geometry", "Polygon", crs_wkt, layer_options=options)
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
