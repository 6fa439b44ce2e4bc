"""Users' columns in the types that a GeoPackage and a CSV can hold."""

import json

import numpy as np
import pandas as pd

_STORABLE = ("boolean", "integer", "floating", "bytes", "date", "datetime64")
"""Kinds of column, as pandas names them, that a GeoPackage has a type for, besides text."""


def is_compound(value: object) -> bool:
    """Tell whether a cell holds a list or a JSON object."""
    return isinstance(value, list | tuple | dict | np.ndarray)


def _text(value: object) -> str:
    if is_compound(value):
        return json.dumps(value, ensure_ascii=False, default=_for_json)
    return value.hex() if isinstance(value, bytes) else str(value)


def _for_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else _text(value)


def as_text(column: pd.Series) -> pd.Series:
    """Return a column as text, with lists and objects as JSON, and binary data in hexadecimal. Nulls stay null."""
    if column.dtype == object:
        column = column.map(_text, na_action="ignore")
    return column.astype("string")


def storable(column: pd.Series) -> pd.Series:
    """Return a column in one type that a GeoPackage has: its own if possible, and otherwise text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    kind = pd.api.types.infer_dtype(column)
    if kind not in _STORABLE or (column.dtype == object and column.isna().all()):
        return as_text(column)
    if kind == "integer" and column.dtype.kind != "i":  # GDAL would make floats of unsigned 64-bit keys
        return as_text(column) if (column.dropna().abs() > np.iinfo(np.int64).max).any() else column.astype("Int64")
    return column.convert_dtypes() if column.dtype == object else column
