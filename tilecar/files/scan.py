"""A finished scan: how it is written, and how it is opened again from its file or from the frame that `scan` gave."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from tilecar.core.crs import metric_crs, same_crs, transformer
from tilecar.core.errors import VectorError
from tilecar.core.polygons import polygons_of
from tilecar.files import container, single_layer, styles
from tilecar.files.batches import Batches
from tilecar.files.geopackage import Layer, write_geopackage
from tilecar.files.metadata import ScanMetadata
from tilecar.files.vectors.middles import Middles, middles_of, read_middles
from tilecar.files.vectors.read import FilePath, geometries_in, read_layer, spatial_layers
from tilecar.files.vectors.source import fetched, name_of

SUFFIXES = (".gpkg", ".parquet", ".geojson")
STATUSES = ("scanned", "nodata", "excluded", "failed")

Cars: TypeAlias = FilePath | gpd.GeoDataFrame
"""A scan's file, or the frame that `scan` returned, or some of its rows."""


@dataclass(frozen=True)
class ScanResult:
    """The three layers, and how they were made."""

    cars: gpd.GeoDataFrame | Batches
    doubtful: gpd.GeoDataFrame | Batches
    coverage: gpd.GeoDataFrame
    metadata: ScanMetadata

    def write(self, path: Path) -> None:
        """Write a new file, in the format that its name asks for."""
        writers = {".parquet": single_layer.write_parquet, ".geojson": single_layer.write_geojson}
        if write := writers.get(path.suffix.lower()):
            write(path, Batches.of(self.cars), self.coverage, self.metadata)
            return
        layers = [
            Layer("cars", self.cars, "Polygon", styles.cars()),
            Layer("doubtful", self.doubtful, "Polygon", styles.doubtful()),
            Layer("coverage", self.coverage, "MultiPolygon", styles.coverage()),
        ]
        write_geopackage(path, layers, self.metadata)

    def as_frame(self) -> gpd.GeoDataFrame:
        """Return the cars with the rest in their `attrs`, which pandas hands on to any selection of rows."""
        cars, doubtful = (
            layer.frame() if isinstance(layer, Batches) else layer.copy(deep=False)
            for layer in (self.cars, self.doubtful)
        )
        carried = _Carried(single_layer.pack(self.metadata, self.coverage))
        carried.doubtful = list(middles_of(doubtful, "score"))
        cars.attrs = {single_layer.KEY: carried}
        return cars


class _Carried(dict[str, Any]):
    """The same JSON as in a GeoParquet scan, so that `to_parquet` writes one. In memory it also has `doubtful`."""

    doubtful: list[Middles]

    def __deepcopy__(self, memo: object) -> "_Carried":
        """pandas copies `attrs` at every operation, and this is never changed."""
        return self


@dataclass(frozen=True)
class Centres:
    """Where the detections of one layer are."""

    xy: np.ndarray
    score: np.ndarray


