"""Writes layers, their QGIS styles and tilecar's metadata as one GeoPackage."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely

from tilecar.files import container, seal
from tilecar.files.batches import Batches
from tilecar.files.metadata import Metadata

_VERSION = {"VERSION": "1.3"}  # 1.4 makes QGIS 3.22 warn
_BATCH = 100_000
_SETTINGS = {
    # GDAL builds a spatial index in memory up to this many bytes, enough for 10 million shapes, and then more slowly
    # in the file. Left alone, it takes up to a tenth of the machine's memory.
    "OGR_GPKG_MAX_RAM_USAGE_RTREE": 450_000_000,
    # This is a draft, whose copy is synced once. SQLite would wait for the disk some ninety times.
    "OGR_SQLITE_SYNCHRONOUS": "OFF",
}


@dataclass(frozen=True)
class Layer:
    """One layer to be written."""

    name: str
    frame: gpd.GeoDataFrame | pa.Table | Batches
    """A table from `packed` has a shape in every row."""
    geometry_type: str
    qml: str
    description: str = ""


def packed(frame: gpd.GeoDataFrame) -> pa.Table:
    """Return a layer with its shapes as WKB, in which boxes take a fifth of the memory."""
    batches = [frame.iloc[start : start + _BATCH] for start in range(0, max(len(frame), 1), _BATCH)]
    tables = [pa.table(batch.to_arrow(index=False)) for batch in batches]
    return pa.concat_tables(tables, promote_options="default")


@contextmanager
def _configured() -> Iterator[None]:
    """Give GDAL those of the settings that the user has not made, for a while."""
    ours = {key: value for key, value in _SETTINGS.items() if pyogrio.get_gdal_config_option(key) is None}
    pyogrio.set_gdal_config_options(ours)
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options(dict.fromkeys(ours))


@contextmanager
def _streamed(batches: Batches) -> Iterator[pa.RecordBatchReader]:
    """Give a stream for GDAL. Whatever stops it, Ctrl-C included, is raised as itself and not as an error of GDAL's."""
    stopped: list[BaseException] = []

    def read() -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except (Exception, KeyboardInterrupt) as error:
            stopped.append(error)
            raise

    try:
        yield pa.RecordBatchReader.from_batches(batches.schema, read())
    finally:
        if stopped:
            raise stopped[0] from None


def _write_layer(path: Path, layer: Layer, items: dict[str, str]) -> None:
    options: dict[str, Any] = {
        "driver": "GPKG",
        "geometry_type": layer.geometry_type,
        "dataset_options": _VERSION,
        "layer_options": {"DESCRIPTION": layer.description},
        # On a layer, since GDAL drops an .aux.xml beside a file with dataset metadata whenever it reads one.
        "layer_metadata": items,
    }
    if isinstance(layer.frame, Batches):
        with _streamed(layer.frame) as stream:
            pyogrio.write_arrow(stream, path, layer.name, geometry_name="geometry", crs=layer.frame.crs_wkt, **options)
    elif isinstance(layer.frame, pa.Table):
        crs = gpd.GeoDataFrame.from_arrow(layer.frame.slice(0, 0)).crs
        pyogrio.write_arrow(layer.frame, path, layer.name, geometry_name="geometry", crs=crs.to_wkt(), **options)
    else:
        is_multi = layer.geometry_type.startswith("Multi")
        pyogrio.write_dataframe(layer.frame, path, layer.name, promote_to_multi=is_multi, use_arrow=True, **options)


@_configured()
def write_geopackage(path: Path, layers: Sequence[Layer], metadata: Metadata) -> None:
    """Write a new file. Each item of `metadata` becomes a `TILECAR_` item of the first layer, which holds JSON."""
    recorded = metadata.items() | {"layers": [layer.name for layer in layers], seal.KEY: seal.BLANK}
    items = {container.PREFIX + key.upper(): json.dumps(value) for key, value in recorded.items()}
    # The other layers still say whose file it is when someone has saved their own version of the first.
    brief = {key: items[key] for key in (f"{container.PREFIX}KIND", f"{container.PREFIX}LAYERS")}
    for layer in layers:
        _write_layer(path, layer, items if layer is layers[0] else brief)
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
        frame = layer.frame
        shapes = [] if isinstance(frame, pa.Table | Batches) else frame.geometry.values
        blank = (shapely.get_num_coordinates(shapes) == 0).sum()
        rows |= {layer.name: len(frame), f"rtree_{layer.name}_geom": len(frame) - int(blank)}
    if container.row_counts(path, rows) != list(rows.values()) or not set(container.items(path)) >= set(recorded):
        raise OSError("GDAL left it incomplete")
