"""A service's address as users paste it, and which parts of it may be shown, stored or passed on.

A query parameter is public if a protocol defines it. One that is named like a credential is a key, and may change
without the imagery changing. Any other, and a part of the path that looks random, may be either: it is never shown,
but it tells one service from another.
"""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import SplitResult, quote, unquote, unquote_plus, urljoin, urlsplit

from tilecar.core.errors import SourceError
from tilecar.core.urls import redact

Pairs = list[tuple[str, str]]
"""A query's names and values, percent-encoded as they were given."""

_PUBLIC = re.compile(
    r"service|request|version|wmtver|map|layers?|styles?|format|[cs]rs|bbox|width|height|transparent|bgcolor|exceptions"
    r"|time|elevation|dim_\w+|tile(matrix(set)?|row|col|d)|[xyz]|origin"
    r"|f|size|dpi|(bbox|image)sr|bandids|(rendering|mosaic)rule|interpolation"
    r"|collections|ids|datetime|limit|intersects|query|filter(-lang|-crs)?|sortby",
    re.IGNORECASE,
)
_KEY = re.compile(
    r"key|token|secret|sig(nature)?$|pass|pwd|auth|credential|session|ticket|jwt|expires|policy|^x-(amz|goog)-"
    r"|^(s[eptvr]|spr|sk[a-z]{1,3}|tk|user(name)?|login|app_?(id|code))$",
    re.IGNORECASE,
)
_NAMES_A_KEY = re.compile(r"(api|access)?[-_]?(key|token)s?", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_QGIS = re.compile(r"(?:[\w:.-]+(?:=[^&]*)?&)*url=(?:https?|file)(?::|%3A)", re.IGNORECASE)
_QGIS_QUOTED = re.compile(r"([\w:.-]+)=(?:'((?:[^'\\]|\\.)*)'|(\S*))")
_HIDDEN = "***"
_MARK = "tilecar-"
_LEAST_KEY = 4
"""Shorter values are not looked for in a server's words."""


def is_from_qgis(source: str) -> bool:
    """Tell whether a source is the string by which QGIS knows a web layer."""
    return bool(_QGIS.match(source) or re.search(r"(^|\s)url='https?://", source))


def split_query(url: str) -> tuple[str, Pairs]:
    """Return a URL without its query, and the query."""
    base, _, query = url.partition("#")[0].partition("?")
    return base, [(name, value) for name, _, value in (each.partition("=") for each in query.split("&") if each)]


def join_query(base: str, pairs: Pairs) -> str:
    """Undo `split_query`."""
    return f"{base}?{'&'.join(f'{name}={value}' for name, value in pairs)}" if pairs else base


def with_query(url: str, values: Mapping[str, object], without: Iterable[str] = ()) -> str:
    """Set parameters, whatever the letter case of those that the URL has. None sets nothing."""
    base, pairs = split_query(url)
    added = [(name, quote(str(value), safe=",:/{}")) for name, value in values.items() if value is not None]
    gone = {name.lower() for name in (*dict(added), *without)}
    return join_query(base, [pair for pair in pairs if pair[0].lower() not in gone] + added)


def without_keys(url: str) -> str:
    """Return what stays the same in a URL when its key is renewed."""
    base, pairs = split_query(url)
    return join_query(base, sorted(pair for pair in pairs if not _KEY.search(pair[0])))


def fingerprint(*parts: object) -> str:
    """Return a short name from which the parts cannot be read."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _looks_random(segment: str) -> bool:
    if "{" in segment or segment.endswith((".json", ".xml")):
        return False
    if _UUID.search(segment) or re.search(r"secret|token|api_?key", segment, re.IGNORECASE):
        return True
    for word in re.findall(r"[A-Za-z0-9]{12,}", segment):
        numbers, humps = len(re.findall(r"\d+", word)), len(re.findall(r"[a-z][A-Z]", word))
        if numbers >= 3 or (len(word) >= 24 and numbers) or numbers + humps > len(word) / 5:
            return True
    return False


@dataclass(frozen=True, repr=False)
class Address:
    """Where a service is, and what it takes to be let in."""

    url: str
    """Without user and password."""
    headers: Mapping[str, str] = field(default_factory=dict)
    max_zoom: int | None = None
    lacks_parts: str = ""
    """If it was recorded without parts that may choose the imagery, their fingerprint."""

    @classmethod
    def parse(cls, source: str) -> "Address":
        """Take a URL, or QGIS's source of a layer."""
        url, headers, max_zoom = _from_qgis(source) if is_from_qgis(source) else (source, {}, None)
        url = re.sub(r"%7B([\w:,!-]+)%7D", r"{\1}", url.strip().replace("&amp;", "&"), flags=re.IGNORECASE)
        url = re.sub(r"\{switch:(\w+)[^}]*\}|\{(\w)-\w\}|\{s\}", lambda found: found[1] or found[2] or "a", url)
        try:
            parts = urlsplit(url)
            _ = parts.port
        except ValueError:
            raise SourceError(f"{redact(url)} is no valid address. Copy it again.") from None
        if parts.username is not None:
            headers |= basic_login(unquote(parts.username), unquote(parts.password or ""))
            url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        mark = parts.fragment.removeprefix(_MARK) if parts.fragment.startswith(_MARK) else ""
        return cls(url.partition("#")[0], headers, max_zoom, mark)

    @property
    def base(self) -> str:
        """The URL without its query."""
        return split_query(self.url)[0]

    def get(self, *names: str) -> str | None:
        """Return the value of the first of these parameters that has one, whatever its letter case."""
        # A plus before a time zone is no space.
        values = {name.lower(): (unquote if "time" in name.lower() else unquote_plus)(v) for name, v in self._pairs}
        return next((values[name] for name in names if values.get(name)), None)

    @cached_property
    def _pairs(self) -> Pairs:
        return split_query(self.url)[1]

    @cached_property
    def _private_pairs(self) -> Pairs:
        return [pair for pair in self._pairs if not _PUBLIC.fullmatch(pair[0])]

    @cached_property
    def _private_segments(self) -> list[str]:
        segments = urlsplit(self.url).path.split("/") if "://" in self.url else []
        return [
            segment
            for before, segment in zip(["", *segments], segments, strict=False)
            if segment and before not in ("collections", "items")
            if _NAMES_A_KEY.fullmatch(before) or _looks_random(segment)
        ]

    @cached_property
    def name(self) -> str:
        """What messages call it."""
        return self.masked(self.url)

    def masked(self, url: str) -> str:
        """Return what messages call a URL that the service gave."""
        return "/".join(
            _HIDDEN if each in self._private_segments else each for each in redact(split_query(url)[0]).split("/")
        )

    def with_login(self, url: str) -> str:
        """Return a URL with the user and password, if it is at home. That is how GDAL takes them."""
        scheme, _, login = self.headers.get("Authorization", "").partition(" ")
        if scheme != "Basic" or not self.is_home(url):
            return url
        return url.replace("://", f"://{quote(base64.b64decode(login), safe=':')}@", 1)

    @cached_property
    def public(self) -> str:
        """What a result records of it."""
        shown = join_query(self.name, [pair for pair in self._pairs if pair not in self._private_pairs])
        unsure = sorted(pair for pair in self._private_pairs if not _KEY.search(pair[0]))
        mark = self.lacks_parts or (fingerprint(self.base, unsure)[:10] if unsure or self._private_segments else "")
        return f"{shown}#{_MARK}{mark}" if mark else shown

    def scrub(self, text: str) -> str:
        """Return a server's words without anything private that it may have repeated."""
        secrets = [*(value for _, value in self._private_pairs), *self._private_segments]
        for name, value in self.headers.items():
            secrets += [value.split()[-1]] if value.strip() and name.lower() != "referer" else []
            if value.startswith("Basic "):
                secrets.append(base64.b64decode(value[6:] + "==").decode(errors="replace").partition(":")[2])
        forms = {form(each) for each in secrets for form in (str, unquote, unquote_plus, quote, html.escape)}
        for form in sorted(forms, key=len, reverse=True):
            text = re.sub(re.escape(form), _HIDDEN, text, flags=re.IGNORECASE) if len(form) >= _LEAST_KEY else text
        return redact(text)

    def is_storable(self, url: str) -> bool:
        """Tell whether a request of this service is free of all that may be private."""
        chosen = [pair for pair in split_query(url)[1] if _KEY.search(pair[0])]
        return not (self._private_pairs or self.headers or chosen or Address(url)._private_segments)

    def is_home(self, url: str) -> bool:
        """Tell whether a URL is on the server that the user named, and no less secure."""
        own, other = urlsplit(self.url), urlsplit(url)
        is_upgrade = (own.scheme, other.scheme, own.port, other.port) == ("http", "https", None, None)
        return _origin(own) == _origin(other) or (is_upgrade and own.hostname == other.hostname)

    def follow(self, link: str, page: str | None = None) -> str:
        """Return the URL of a link that the service gave: with the user's keys at home, and without them elsewhere."""
        url = urljoin(page or self.url, link.strip())
        base, pairs = split_query(url)
        if self.is_home(url):
            names = {name.lower() for name, _ in pairs}
            return join_query(base, pairs + [pair for pair in self._private_pairs if pair[0].lower() not in names])
        own = {(name.lower(), unquote(value)) for name, value in self._private_pairs}
        keys = {value for name, value in own if _KEY.search(name) and len(value) > 2 * _LEAST_KEY}
        kept = [(n, v) for n, v in pairs if (n.lower(), unquote(v)) not in own and unquote(v) not in keys]
        return join_query(base, kept)

    def at_home(self, link: str) -> str:
        """Return a link as if it were on the user's server. Behind a proxy, servers often give a wrong name."""
        own = urlsplit(self.url)
        return self.follow(urlsplit(urljoin(self.url, link))._replace(scheme=own.scheme, netloc=own.netloc).geturl())


def _origin(parts: SplitResult) -> tuple[str, str]:
    usual_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return parts.scheme, parts.netloc.lower().removesuffix(usual_port)


def basic_login(user: str, password: str) -> dict[str, str]:
    """Return the header for HTTP's basic authentication."""
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def _from_qgis(source: str) -> tuple[str, dict[str, str], int | None]:
    """Return the request that a layer stands for, its headers and its greatest zoom."""
    if _QGIS.match(source):
        raw = [(name, value) for name, _, value in (each.partition("=") for each in source.split("&"))]
        pairs = [(name.lower(), _qgis_url(value) if name == "url" else unquote(value)) for name, value in raw]
    else:
        pairs = [
            (n.lower(), re.sub(r"\\(.)", r"\1", quoted) or bare) for n, quoted, bare in _QGIS_QUOTED.findall(source)
        ]
    items = {name: value for name, value in pairs if value}
    if "authcfg" in items:
        raise SourceError(
            "This layer's login is in QGIS's password store, which only QGIS can open. "
            "Give its address with the key, or as https://USER:PASSWORD@host/path."
        )
    headers = {name.removeprefix("http-header:"): v for name, v in items.items() if name.startswith("http-header:")}
    headers |= {"referer": items["referer"]} if "referer" in items else {}
    if user := items.get("username") or items.get("user"):
        headers |= basic_login(user, items.get("password", ""))
    url, layers, styles = items.get("url", ""), *([v for n, v in pairs if n == key] for key in ("layers", "styles"))
    shared = {"FORMAT": items.get("format"), "CRS": items.get("crs")}
    if "tilematrixset" in items:
        dimensions = dict(each.partition("=")[::2] for each in items.get("tiledimensions", "").split(";") if each)
        choice = {"LAYER": items.get("layers"), "STYLE": items.get("styles"), "TILEMATRIXSET": items["tilematrixset"]}
        url = with_query(url, {"SERVICE": "WMTS", **choice, **shared, **dimensions})
    elif layers:
        url = with_query(url, {"SERVICE": "WMS", "LAYERS": ",".join(layers), "STYLES": ",".join(styles), **shared})
    elif "layer" in items and "/mapserver" in url.lower():
        url = with_query(url, {"layers": f"show:{items['layer']}"})
    return url, headers, int(items["zmax"]) if items.get("zmax", "").isdigit() else None


def _qgis_url(value: str) -> str:
    """QGIS encodes either all of a URL, or only what would end the item."""
    if "://" not in value:
        return unquote(value)
    return re.sub(r"%(26|3D|3F|25(?=[0-9A-F]{2}))", lambda found: unquote(found[0]), value, flags=re.IGNORECASE)
