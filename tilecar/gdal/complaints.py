"""Tells GDAL's harmless remarks from its reports of damage. What is not known to be harmless is damage."""

import re
from collections.abc import Container, Iterable

_HARMLESS = re.compile(
    "|".join(
        [
            # libjpeg, about its header. Before the markers d0 to d9, spare bytes mean that decoding went astray.
            r"extraneous bytes before marker 0x(?!d[0-9])",
            r"unknown JFIF revision|Unknown Adobe color transform|Invalid SOS parameters for sequential",
            # libpng, about a chunk that holds no pixels: the name of those begins in lower case.
            r"libpng: [a-z][A-Za-z]{3}:|Interlace handling should be turned on",
            # libtiff, about its tags, and about old or unusual ways of writing sound pixels.
            r"Unknown field with tag|ASCII value for tag|tags are not sorted|Nonstandard tile|; tag (ignored|trimmed)",
            r"Sum of Photometric type|JPEGFixupTags|Old-style LZW|old-style JPEG|legacy Deflate|progressive mode",
            r"JPEG strip size exceeds expected|Invalid data type for tag|optimizations in its layout",
            # The CRS of a virtual raster's member.
            r"^PROJ: |EPSG registry|GeoTIFF keys",
            # A request that GDAL went on to make again.
            r"Retrying again in",
        ]
    )
)
_ADVICE = re.compile(r" \(this (warning|error) can be turned .*?\)")
_TRANSPORT = re.compile(r"HTTP (response|error) code|CURL error|Operation too slow")


def damage(complaints: Iterable[str], about_headers: Container[str] = ()) -> str | None:
    """Return the first complaint that tells of wrong pixels. Those that merely opening a file draws do not."""
    for complaint in complaints:
        if complaint not in about_headers and not _HARMLESS.search(complaint):
            return _ADVICE.sub("", complaint)
    return None


def in_general(complaint: str) -> str:
    """Cut a complaint short of its offsets and sizes, so that one fault in many blocks reads as one."""
    return re.sub(r"[:,;]?( (at|for|from|on) \w+)?( \w+=| \(?)-?\d.*", "", complaint) or complaint


def is_transport(complaint: str) -> bool:
    """Tell whether it is the connection that failed, which says nothing about which pixels are sound."""
    return bool(_TRANSPORT.search(complaint))
