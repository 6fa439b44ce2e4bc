"""A layer that passes through memory a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pyarrow as pa
import shapely

BOX = np.dtype([("head", "V13"), ("xy", "<f8", (5, 2))])
"""The WKB of a polygon with four corners."""
BOX_HEAD = np.void(shapely.to_wkb(shapely.box(0, 0, 1, 1), byte_order=1)[:13])
_POINT = np.dtype([("head", "V5"), ("xy", "<f8", 2)])
_POINT_HEAD = np.void(shapely.to_wkb(shapely.Point(0, 0), byte_order=1)[:5])
ROWS = 50_000


@dataclass(frozen=True)
class Batches:
    """Rows that can be read any number of times. Each has a shape, as WKB in the column `geometry`."""

    read: Callable[[], Iterable[pa.RecordBatch]]
    schema: pa.Schema
    count: int
    crs_wkt: str
    bounds: tuple[float, ...] = ()
    """Of all the shapes, for a format that states them before the rows."""

    @classmethod
    def of(cls, frame: "gpd.GeoDataFrame | Self") -> Self:
        """Return a frame's rows as batches."""
        if isinstance(frame, cls):
            return frame
        assert isinstance(frame, gpd.GeoDataFrame)
        table = pa.Table.from_pandas(frame.to_wkb(), preserve_index=False)
        table = table.set_column(table.column_names.index("geometry"), "geometry", table["geometry"].cast(pa.binary()))
        # Without rows, pandas 2 gives a column of text no type, and GDAL refuses that.
        table = table.cast(pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in table.schema))
        return cls(lambda: table.to_batches(ROWS), table.schema, len(frame), frame.crs.to_wkt(), (*frame.total_bounds,))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return iter(self.read())

    def frame(self, batches: Iterable[pa.RecordBatch] | None = None) -> gpd.GeoDataFrame:
        """Return all the rows, or some batches of them, in memory."""
        columns, shapes = [], [np.empty(0, object)]
        names = [name for name in self.schema.names if name != "geometry"]
        for batch in self if batches is None else batches:
            columns.append(batch.select(names))
            shapes.append(shapely.from_wkb(batch["geometry"].to_numpy(zero_copy_only=False)))
        table = pa.Table.from_batches(columns, pa.schema(map(self.schema.field, names)))
        return gpd.GeoDataFrame(table.to_pandas(), geometry=np.concatenate(shapes), crs=self.crs_wkt)


def boxes_as_wkb(corners: np.ndarray) -> pa.Array:
    """Return the polygons with these corners (n, 4, 2), without building them."""
    return _as_wkb(BOX, BOX_HEAD, corners[:, [0, 1, 2, 3, 0]])


def points_as_wkb(xy: np.ndarray) -> pa.Array:
    """Return the points at these places (n, 2), without building them."""
    return _as_wkb(_POINT, _POINT_HEAD, xy)


def _as_wkb(layout: np.dtype, head: np.void, xy: np.ndarray) -> pa.Array:
    shapes = np.empty(len(xy), layout)
    shapes["head"], shapes["xy"] = head, xy
    offsets = np.arange(len(xy) + 1, dtype=np.int32) * layout.itemsize
    return pa.Array.from_buffers(pa.binary(), len(xy), [None, pa.py_buffer(offsets), pa.py_buffer(shapes.tobytes())])
