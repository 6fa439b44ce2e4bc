"""A finished study: its layers, how it is written, and how it is opened again."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from tilecar.core.crs import nominal_unit_m
from tilecar.core.errors import VectorError
from tilecar.files import container, styles
from tilecar.files.geopackage import Layer, packed, write_geopackage
from tilecar.files.metadata import StudyMetadata
from tilecar.files.vectors.columns import storable
from tilecar.files.vectors.read import FilePath, read_layer, spatial_layers, with_shapes
from tilecar.files.vectors.source import fetched, name_of
from tilecar.study.zones import zone_table

LINES = ("kerbs", "streets")
TABLES = ("streets", "car_parks", "bays")
"""The first of these that a study has is what a CSV file gets."""
_DOT_M = 0.3
_SEEN = ("observed_share", "observed_spaces")
_NEEDED = {
    "cars": ("place", "kerb", "car_park", "bay"),
    "coverage": ("status",),
    "kerbs": ("kerb", "length_m", *_SEEN),
    "streets": ("length_m",),
    "car_parks": ("car_park", *_SEEN),
    "bays": ("bay", "status", "doubtful", *_SEEN),
}
"""The columns by which studies are compared."""


@dataclass(frozen=True)
class Study:
    """What `parking` returns. A layer is None if its input was not given."""

    packed_cars: pa.Table = field(repr=False)
    coverage: gpd.GeoDataFrame = field(repr=False)
    metadata: StudyMetadata = field(repr=False)
    kerbs: gpd.GeoDataFrame | None = field(default=None, repr=False)
    streets: gpd.GeoDataFrame | None = field(default=None, repr=False)
    car_parks: gpd.GeoDataFrame | None = field(default=None, repr=False)
    bays: gpd.GeoDataFrame | None = field(default=None, repr=False)
    zones: gpd.GeoDataFrame | None = field(default=None, repr=False)
    output: str | None = None
    """The file that it is in."""

    @cached_property
    def cars(self) -> gpd.GeoDataFrame:
        """Every car once, with its place. The frame is built on first use, since a city's takes 700 MB."""
        return gpd.GeoDataFrame.from_arrow(
            self.packed_cars, to_pandas_kwargs={"types_mapper": {pa.int64(): pd.Int64Dtype()}.get}
        )

    @property
    def totals(self) -> dict[str, Any]:
        """The cars by place, the sums of each layer, and what the scan records of its flight and model."""
        return (
            self.metadata.totals | self.metadata.inherited | {"counted": self.metadata.counted, "output": self.output}
        )

    @property
    def attrs(self) -> dict[str, Any]:
        """The totals, where the frames of the other commands keep theirs."""
        return {"parking": self.totals}

    @property
    def layers(self) -> dict[str, gpd.GeoDataFrame]:
        """The tables that it has, by name."""
        return {name: each for name in ("kerbs", *TABLES, "zones") if (each := getattr(self, name)) is not None}

    def write(self, path: Path) -> None:
        """Write a new GeoPackage, or the table by street as CSV."""
        if path.suffix.lower() == ".csv":
            table = next(self.layers[name] for name in TABLES if name in self.layers)
            zone_table.write_zones(path, table, styles.zones, self.metadata)
            return
        about = " ".join(zone_table.flight_notes(self.metadata.date, self.metadata.attribution))
        layers = [Layer("cars", self.packed_cars, "Polygon", styles.placed_cars(), about)]
        for name, frame in self.layers.items():
            qml = styles.bays() if name == "bays" else styles.occupancy(1 if name in LINES else 2)
            layers.append(table_layer(name, frame, qml, about))
        layers.append(Layer("coverage", self.coverage, "MultiPolygon", styles.coverage()))
        write_geopackage(path, layers, self.metadata)


def table_layer(name: str, table: gpd.GeoDataFrame, qml: str, description: str) -> Layer:
    """Return a table of a study, with the user's columns in types that a GeoPackage has."""
    return Layer(name, _storable(table), "MultiLineString" if name in LINES else "MultiPolygon", qml, description)


def pack_cars(cars: gpd.GeoDataFrame) -> pa.Table:
    """Return a scan's cars as polygons, without the columns that a study gives them."""
    shapes = np.array(cars.geometry.values)
    is_other = shapely.get_type_id(shapes) != shapely.GeometryType.POLYGON  # as drawn in by hand
    shapes[is_other] = shapely.convex_hull(
        shapely.buffer(shapes[is_other], _DOT_M / nominal_unit_m(cars.crs.to_wkt()), quad_segs=2)
    )
    earlier = [name for name in cars if str(name).lower() in (*_NEEDED["cars"], "fid")]
    return packed(_storable(with_shapes(cars.drop(columns=earlier), shapes)))


def _storable(table: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    columns = {column: storable(cells) for column, cells in table.items() if column != table.geometry.name}
    return gpd.GeoDataFrame(columns, geometry=table.geometry.values, crs=table.crs)


def as_study(source: Study | FilePath | gpd.GeoDataFrame) -> Study | None:
    """Return the study that `source` is or holds, or None if it is anything else."""
    if isinstance(source, Study):
        return source
    if isinstance(source, pd.DataFrame | pd.Series):
        return None
    with fetched(source) as local:
        items = container.items(path := Path(local).expanduser())
        if items.get("kind") != StudyMetadata.kind:
            return None
        names = {"cars", "coverage"} | set(spatial_layers(path)) & {"kerbs", *TABLES}
        layers = {name: read_layer(path, name) for name in names}
    for name, frame in layers.items():
        if missing := [column for column in _NEEDED[name] if column not in frame]:
            raise VectorError(
                f"{name_of(source)}: its layer {name!r} has lost {missing[0]!r}. Run tilecar parking again."
            )
    return Study(
        packed(layers.pop("cars")),
        **layers,
        metadata=StudyMetadata.parse(items, name_of(source)),
        output=name_of(source),
    )
