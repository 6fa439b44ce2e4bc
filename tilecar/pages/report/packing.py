"""The map's layers and the tables, packed small enough for one page, however large the result.

`map.js` unpacks them. Places are whole steps east and south of the map's corner, each given from the one before.
"""

import base64
import gzip
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import shapely

from tilecar.pages.report.content import Column, Content, Dots, Shapes

_FINEST_STEP_M = 0.1
_BAND_STEPS = 100
"""Dots are listed along bands of this height, so that each is near the one before."""
_MOST_ROWS, _MOST_SHAPES = 240_000, 480_000
"""At the finest step. A layer with more shapes is drawn as dots."""


@dataclass(frozen=True)
class Plane:
    """The map's own coordinates: metres east and south of its corner."""

    west: float
    north: float

    def place(self, xy: np.ndarray) -> np.ndarray:
        """Turn coordinates (n, 2) into the map's."""
        return (xy - (self.west, self.north)) * (1, -1)


def pack(content: Content, plane: Plane, most_bytes: int) -> str:
    """Return the layers and tables as base64, in steps as fine as `most_bytes` of that allow."""
    coarseness = 1
    while len(packed := _Packer(plane, coarseness).pack(content)) > most_bytes:
        coarseness *= 2
    return packed


class _Packer:
    def __init__(self, plane: Plane, coarseness: int) -> None:
        self._plane, self._step_m = plane, _FINEST_STEP_M * coarseness
        self._most_rows, self._most_shapes = _MOST_ROWS // coarseness, _MOST_SHAPES // coarseness
        self._sheets: dict[int, list[dict[str, Any]]] = {}

    def pack(self, content: Content) -> str:
        layers = [self._dots(each) if isinstance(each, Dots) else self._shapes(each) for each in content.layers]
        tables = [
            {
                "sheet": self._sheet(table.columns),
                "layer": [each is table.layer for each in content.layers].index(True),
                "rowOf": None if table.row_of is None else table.row_of[: self._most_shapes].tolist(),
            }
            for table in content.tables
        ]
        whole = {"step": self._step_m, "layers": layers, "tables": tables, "sheets": list(self._sheets.values())}
        text = json.dumps(whole, separators=(",", ":"))
        return base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()

    def _sheet(self, columns: Sequence[Column]) -> int:
        """Return the number of some columns, which a table and its layer may share."""
        if id(columns) not in self._sheets:
            self._sheets[id(columns)] = [
                {"heading": each.heading, "kind": each.kind, "cells": each.texts(self._most_rows)} for each in columns
            ]
        return list(self._sheets).index(id(columns))

    def _steps(self, xy: np.ndarray) -> np.ndarray:
        return np.rint(self._plane.place(xy) / self._step_m).astype(np.int64)

    def _dots(self, layer: Dots) -> dict[str, Any]:
        groups = []
        for key, xy in layer.groups.items():
            steps = self._steps(xy[np.isfinite(xy).all(1)])
            moves = _moves(steps[np.lexsort((steps[:, 1], steps[:, 0], steps[:, 1] // _BAND_STEPS))])
            is_new = moves.any(1) | (np.arange(len(moves)) == 0)
            groups.append({"key": asdict(key), "moves": moves[is_new].T.tolist()})
        return {"groups": groups, "isDetail": layer.is_detail}

    def _shapes(self, layer: Shapes) -> dict[str, Any]:
        if len(layer.shapes) > self._most_shapes:
            xy = shapely.bounds(layer.shapes).reshape(-1, 2, 2).mean(1)
            return self._dots(Dots(layer.title, {key: xy[layer.key_of == i] for i, key in enumerate(layer.keys)}))
        shapes = layer.shapes.copy()
        is_intricate = shapely.get_num_coordinates(shapes) > 5
        shapes[is_intricate] = shapely.simplify(shapes[is_intricate], self._step_m, preserve_topology=False)
        dimensions = shapely.get_dimensions(shapes)
        paths, owner = shapely.get_parts(np.where(dimensions == 2, shapely.boundary(shapes), shapes), return_index=True)
        return {
            "keys": list(map(asdict, layer.keys)),
            "keyOf": layer.key_of.tolist(),
            "dimensions": dimensions.tolist(),
            "paths": np.bincount(owner, minlength=len(shapes)).tolist(),
            "points": shapely.get_num_coordinates(paths).tolist(),
            "moves": _moves(self._steps(shapely.get_coordinates(paths))).T.tolist(),
            "sheet": self._sheet(layer.details) if layer.details else None,
        }


def _moves(steps: np.ndarray) -> np.ndarray:
    return np.diff(steps, axis=0, prepend=0)
