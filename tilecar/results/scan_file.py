"""The result of a scan, and its file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd

from tilecar.core.errors import VectorError
from tilecar.results import styles
from tilecar.results.geopackage import Layer, read_facts, write_geopackage
from tilecar.results.vectors import FilePath, read_layer, spatial_layers

KIND = "scan"
SUFFIXES = (".gpkg",)


@dataclass(frozen=True)
class ScanResult:
    """The three layers, and how they were made."""

    cars: gpd.GeoDataFrame
    doubtful: gpd.GeoDataFrame
    coverage: gpd.GeoDataFrame
    facts: dict[str, Any]

    def write(self, path: Path) -> None:
        """Write a new file."""
        layers = [
            Layer("cars", self.cars, "Polygon", styles.cars()),
            Layer("doubtful", self.doubtful, "Polygon", styles.doubtful()),
            Layer("coverage", self.coverage, "MultiPolygon", styles.coverage()),
        ]
        write_geopackage(path, KIND, layers, self.facts)


def read_scan(path: FilePath) -> ScanResult:
    """Read a scan as it now stands, with any edits. A car that was drawn in has the score 1."""
    layers, facts = spatial_layers(path), read_facts(path)
    if missing := [name for name in ("cars", "coverage") if name not in layers]:
        raise VectorError(
            f"{path} has no layer {missing[0]!r}, so it is not a scan. Give the output of tilecar scan."
        )
    cars = read_layer(path, "cars")
    cars["score"] = cars["score"].fillna(1.0) if "score" in cars else 1.0
    doubtful = read_layer(path, "doubtful") if "doubtful" in layers else cars[:0]
    return ScanResult(cars, doubtful, read_layer(path, "coverage"), facts)
