"""STAC: an item, a static catalogue or collection, or an API's collection or search, as a list of files."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import shapely
from shapely.geometry import shape

from tilecar.core.crs import area_m2
from tilecar.core.dates import read_date, span, start_of
from tilecar.core.errors import SourceError
from tilecar.core.urls import is_url
from tilecar.imagery.services.address import Address, with_query
from tilecar.imagery.services.area import SMALL_KM2, needs_area
from tilecar.imagery.services.inquiry import Inquiry, parse_document
from tilecar.imagery.services.stac_assets import band_roles, choose_asset
from tilecar.imagery.services.tileset import LON_LAT

Json = dict[str, Any]

SEARCH = re.compile(r"^https?://.*/(search|collections/[^/]+/items)/?$")
_MAX_DOCUMENTS = 100_000
_PAGE = 100
_FILTERS = ("datetime", "bbox", "intersects", "ids", "query", "filter", "filter-lang", "filter-crs", "limit")
_NEAR_DEGREES = 1e-4


@dataclass(frozen=True)
class File:
    """The chosen asset of one item."""

    href: str = field(repr=False)
    """A URL, which may be signed, or a path."""
    date: str | None
    attribution: tuple[str, ...]
    roles: tuple[str, ...] | None
    """What each band is."""


def is_stac(document: Json) -> bool:
    """Tell a STAC document from other JSON. The result of a search need not state a version."""
    listed = document.get("features", document.get("collections"))
    return "stac_version" in document or (isinstance(listed, list) and all("links" in each for each in listed[:1]))


def search_in_area(inquiry: Inquiry, url: str) -> str:
    """Return a search that is narrowed to the area, unless it names a place itself."""
    area, url = inquiry.area.lon_lat, with_query(url, {"datetime": _interval(inquiry.address.get("datetime"))})
    if area is None or area.is_empty or inquiry.address.get("bbox", "intersects"):
        return url
    box = ",".join(f"{side:.6f}" for side in area.envelope.buffer(_NEAR_DEGREES).bounds)
    return with_query(url, {"bbox": box, "limit": inquiry.address.get("limit") or _PAGE})


def files(inquiry: Inquiry, document: Json, url: str) -> list[File]:
    """Return the imagery of the items in the area. `--layer` is a collection of an API, or else an asset's key."""
    walk = _Walk(inquiry)
    found = {}
    for item, page, parent in walk.items(document, url):
        found[item.get("collection"), item.get("id"), page if "id" not in item else ""] = item, page, parent
    if not found:
        raise SourceError(f"{inquiry.name} has no item in the area. Check the area, and the filters in the address.")
    chosen = [(key, *each) for each in found.values() if (key := choose_asset(inquiry, each[0], walk.asset))]
    if not chosen:
        assets = next(iter(found.values()))[0].get("assets", {})
        inquiry.choose(walk.asset, {key: each.get("title", "") for key, each in assets.items()}, "asset")
        raise SourceError(f"{inquiry.name} has no asset in colour. If one is imagery, name it with --layer.")
    return [walk.file(*each) for each in chosen]


