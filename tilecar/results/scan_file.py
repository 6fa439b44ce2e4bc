"""The result of a scan, and its file."""

import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.ground import metric_crs, same_crs, transformer
from tilecar.results import container, formats, seal, styles
from tilecar.results.geopackage import FORMAT, Layer, stamped, write_geopackage
from tilecar.results.polygons import polygons_of
from tilecar.results.vector_source import fetched, name_of
from tilecar.results.vectors import FilePath, geometries_in, read_layer, read_middles, spatial_layers

KIND = "scan"
SUFFIXES = (".gpkg", ".parquet", ".geojson")


@dataclass(frozen=True)
class ScanResult:
    """The three layers, and how they were made."""

    cars: gpd.GeoDataFrame
    doubtful: gpd.GeoDataFrame
    coverage: gpd.GeoDataFrame
    facts: dict[str, Any]

    def write(self, path: Path) -> None:
        """Write a new file, in the format that its name asks for."""
        writers = {".parquet": formats.write_parquet, ".geojson": formats.write_geojson}
        if write := writers.get(path.suffix.lower()):
            write(path, self.cars, self.coverage, stamped(KIND, self.facts))
            return
        layers = [
            Layer("cars", self.cars, "Polygon", styles.cars()),
            Layer("doubtful", self.doubtful, "Polygon", styles.doubtful()),
            Layer("coverage", self.coverage, "MultiPolygon", styles.coverage()),
        ]
        write_geopackage(path, KIND, layers, self.facts)


@dataclass(frozen=True)
class Spots:
    """Where the detections of one layer are."""

    xy: np.ndarray
    score: np.ndarray


class ScanFile:
    """A scan as it now stands on disk, with any edits."""

    def __init__(self, path: FilePath) -> None:
        self._copy = ExitStack()  # of a remote file, kept for as long as this is
        weakref.finalize(self, self._copy.close)
        self.name, self.path = name_of(path), Path(self._copy.enter_context(fetched(path))).expanduser()
        self._layers = spatial_layers(self.path)
        if self.path.suffix.lower() in SUFFIXES[1:] and (embedded := formats.read_embedded(self.path)):
            self.facts, self.coverage = embedded
            self._names = {"cars": self._layers[0]}
        elif missing := [name for name in ("cars", "coverage") if name not in self._layers]:
            raise VectorError(
                f"{self.name} has no layer {missing[0]!r}, so it is not a scan. Give the output of tilecar scan."
            )
        else:
            self.facts, self.coverage = (
                container.metadata(self.path),
                read_layer(self.path, "coverage", keep_empty=True),
            )
            self._names = {name: name for name in self._layers}
        self.facts.pop(seal.KEY, None)  # which is about the file, not the scan
        if self.facts.get("format", FORMAT) > FORMAT:
            raise VectorError(
                f"{self.name} is of format {self.facts['format']}, from a newer tilecar. Upgrade tilecar."
            )
        if (
            not {"status", "reason"} <= set(self.coverage)
            or self.coverage.crs is None
            or not self._has("scanned").any()
        ):
            raise VectorError(f"{self.name}: its coverage shows no scanned ground. Give the output of tilecar scan.")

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

    def spots(self, layer: str, crs_wkt: str, *, with_scores: bool = True) -> Spots:
        """Return the centres in `cars` or `doubtful`. A car whose score is missing or not asked for gets 1."""
        if layer not in self._names:
            return Spots(np.empty((0, 2)), np.empty(0))
        xy, score, own_wkt = read_middles(self.path, self._names[layer], "score" if with_scores else None)
        if not same_crs(own_wkt := own_wkt or self.crs_wkt, crs_wkt):
            xy = np.column_stack(transformer(own_wkt, crs_wkt).transform(*xy.T))
        return Spots(xy, np.nan_to_num(score, nan=layer == "cars"))