class Scan:
    """A scan as it now stands, with any edits. `open_scan` gives one."""

    def __init__(self, name: str, items: dict[str, Any], coverage: gpd.GeoDataFrame, *, has_doubtful: bool) -> None:
        self.name, self.coverage, self.has_doubtful = name, coverage, has_doubtful
        self.metadata = ScanMetadata.parse(items, name)
        if not {"status", "reason"} <= set(coverage) or coverage.crs is None or not self._has("scanned").any():
            raise VectorError(f"{name}: its coverage shows no scanned ground. Give the output of tilecar scan.")

    def _middles(self, layer: str, column: str | None) -> Iterable[Middles]:
        raise NotImplementedError

    def _has(self, status: str) -> np.ndarray:
        return (self.coverage.status == status).to_numpy(bool) & (shapely.area(self.coverage.geometry.values) > 0)

    @cached_property
    def crs_wkt(self) -> str:
        """The imagery's CRS."""
        return self.coverage.crs.to_wkt()

    @cached_property
    def metric_wkt(self) -> str:
        """A CRS in which the scanned ground measures true metres."""
        west, south, east, north = self.coverage[self._has("scanned")].total_bounds
        return metric_crs(self.crs_wkt, (west + east) / 2, (south + north) / 2)

    def ground(self, status: str, crs_wkt: str) -> np.ndarray:
        """Return the polygons of the coverage that have a status."""
        return polygons_of(geometries_in(self.coverage[self._has(status)], crs_wkt, self.name))

    def centres(self, layer: str, crs_wkt: str, *, with_scores: bool = True) -> Centres:
        """Return the centres in `cars` or `doubtful`. A car whose score is missing or not asked for gets 1."""
        parts = [Centres(np.empty((0, 2)), np.empty(0)), *self.batches(layer, crs_wkt, with_scores=with_scores)]
        return Centres(np.concatenate([each.xy for each in parts]), np.concatenate([each.score for each in parts]))

    def batches(self, layer: str, crs_wkt: str, *, with_scores: bool = True) -> Iterator[Centres]:
        """Yield the same in order, a batch at a time, so that memory does not grow with the scan."""
        if layer == "doubtful" and not self.has_doubtful:
            return
        for xy, score, own_wkt in self._middles(layer, "score" if with_scores else None):
            if not len(xy):
                continue
            if not same_crs(own_wkt := own_wkt or self.crs_wkt, crs_wkt):
                xy = np.column_stack(transformer(own_wkt, crs_wkt).transform(*xy.T))
            yield Centres(xy, np.nan_to_num(score, nan=layer == "cars"))


class _InFile(Scan):
    def __init__(self, source: FilePath) -> None:
        copy = ExitStack()  # of a remote file, kept for as long as this is
        weakref.finalize(self, copy.close)
        name, self._path = name_of(source), Path(copy.enter_context(fetched(source))).expanduser()
        layers, self._cars = spatial_layers(self._path), "cars"
        if self._path.suffix.lower() in SUFFIXES[1:] and (packed := single_layer.read_packed(self._path)):
            (items, coverage), self._cars = single_layer.unpack(packed), layers[0]
        elif missing := [layer for layer in ("cars", "coverage") if layer not in layers]:
            raise VectorError(
                f"{name} has no layer {missing[0]!r}, so it is not a scan. Give the output of tilecar scan."
            )
        else:
            items, coverage = container.items(self._path), read_layer(self._path, "coverage", keep_empty=True)
        super().__init__(name, items, coverage, has_doubtful="doubtful" in layers and self._cars == "cars")

    def _middles(self, layer: str, column: str | None) -> Iterable[Middles]:
        return read_middles(self._path, self._cars if layer == "cars" else layer, column)


class _InFrame(Scan):
    def __init__(self, cars: gpd.GeoDataFrame) -> None:
        self._cars, self._packed = cars, cars.attrs.get(single_layer.KEY)
        if not isinstance(cars, gpd.GeoDataFrame) or cars.active_geometry_name not in cars:
            raise VectorError(f"The {type(cars).__name__} of cars has no geometry. Keep that column.")
        if not self._packed:
            raise VectorError(
                "The GeoDataFrame of cars has lost its coverage, without which unseen ground would pass for empty. "
                "Joins, and reading a layer of a file, drop it. Give the scan's file, or rows of what tilecar.scan "
                "returned, or put it back with: joined.attrs = cars.attrs"
            )
        has_doubtful = isinstance(self._packed, _Carried)
        super().__init__("The GeoDataFrame", *single_layer.unpack(self._packed), has_doubtful=has_doubtful)

    def _middles(self, layer: str, column: str | None) -> Iterable[Middles]:
        return middles_of(self._cars, column) if layer == "cars" else self._packed.doubtful


def open_scan(cars: Cars) -> Scan:
    """Open what the user gave for a scan."""
    return _InFrame(cars) if isinstance(cars, pd.DataFrame | pd.Series) else _InFile(cars)