class _Walk:
    """Follows the links of one source."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self.asset = inquiry, inquiry.layer
        self._area = inquiry.area.lon_lat and inquiry.area.lon_lat.buffer(_NEAR_DEGREES)
        self._seen: set[str] = set()
        self._collections: dict[str, Json] = {}
        self._found_m2 = 0.0

    def items(self, document: Json, url: str) -> Iterator[tuple[Json, str, Json]]:
        """Yield each item in the area, with the address of its page and the collection that led to it."""
        is_bounded = document.get("type") == "Feature" or self._inquiry.address.get("bbox", "intersects", "ids")
        for item, page, parent in self._under(document, url, {}):
            outline = shapely.make_valid(shape(item["geometry"])) if item.get("geometry") else None
            if outline is None or self._area is None or self._area.intersects(outline):
                if not self._is_in_time(item):
                    continue
                self._found_m2 += area_m2(outline, LON_LAT) if outline else 0
                if self._area is None and not is_bounded and self._found_m2 > SMALL_KM2 * 1e6:
                    raise needs_area(self._inquiry.name, None)
                yield item, page, parent

    def _is_in_time(self, item: Json) -> bool:
        """Apply `datetime` here too, since a static catalogue cannot."""
        asked, taken = _interval(self._inquiry.address.get("datetime")), _date(item.get("properties", {}))
        if not asked or not taken:
            return True
        first, last = (asked.split("/") * 2)[:2]
        is_early = first != ".." and start_of(str(_interval(taken)).split("/")[-1]) < start_of(first)
        return not is_early and (last == ".." or start_of(taken) <= start_of(last))

    def _under(self, document: Json, url: str, parent: Json) -> Iterator[tuple[Json, str, Json]]:
        if document.get("type") == "Feature":
            yield document, url, parent
        elif "features" in document:
            for page, at in self._pages(document, url):
                yield from ((item, at, parent) for item in page["features"])
        elif "collections" in document:
            yield from self._in_collection(document, url)
        elif self._may_reach(document):
            parent = document if "extent" in document else parent
            if link := _link(document, "items"):
                yield from self._under(*self._search(self._resolve(link["href"], url)), parent)
            elif "conformsTo" in document and (link := _link(document, "data")):
                yield from self._in_collection(self._fetch(at := self._resolve(link["href"], url)), at)
            elif not _link(document, "child", "item") and (link := _link(document, "search")):
                yield from self._under(*self._search(self._resolve(link["href"], url)), parent)
            else:
                yield from self._static(document, url, parent)

    def _static(self, document: Json, url: str, parent: Json) -> Iterator[tuple[Json, str, Json]]:
        links = (each["href"] for each in document.get("links", ()) if each.get("rel") in ("child", "item"))
        urls = [at for link in links if self._is_new(at := self._resolve(link, url))]
        session, waiting = self._inquiry.session, deque(urls)
        while batch := [waiting.popleft() for _ in range(min(len(waiting), 8 * session.connections))]:
            futures = [session.submit(partial(self._fetch, at)) for at in batch]
            for at, future in zip(batch, futures, strict=True):
                yield from self._under(session.wait(future), at, parent)

    def _in_collection(self, listing: Json, url: str) -> Iterator[tuple[Json, str, Json]]:
        collections = {each["id"]: each for page, _ in self._pages(listing, url) for each in page["collections"]}
        titles = {name: each.get("title") or "" for name, each in collections.items()}
        asked = self._inquiry.address.get("collections")
        if not asked and self.asset and (len(titles) > 1 or self.asset.partition("/")[0] in titles):
            asked, _, asset = self.asset.partition("/")
            self.asset = asset or None
        yield from self._under(collections[self._inquiry.choose(asked, titles, "collection")], url, {})

    def _search(self, url: str) -> tuple[Json, str]:
        url = with_query(url, {name: self._inquiry.address.get(name) for name in _FILTERS})
        return self._fetch(url := search_in_area(self._inquiry, url)), url

    def _pages(self, page: Json, url: str) -> Iterator[tuple[Json, str]]:
        """Follow `next` links, which may ask for a POST whose body is merged with the previous request."""
        asked: Json | None = None
        while True:
            yield page, url
            if not (link := _link(page, "next")):
                return
            body = None
            if link.get("method", "GET").upper() == "POST":
                body = (asked or _as_body(url) if link.get("merge") else {}) | link.get("body", {})
            url, asked = self._resolve(link["href"], url), body
            if not self._is_new(f"{url} {body}"):
                raise SourceError(f"{self._inquiry.name} repeats its pages, so items may be missing. Tell its owner.")
            page = self._fetch(url, body)

    def _is_new(self, request: str) -> bool:
        if len(self._seen) > _MAX_DOCUMENTS:
            raise SourceError(f"{self._inquiry.name} has over {_MAX_DOCUMENTS:,} documents. Name a part of it.")
        is_new = request not in self._seen
        self._seen.add(request)
        return is_new

    def _may_reach(self, collection: Json) -> bool:
        boxes = collection.get("extent", {}).get("spatial", {}).get("bbox")
        if self._area is None or not boxes:
            return True
        box, half = boxes[0], len(boxes[0]) // 2  # it may have heights
        return box[0] > box[half] or self._area.intersects(shapely.box(box[0], box[1], box[half], box[half + 1]))

    def _resolve(self, link: str, page: str) -> str:
        """Return where a link leads. One from a server never leads to this machine's files."""
        if not is_url(page) and not is_url(link):
            return str((Path(page).parent / unquote(link.removeprefix("file://"))).resolve())
        if not is_url(url := self._inquiry.address.follow(link, page)):
            raise SourceError(f"{self._inquiry.name} links to {urlsplit(url).scheme}:, and only http and s3 are read.")
        return url

    def _fetch(self, url: str, body: Json | None = None) -> Json:
        return self._inquiry.json(url, body) if is_url(url) else read_local(url)

    def file(self, key: str, item: Json, page: str, parent: Json) -> File:
        """Describe an item's asset. What the asset says overrides what the item does."""
        asset = item["assets"][key]
        facts = item.get("properties", {}) | asset
        providers = facts.get("providers") or (parent or self._collection(item, page)).get("providers") or []
        owners = [each for each in providers if {"producer", "licensor"} & set(each.get("roles", ()))] or providers
        own = _link(item, "self")
        base = self._resolve(own["href"], page) if own and SEARCH.search(page.partition("?")[0]) else page
        return File(
            self._resolve(asset["href"], base),
            _date(facts),
            self._inquiry.credits(facts.get("attribution"), *(each.get("name") for each in owners)),
            band_roles(asset),
        )

    def _collection(self, item: Json, page: str) -> Json:
        """Return the collection of an item, if it is at hand. Only the credit depends on it."""
        if not (link := _link(item, "collection")):
            return {}
        try:
            if (url := self._resolve(link["href"], page)) not in self._collections:
                self._collections[url] = {}
                if self._inquiry.address.is_home(url) or not is_url(url):
                    self._collections[url] = self._fetch(url)
            return self._collections[url]
        except SourceError:
            return {}


