"""Totals and columns that counts, comparisons and studies share. Each is corrected where a sample allows."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tilecar.pages.report import wording
from tilecar.pages.report.content import Column, Figure

UNCORRECTED = "This figure is as detected. No checked sample corrects it, so it has no interval."
FLIGHTS = ("before", "after")
_AS_DETECTED = "A row without an interval is as detected."
_BORROWED = "* Too few checked plots fell here, so the correction is that of the whole sample, and less sure."


def is_corrected(totals: Mapping[str, Any], name: str) -> bool:
    """Tell whether a total has been corrected."""
    return totals.get(f"{name}_corrected") is not None


def total(totals: Mapping[str, Any], name: str, label: str, write: Callable[[float], str] = wording.whole) -> Figure:
    """Return a total with its interval."""
    value = totals[f"{name}_corrected" if is_corrected(totals, name) else name]
    return Figure(write(value), label, wording.interval(totals, name, write))


def basis(totals: Mapping[str, Any], name: str, where: str = "") -> str:
    """Say what a number of cars rests on."""
    if not is_corrected(totals, name):
        return UNCORRECTED
    detected = wording.some(totals[name], "car")
    return f"The scan detected {detected}{where}. A random sample of the ground was checked, to correct for its errors."


def best(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column as corrected, and as detected in the rows that the sample cannot speak for."""
    values = frame[name].astype(float)
    return frame[f"{name}_corrected"].astype(float).fillna(values) if f"{name}_corrected" in frame else values


def interval_column(
    frame: pd.DataFrame, name: str, write: Callable[[float], str] = wording.whole, correction: str = "correction"
) -> list[Column]:
    """Return the intervals of a column, if it has any."""
    if f"{name}_low" not in frame or frame[f"{name}_low"].isna().all():
        return []

    def written(low: float, high: float, how: object) -> str:
        if write is not wording.percent:  # outwards, or a fraction of a car either way would read as none
            low, high = math.floor(low), math.ceil(high)
        return "exact" if str(how) == "exact" else f"{write(low)} to {write(high)}" + "*" * (str(how) == "borrowed")

    ends = frame.reindex(columns=[f"{name}_low", f"{name}_high", correction])
    return [Column("95% interval", ends, written, "interval")]


def car_columns(frame: pd.DataFrame) -> list[Column]:
    """Return the cars of each row, and where they are corrected, their interval and what was detected."""
    interval = interval_column(frame, "cars")
    detected = [Column("Detected", frame["cars"], wording.whole)] if interval else []
    return [Column("Cars", best(frame, "cars"), wording.whole), *interval, *detected]


def occupancy_columns(frame: pd.DataFrame) -> list[Column]:
    """Return the occupancy of each row, with any interval."""
    occupancy = Column("Occupancy", best(frame, "occupancy"), wording.percent, "share")
    return [occupancy, *interval_column(frame, "occupancy", wording.percent)]


def change_columns(frame: pd.DataFrame) -> list[Column]:
    """Return the cars, and any occupancy, of both flights."""
    columns = [Column(flight.capitalize(), best(frame, f"cars_{flight}"), wording.whole) for flight in FLIGHTS]
    interval = interval_column(frame, "change", wording.signed, "correction_after")
    if interval and "cars_after_corrected" not in frame:
        columns += [Column("Change", frame["change"], wording.signed)]
        columns += [Column("Corrected", frame["change_corrected"], wording.signed), *interval]
    else:
        columns += [Column("Change", best(frame, "change"), wording.signed), *interval]
    for flight in FLIGHTS:
        if f"occupancy_{flight}" in frame and frame[f"occupancy_{flight}"].notna().any():
            # It is as detected, so it is scaled like the cars beside it.
            scale = (best(frame, f"cars_{flight}") / frame[f"cars_{flight}"].astype(float)).replace(np.inf, np.nan)
            occupancy = frame[f"occupancy_{flight}"] * scale.fillna(1)
            columns.append(Column(f"Occupancy {flight}", occupancy, wording.percent, "share"))
    return columns


def change_basis(totals: Mapping[str, Any]) -> str:
    """Say what a change rests on, and whether it is one."""
    if not is_corrected(totals, "change"):
        return f"{UNCORRECTED} Part of the change may be the imagery's, such as haze or longer shadows."
    basis = f"As detected, the change is {wording.signed(totals['change'])}. A checked sample corrects each flight."
    is_unclear = totals["change_low"] <= 0 <= totals["change_high"] and totals["change_low"] < totals["change_high"]
    return "The interval includes zero, so the two flights show no clear change. " * is_unclear + basis


def notes(frame: pd.DataFrame) -> list[str]:
    """Explain what a table's corrected rows do not share."""
    how = next((frame[name] for name in ("correction", "correction_after") if name in frame), pd.Series())
    said = [_BORROWED] * bool((how == "borrowed").any())
    for name in ("cars", "change"):
        if name in frame and f"{name}_low" in frame:
            said += [_AS_DETECTED] * bool((frame[name].notna() & frame[f"{name}_low"].isna()).any())
    return said
