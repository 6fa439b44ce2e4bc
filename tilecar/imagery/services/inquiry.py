"""What the protocols share: the user's wishes, and fetching and reading a service's description of itself."""

import html
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pyproj import CRS
from pyproj.exceptions import ProjError

from tilecar.core.crs import crs_of, is_on_earth
from tilecar.core.errors import SourceError
from tilecar.imagery.services.address import Address
from tilecar.imagery.services.area import Area
from tilecar.imagery.services.session import Reply, RequestError, Session
from tilecar.imagery.services.tileset import LON_LAT

WEB_MERCATOR = "EPSG:3857"
_OLD_WEB_MERCATORS = {"900913", "102100", "102113", "3785", "41001"}
_LISTED = 200

Document = Element | dict[str, Any]


@dataclass(frozen=True)
class Inquiry:
    """One source, while it is being found out what it offers."""

    address: Address
    session: Session
    area: Area
    gsd_m: float
    layer: str | None
    crs_wkt: str | None

    @property
    def name(self) -> str:
        """What messages call the service."""
        return self.address.name

    def reply(self, url: str, post: object = None) -> Reply:
        """Request a description. Of a file in its place, only the start is read."""
        try:
            return self.session.request(self.address, url, post=post, is_wanted=_is_text)
        except RequestError as error:
            if error.reply:  # some servers answer 500 to a request that they do not know
                return error.reply
            raise SourceError(f"{self.name} could not be reached: {error}. Check the address, or try later.") from None

    def json(self, url: str, post: object = None) -> dict[str, Any]:
        """Return a JSON document, or raise `SourceError` with what the server said."""
        reply = self.reply(url, post)
        if isinstance(document := parse(reply), dict):
            return document
        raise self.refusal(reply)

    def refusal(self, reply: Reply) -> SourceError:
        """Return the error for an answer that is not what was asked for."""
        why = reply.complaint(self.address)
        return SourceError(f"{self.name} could not be opened: {why}. Check the address, and its key if it needs one.")

    def choose(self, asked: str | None, choices: Mapping[str, str], kind: str = "layer") -> str:
        """Return the name that the user means, by name or by title. Only a single choice need not be asked for."""
        if asked is not None and asked in choices:
            return asked
        if not choices:
            raise SourceError(f"{self.name} offers no {kind} with imagery. Check the address.")
        wanted = asked and asked.casefold()
        found = [n for n, title in choices.items() if wanted in (None, n.casefold(), title.casefold())]
        found = found or [name for name in choices if name.partition(":")[2] == asked]  # GeoServer's workspaces
        if len(found) == 1:
            return found[0]
        lines = [f"  {name}" + f"  ({title})" * (title not in ("", name)) for name, title in choices.items()]
        lines[_LISTED:] = [f"  and {len(lines) - _LISTED:,} more"] * (len(lines) > _LISTED)
        problem = f"has no {kind} {asked}" if asked else f"has {len(choices):,} {kind}s"
        raise SourceError(self.address.scrub("\n".join([f"{self.name} {problem}. Choose one with --layer:", *lines])))

    def credits(self, *texts: object) -> tuple[str, ...]:
        """Return a service's attributions as plain text."""
        plain = (html.unescape(re.sub(r"<[^<>]*>", "", text)) for text in texts if isinstance(text, str))
        plain = (self.address.scrub(" ".join(text.split())) for text in plain)
        return tuple(dict.fromkeys(text for text in plain if text.lower().strip(".") not in ("", "none", "n/a")))


def _is_text(start: bytes) -> bool:
    return b"\0" not in start[:1024] or start.startswith((b"\xff\xfe", b"\xfe\xff"))


def parse(reply: Reply) -> Document | None:
    """Return the JSON object or the XML, without its namespaces, in a successful answer."""
    return parse_document(reply.body) if reply.status == 200 else None


def parse_document(body: bytes) -> Document | None:
    """Return the JSON object or the XML, without its namespaces, that some bytes hold."""
    try:
        if body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            return None if "error" in (document := json.loads(body)) else document
        root = ElementTree.fromstring(body.lstrip())  # expat fetches no entity, and bounds their growth
    except (ValueError, LookupError, RecursionError, ElementTree.ParseError):
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    return root


def text_of(element: Element, path: str) -> str:
    """Return the text at a path, which is empty if there is none."""
    return (element.findtext(path) or "").strip()


def texts_of(element: Element, path: str) -> list[str]:
    """Return the text of every element at a path."""
    return [text for each in element.iterfind(path) if (text := (each.text or "").strip())]


def known_crs(code: object) -> str | None:
    """Return the WKT of a CRS as services name it: a code, a URN or a URL."""
    text = str(code).strip()
    if re.search(r"CRS:?84$", text, re.IGNORECASE):
        return crs_of(LON_LAT).to_wkt()
    if not (found := re.fullmatch(r"(?:.*(?:EPSG|ESRI|OSGEO).*?\D)?(\d+)", text, re.IGNORECASE)):
        tries = [text] if text.upper().startswith(("IGNF:", "PROJCS", "GEOGCS", "PROJCRS")) else []
    else:
        tries = [WEB_MERCATOR] if found[1] in _OLD_WEB_MERCATORS else [f"EPSG:{found[1]}", f"ESRI:{found[1]}"]
    for each in tries:
        try:
            wkt = CRS.from_user_input(each).to_2d().to_wkt()
        except ProjError:
            continue
        return wkt if is_on_earth(wkt) else None
    return None


def is_northing_first(crs_wkt: str) -> bool:
    """Tell whether a CRS's own order of axes, which WMS 1.3.0 and WMTS use, is y before x."""
    return [axis.direction for axis in crs_of(crs_wkt).axis_info] == ["north", "east"]
