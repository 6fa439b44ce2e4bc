"""Where the shapes of a very large layer are: read in batches, and if possible without building geometry."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import geopandas as gpd
import numpy as np
import pyogrio
import shapely
from pyproj import CRS

from tilecar.files.batches import BOX, BOX_HEAD
from tilecar.files.vectors.read import FilePath, chosen_layer
from tilecar.files.vectors.source import PARQUET, StoredLayer, name_of, open_layers

if TYPE_CHECKING:
    import pyarrow

BATCH = 100_000
"""GDAL reads several ahead, on as many threads."""


class Middles(NamedTuple):
    """Some of a layer's rows, without those that have no shape."""

    xy: np.ndarray
    """The middle of each shape's bounds."""
    values: np.ndarray
    """Its number in the column that was asked for, or NaN."""
    crs_wkt: str | None


def read_middles(path: FilePath, layer: str, column: str | None) -> Iterator[Middles]:
    """Yield the batches of a file's layer."""
    with open_layers(path) as layers:
        stored = chosen_layer(layers, layer, name_of(path))
        read = _from_parquet if stored.suffix in PARQUET else _from_gdal
        with closing(read(stored, column)) as batches:
            while batch := stored.ask(lambda: next(batches, None)):
                yield batch


def middles_of(frame: gpd.GeoDataFrame, column: str | None) -> Iterator[Middles]:
    """Yield the batches of a layer in memory."""
    for start in range(0, len(frame), BATCH):
        part = frame.iloc[start : start + BATCH]
        yield _middles(shapely.bounds(part.geometry.values), part.get(column), frame.crs)


def _from_gdal(stored: StoredLayer, column: str | None) -> Generator[Middles, None, None]:
    how = {"columns": [column] if column else [], "batch_size": BATCH, "use_pyarrow": True}
    with pyogrio.open_arrow(stored.path, layer=stored.layer, **how) as (info, batches):
        for batch in batches:
            yield _of_batch(batch, info["geometry_name"] or "wkb_geometry", column, info["crs"])


def _from_parquet(stored: StoredLayer, column: str | None) -> Generator[Middles, None, None]:
    import pyarrow.parquet

    with Path(stored.path).open("rb") as opened:
        file = pyarrow.parquet.ParquetFile(opened, buffer_size=2**20, pre_buffer=False)
        geo = json.loads((file.schema_arrow.metadata or {}).get(b"geo", "{}"))
        info = geo.get("columns", {}).get(geometry := geo.get("primary_column"), {})
        if info.get("encoding") != "WKB":
            yield from middles_of(gpd.read_parquet(stored.path), column)
            return
        names = [name for name in (geometry, column) if name in file.schema_arrow.names]
        for batch in file.iter_batches(BATCH, columns=names, use_threads=False):
            yield _of_batch(batch, geometry, column, info.get("crs", "OGC:CRS84"))  # the standard's default


def _of_batch(batch: "pyarrow.RecordBatch", geometry: str, column: str | None, crs: Any) -> Middles:
    values = batch[column].to_pandas() if column in batch.schema.names else None
    return _middles(_bounds(batch[geometry]), values, crs)


def _bounds(wkb: "pyarrow.Array") -> np.ndarray:
    """Return the bounds of shapes. Boxes, as an unedited scan holds, are read straight from the bytes."""
    import pyarrow

    wkb = getattr(wkb, "storage", wkb).cast(pyarrow.large_binary())
    offsets = np.frombuffer(wkb.buffers()[1], np.int64)[wkb.offset : wkb.offset + len(wkb) + 1]
    if len(wkb) and not wkb.null_count and (np.diff(offsets) == BOX.itemsize).all():
        boxes = np.frombuffer(wkb.buffers()[2], BOX, len(wkb), offsets[0])
        if (boxes["head"] == BOX_HEAD).all():
            corners = np.ascontiguousarray(boxes["xy"].swapaxes(0, 1))
            return np.hstack([corners.min(0), corners.max(0)])
    return shapely.bounds(shapely.from_wkb(wkb.to_numpy(zero_copy_only=False), on_invalid="fix"))


def _middles(bounds: np.ndarray, column: Any, crs: Any) -> Middles:
    values = np.full(len(bounds), np.nan) if column is None else column.to_numpy(float, na_value=np.nan)
    is_there = ~np.isnan(bounds[:, 0])
    xy = (bounds[:, :2] + bounds[:, 2:]) / 2
    return Middles(xy[is_there], values[is_there], crs and CRS.from_user_input(crs).to_wkt())
