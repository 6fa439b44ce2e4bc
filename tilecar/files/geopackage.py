"""Writes layers, their QGIS styles and tilecar's metadata as one GeoPackage."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyogrio
import shapely

from tilecar.files import container, seal
from tilecar.files.metadata import Metadata

_VERSION = {"VERSION": "1.3"}  # 1.4 makes QGIS 3.22 warn


@dataclass(frozen=True)
class Layer:
    """One layer to be written."""

    name: str
    frame: gpd.GeoDataFrame
    geometry_type: str
    qml: str
    description: str = ""


def write_geopackage(path: Path, layers: Sequence[Layer], metadata: Metadata) -> None:
    """Write a new file. Each item of `metadata` becomes a `TILECAR_` item of the first layer, which holds JSON."""
    recorded = metadata.items() | {"layers": [layer.name for layer in layers], seal.KEY: seal.BLANK}
    items = {container.PREFIX + key.upper(): json.dumps(value) for key, value in recorded.items()}
    # The other layers still say whose file it is when someone has saved their own version of the first.
    brief = {key: items[key] for key in (f"{container.PREFIX}KIND", f"{container.PREFIX}LAYERS")}
    for layer in layers:
        pyogrio.write_dataframe(
            layer.frame,
            path,
            layer.name,
            driver="GPKG",
            geometry_type=layer.geometry_type,
            promote_to_multi=layer.geometry_type.startswith("Multi"),
            use_arrow=True,
            dataset_options=_VERSION,
            layer_options={"DESCRIPTION": layer.description},
            # On a layer, since GDAL drops an .aux.xml beside a file with dataset metadata whenever it reads one.
            layer_metadata=items if layer is layers[0] else brief,
        )
    styles = pd.DataFrame(
        {
            "f_table_catalog": "",
            "f_table_schema": "",  # QGIS passes over a row where this is NULL
            "f_table_name": layer.name,
            "f_geometry_column": "geom",
            "styleName": layer.name,
            "styleQML": layer.qml,
            "styleSLD": "",
            "useAsDefault": True,
            "description": "",
            "owner": "",
            "ui": "",
            "update_time": pd.Timestamp.now("UTC").floor("s"),
        }
        for layer in layers
    )
    pyogrio.write_dataframe(styles, path, container.STYLE_TABLE, driver="GPKG")
    _check_whole(path, layers, recorded)


def _check_whole(path: Path, layers: Sequence[Layer], recorded: dict[str, Any]) -> None:
    """GDAL writes indexes and metadata as it closes a file, and then does not always say that the disk is full."""
    rows = {container.STYLE_TABLE: len(layers)}
    for layer in layers:
        is_indexed = shapely.get_num_coordinates(layer.frame.geometry.values) > 0
        rows |= {layer.name: len(layer.frame), f"rtree_{layer.name}_geom": int(is_indexed.sum())}
    if container.row_counts(path, rows) != list(rows.values()) or not set(container.items(path)) >= set(recorded):
        raise OSError("GDAL left it incomplete")
