"""Numbers, dates and messages, written for a client."""

import datetime
import re
from collections.abc import Mapping
from typing import Any

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:T(\d\d:\d\d)[\d:.]*(Z|[+-][\d:]+)?)?)?)?")
_UP_TO_LAST_SLASH = re.compile(r".*(?<!\bI)[/\\]", re.DOTALL)
"""A folder's name may hold spaces and anything else, so there is no telling where a path starts. "I/O" is none."""
_LONGEST = 200


def whole(number: float) -> str:
    """Write a count."""
    return f"{round(number):,}"


def signed(number: float) -> str:
    """Write a change."""
    return f"{round(number):+,}".replace("-", "−") if round(number) else "0"


def tenths(number: float) -> str:
    """Write a rate."""
    return f"{number:,.1f}"


def percent(share: float) -> str:
    """Write a share. Only none at all is 0%."""
    return f"{max(round(share * 100), int(share > 0)):,}%"


def km2(area: float) -> str:
    """Write an area to three digits, without its unit."""
    return f"{area:,.0f}" if area >= 100 else f"{area:.3g}" if area >= 0.001 else f"{area:.4f}"


def some(count: float, one: str, many: str = "") -> str:
    """Write a count with its noun."""
    return f"{whole(count)} {one if round(count) == 1 else many or one + 's'}"


def short(text: object) -> str:
    """Cut a user's text to a length that a table can hold."""
    text = str(text).strip()
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"


def without_paths(message: object) -> str:
    """Keep of a message only what follows its last folder: the file's name, and what went wrong."""
    return short(_UP_TO_LAST_SLASH.sub("", str(message)))


def interval(totals: Mapping[str, Any], name: str, write: Any = whole) -> str:
    """Write the interval of a corrected figure, if it has one."""
    low, high = totals.get(f"{name}_low"), totals.get(f"{name}_high")
    if low is None or high is None:
        return ""
    return "exact: all of the ground was checked" if low == high else f"95% interval: {write(low)} to {write(high)}"


def date(iso: str | None) -> str:
    """Write the date of a flight as exactly as it is known. The day of the week matters to parking."""
    return " to ".join(map(_moment, iso.split("/"))) if iso else ""


def _moment(iso: str) -> str:
    if not (found := _DATE.fullmatch(iso)):
        return iso
    year, month, day, clock, zone = found.groups()
    if not day:
        return f"{_MONTHS[int(month) - 1]} {year}" if month else year
    weekday = _DAYS[datetime.date(int(year), int(month), int(day)).weekday()]
    time = f" at {clock}" * bool(clock) + f" UTC{(zone or '').strip('Z')}" * bool(zone)
    return f"{weekday} {int(day)} {_MONTHS[int(month) - 1]} {year}{time}"
