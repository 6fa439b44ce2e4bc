"""The layers of a count, comparison or study, read for its report."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio

from tilecar.core.crs import transformer
from tilecar.core.errors import VectorError
from tilecar.files.vectors.read import read_layer, spatial_layers
from tilecar.files.vectors.source import open_layers


@dataclass(frozen=True)
class Stored:
    """A GeoPackage that tilecar wrote."""

    path: Path
    name: str
    command: str
    """The one that made it."""

    @cached_property
    def layers(self) -> list[str]:
        """Their names."""
        return spatial_layers(self.path)

    def read(self, layer: str, *columns: str) -> gpd.GeoDataFrame:
        """Return a layer that must have these columns."""
        if layer not in self.layers:
            raise self.edited(f"it has no layer {layer!r}")
        frame = read_layer(self.path, layer, keep_empty=True)
        if missing := [column for column in columns if column not in frame]:
            raise self.edited(f"its layer {layer!r} has no column {missing[0]!r}")
        return frame

    def dots(self, layer: str, metric_wkt: str, *columns: str) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the middles (n, 2) of a layer's shapes, and some columns. It builds no geometry, to be quick."""
        with open_layers(self.path) as layers:
            stored = layers[layer]
            how = {"layer": stored.layer, "columns": columns, "read_geometry": False, "use_arrow": True}
            table = stored.ask(lambda: pyogrio.read_dataframe(stored.path, **how))
            bounds = stored.ask(lambda: pyogrio.read_bounds(stored.path, stored.layer)[1])
            crs = pyogrio.read_info(stored.path, stored.layer)["crs"]
        xy = np.column_stack(transformer(crs, metric_wkt).transform(*(bounds[:2] + bounds[2:]) / 2))
        return xy, table.reindex(columns=columns)

    def edited(self, how: str) -> VectorError:
        """Return the error for a file whose layers no longer give its totals."""
        return VectorError(
            f"{self.name} has been edited since it was made: {how}. Its totals would not match its tables. Make the "
            f"change in the scan or the other inputs, and run tilecar {self.command} again."
        )
