"""Waits for the busy server of a STAC asset. GDAL neither heeds `Retry-After` nor passes it on."""

import contextlib
import re

from tilecar.imagery.services.address import Address
from tilecar.imagery.services.session import RequestError, Session

_BUSY = re.compile(r"(HTTP (response|error) code|response_code)\W*(on \S+ )?(429|503)\b")


def is_busy(path: str, why: str) -> bool:
    """Tell whether a file on a web server failed because that was busy."""
    return path.startswith("/vsicurl/") and bool(_BUSY.search(why))


def wait_until_served(session: Session, path: str) -> None:
    """Ask for a file, with the pauses that its server asks for, until that answers or is given up."""
    url = path.removeprefix("/vsicurl/")
    with contextlib.suppress(RequestError):
        session.wait(session.submit(lambda: session.request(Address(url), url, is_wanted=lambda _: False)))
