"""Services and folders of tiles as assets. A STAC source becomes entries, whose headers are read like any file's."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from affine import Affine

from tilecar.core.urls import is_url, redact
from tilecar.gdal import remote
from tilecar.gdal.settings import Settings
from tilecar.imagery.asset import Asset, Part
from tilecar.imagery.bands import choose_bands
from tilecar.imagery.catalog.header import true_pixel_m
from tilecar.imagery.catalog.sources import Entry
from tilecar.imagery.options import ImageryOptions
from tilecar.imagery.resolution import COARSEST_M
from tilecar.imagery.services import folder, record
from tilecar.imagery.services.address import Address
from tilecar.imagery.services.area import sheets
from tilecar.imagery.services.cache import Cache
from tilecar.imagery.services.discovery import discover
from tilecar.imagery.services.inquiry import Inquiry
from tilecar.imagery.services.probe import Level, Sheet, find_level
from tilecar.imagery.services.raster import TileRaster, Tiles
from tilecar.imagery.services.session import Session
from tilecar.imagery.services.sources import web_address
from tilecar.imagery.services.stores import Folder, Store
from tilecar.imagery.services.tileset import Offer


class Services:
    """Opens the services of one catalogue, which share their connections."""

    def __init__(self, options: ImageryOptions, gsd_m: float, settings: Settings) -> None:
        self._options, self._gsd_m, self._settings = options, gsd_m, settings
        self.layers: list[str | None] = []
        """Of each service."""
        self.file_settings = settings
        """For the files that the services lead to."""
        self.mere_files: set[str] = set()
        """The addresses that proved to be no service."""

    @cached_property
    def _session(self) -> Session:
        return Session(self._settings)

    @cached_property
    def _cache(self) -> Cache:
        return Cache()

    def open(self, entry: Entry) -> list[Asset | Entry]:
        """Return what a source stands for."""
        options, address = self._options, web_address(entry.path)
        gsd_m = options.scanned_gsd_m or self._gsd_m
        if address is None and not Path(entry.path).is_file():
            return self._folder(entry, folder.offer(entry.path, gsd_m))
        address = address or Address(entry.path)
        inquiry = Inquiry(address, self._session, options.area, gsd_m, options.layer, options.crs_wkt)
        try:
            return self._service(entry, inquiry)
        finally:
            self._session.close()

    def _service(self, entry: Entry, inquiry: Inquiry) -> list[Asset | Entry]:
        address, is_reopened = inquiry.address, self._options.scanned_gsd_m is not None
        # An overview of a whole survey is never worth fetching it again.
        may_fetch = self._gsd_m <= COARSEST_M
        is_as_recorded = is_reopened and entry.path == address.public
        if is_as_recorded and (recalled := record.recall(inquiry, self._cache, may_fetch=may_fetch)):
            return self._served(inquiry, *recalled)
        found = discover(inquiry)
        if found is None:
            self.mere_files.add(entry.path)
            return [Entry(redact(entry.path), remote.gdal_path(entry.path), named=True)]
        if not isinstance(found, Offer):
            self.layers.append(inquiry.layer)
            if is_url(address.url) and not all(address.is_home(file.href) for file in found):
                self.file_settings = self._settings.without_login()
            return [
                Entry(address.masked(file.href), _gdal_path(address, file.href), named=True, listed=file)
                for file in found
            ]
        level = find_level(inquiry, found, self._cache, renew=not (is_reopened or self._options.is_resumed))
        if not is_reopened:
            record.note(inquiry, found, level, self._cache)
        return self._served(inquiry, found, level)

    def _served(self, inquiry: Inquiry, offer: Offer, level: Level) -> list[Asset | Entry]:
        self.layers.append(offer.layer)
        name = f"{inquiry.name} ({offer.layer})" if offer.layer else inquiry.name
        tiles = self._tiles(level.server)
        return [self._asset(name, offer, tiles, sheet) for sheet in level.sheets]

    def _folder(self, entry: Entry, offer: Offer) -> list[Asset | Entry]:
        assert offer.present is not None
        store = Folder(tileset := offer.tilesets[0])
        tiles, assets = self._tiles(store), list[Asset | Entry]()
        for window, first, wanted in sheets(tileset, shapely.box(*tileset.extent or ())):
            rows, cols = (offer.present - first).T
            is_here = (rows >= 0) & (rows < wanted.shape[0]) & (cols >= 0) & (cols < wanted.shape[1])
            if is_here.any():
                present = np.zeros_like(wanted)
                present[rows[is_here], cols[is_here]] = True
                asset = self._asset(entry.name, offer, tiles, (window, first, present))
                raster = asset.origin
                parts = tuple(Part(store.path(tile), raster.window_of(tile)) for tile in raster.under())
                assets.append(replace(asset, parts=parts))
        return assets

    def _tiles(self, store: Store) -> Tiles:
        """Have tiles reduced as they are decoded, if only an overview is wanted."""
        wanted = self._gsd_m / (self._options.scanned_gsd_m or self._gsd_m) / 2
        return Tiles(store, math.gcd(2 ** int(math.log2(max(1, wanted))), *store.tileset.size_px))

    def _asset(self, name: str, offer: Offer, tiles: Tiles, sheet: Sheet) -> Asset:
        tileset, (window, first, wanted) = tiles.store.tileset, sheet
        whole = tileset.transform @ Affine.translation(window.col_off, window.row_off)
        pixel_m = true_pixel_m(name, tileset.crs_wkt, whole, window.height, window.width)
        raster = TileRaster(tiles, tiles.reduced(window), first, wanted)
        left, top, width, height = raster.window.flatten()
        bands = choose_bands(name, ("red", "green", "blue"), ("", "", ""), self._options.bands)
        return Asset(
            name=name,
            origin=raster,
            crs_wkt=tileset.crs_wkt,
            transform=tileset.transform @ Affine.scale(tiles.reduction) @ Affine.translation(left, top),
            height=height,
            width=width,
            dtype="uint8",
            bands=replace(bands, alpha=None),
            pixel_m=pixel_m,
            reduction=tiles.reduction,
            notes=offer.notes,
            date=offer.date,
            attribution=offer.attribution,
        )


def _gdal_path(address: Address, href: str) -> str:
    return remote.gdal_path(address.with_login(href)) if is_url(href) else href
