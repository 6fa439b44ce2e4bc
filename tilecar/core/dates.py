"""When imagery was taken, as ISO 8601 text that is as exact as what is known, and no more."""

import datetime
import re
from collections.abc import Iterable

from tilecar.core.errors import SettingError

_MOMENT = re.compile(
    r"(\d{4})(?:[-:/]?(\d\d)(?:[-:/]?(\d\d)"
    r"(?:[T ]?(\d\d):?(\d\d)(?::?(\d\d)(?:[.,]\d+)?)? ?(Z|[+-]\d\d(?::?\d\d)?)?)?)?)?",
    re.IGNORECASE | re.ASCII,
)
"""ISO 8601 with or without its punctuation, and EXIF's `2026:04:12 10:30:00`."""
_YEARS = range(1900, 2100)


def read_date(text: object) -> str | None:
    """Return a year, month, day or moment, or two of those as `FIRST/LAST`. None if the text is neither."""
    text = str(text).strip()
    if moment := _moment(text):
        return moment
    ends = [_moment(each) for each in text.split("/")]
    return span(ends) if len(ends) == 2 else None


def parse_date(given: str | datetime.date | None) -> str | None:
    """Take `--date` as the user gives it."""
    if given is None:
        return None
    if found := read_date(given.isoformat() if isinstance(given, datetime.date) else given):
        return found
    raise SettingError(
        f"--date {given} is not a date. Give the year first, as in 2026-04-12T10:30, 2026-04-12 or 2026-04, "
        "or two dates as FIRST/LAST."
    )


def span(dates: Iterable[str | None]) -> str | None:
    """Return the date of a whole from those of its parts. It is unknown if any part's is."""
    dates = list(dates)
    if not dates or None in dates:
        return None
    ends = sorted({end for each in dates for end in str(each).split("/")}, key=lambda end: (start_of(end), end))
    return ends[0] if len(ends) == 1 else f"{ends[0]}/{ends[-1]}"


def start_of(date: str) -> datetime.datetime:
    """Return when a date begins, for putting dates in order. A time without a zone counts as UTC."""
    first = date.partition("/")[0]
    moment = datetime.datetime.fromisoformat(first + "0000-01-01"[len(first) :])
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


def _moment(text: str) -> str | None:
    if not (found := _MOMENT.fullmatch(text)) or int(found[1]) not in _YEARS or re.fullmatch(r"\d{6}", text):
        return None  # six digits may as well be YYMMDD
    day, clock, zone = filter(None, found.groups()[:3]), filter(None, found.groups()[3:6]), (found[7] or "").upper()
    if zone[1:]:
        zone = f"{zone[:3]}:{zone[3:].lstrip(':') or '00'}".replace("+00:00", "Z")
    moment = f"{'-'.join(day)}T{':'.join(clock)}{zone}".removesuffix("T")
    try:
        start_of(moment)
    except ValueError:
        return None
    return moment