def read_local(path: str) -> Json:
    """Return a STAC document that is a file."""
    try:
        document = parse_document(Path(path).read_bytes())
    except OSError as error:
        raise SourceError(f"{path} could not be read: {error.strerror}. Check the catalogue's links.") from None
    if not isinstance(document, dict):
        raise SourceError(f"{path} is no STAC document. Save it as JSON in UTF-8.")
    return document


def _date(facts: Json) -> str | None:
    return read_date(facts.get("datetime")) or span(read_date(facts.get(f"{end}_datetime")) for end in ("start", "end"))


def _interval(asked: str | None) -> str | None:
    """Spell out a year, a month or a day, since an API takes only whole moments."""
    if not asked:
        return None
    first, last = (each or ".." for each in (asked.split("/") * 2)[:2])
    if "T" in first.upper() and "/" not in asked:
        return asked
    whole = re.compile(r"\d{4}(-\d\d){0,2}")
    first = f"{start_of(first):%Y-%m-%d}T00:00:00Z" if whole.fullmatch(first) else first
    last = f"{(np.datetime64(last) + 1).astype('datetime64[s]') - 1}Z" if whole.fullmatch(last) else last
    return f"{first}/{last}"


def _link(document: Json, *relations: str) -> Json | None:
    links = (each for each in document.get("links", ()) if each.get("rel") in relations)
    return next((each for each in links if "html" not in each.get("type", "")), None)


def _as_body(url: str) -> Json:
    """Return a search's query as the body of a POST."""
    body: Json = {}
    for name, text in ((name, Address(url).get(name)) for name in ("collections", *_FILTERS)):
        if text and name in ("collections", "ids", "bbox"):
            body[name] = [float(each) if name == "bbox" else each for each in text.split(",")]
        elif text:
            body[name] = int(text) if name == "limit" else parse_document(text.encode()) or text
    return body
