"""Tells a tile from an error that was sent in its place, and decodes it."""

import re
from dataclasses import dataclass

import cv2
import numpy as np

from tilecar.imagery.services.address import Address
from tilecar.imagery.services.session import Reply, RequestError
from tilecar.imagery.services.tileset import TileSet

MISSING = b""
"""Stands for a tile that the service does not have."""

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_SIGNATURES = (_JPEG, _PNG, b"RIFF", b"GIF8", b"II*\0", b"MM\0*")
_FORMATS = ("jpe?g$", "jpe?g.?png|png.?jpe?g|mixed", "png(24|32)?$", "webp", "png", "jpe?g", "tiff?$", "gif")


def best_format(offered: list[str]) -> str | None:
    """Choose among media types. JPEG is the lightest for photographs, and a palette the worst."""
    return next((each for pattern in _FORMATS for each in offered if re.search(pattern, each.lower())), None)


def is_whole(body: bytes) -> bool:
    """Tell whether a picture has its end. A decoder may fill in what is missing without a word."""
    if body.startswith(_JPEG):
        return body.rfind(b"\xff\xd9") > body.rfind(b"\xff\xda")
    return b"IEND" in body[-1024:] if body.startswith(_PNG) else True


def picture_in(reply: Reply, address: Address, *, can_be_missing: bool) -> bytes:
    """Return the encoded picture or `MISSING`. Raises `RequestError` for anything else."""
    if "se_inimage" in reply.headers.get("content-type", "").lower():
        raise RequestError("the server sent an error, drawn as a picture")
    if reply.status == 200 and reply.body.startswith(_SIGNATURES):
        return reply.body
    is_absent = reply.status in (404, 410) or b"TileOutOfRange" in reply.body[:4000]
    if reply.status == 204 or (can_be_missing and (is_absent or (reply.status == 200 and not reply.body))):
        return MISSING
    raise RequestError(reply.complaint(address))


@dataclass(frozen=True)
class Picture:
    """A decoded tile."""

    pixels: np.ndarray
    """uint8 (row, col, band): blue, green and red."""
    alpha: np.ndarray | None

    @classmethod
    def decode(cls, body: bytes) -> "Picture | None":
        """Return None for a tile that is missing, transparent or of one colour. Raises `RequestError` if damaged."""
        if body == MISSING:
            return None
        try:
            is_sound = body.startswith(_SIGNATURES) and is_whole(body)
            pixels = cv2.imdecode(np.frombuffer(body, np.uint8), cv2.IMREAD_UNCHANGED) if is_sound else None
        except cv2.error:
            pixels = None
        if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
            raise RequestError("a tile is damaged, or is no picture")
        pixels, alpha = (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels, None
        if pixels.ndim == 2:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
        elif pixels.shape[2] == 4:
            pixels, alpha = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR), cv2.extractChannel(pixels, 3)
        is_plain = all((part == pixels[0, 0]).all() for part in (pixels[::32, ::32], pixels))
        return None if is_plain or (alpha is not None and not alpha.any()) else cls(pixels, alpha)

    @property
    def size_px(self) -> tuple[int, int]:
        """Its width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def check_size(self, tileset: TileSet) -> None:
        """Raise `RequestError` unless it shows a tile's ground. A stored tile may be scaled, and a drawn one not."""
        (width, height), (across, down) = tileset.size_px, self.size_px
        if across * height != down * width or (tileset.is_rendered and across != width):
            raise RequestError(f"the server sent a picture of {across} × {down} pixels, not {width} × {height}")

    def resized(self, size_px: tuple[int, int]) -> "Picture":
        """Return it at another size."""
        alpha = None if self.alpha is None else cv2.resize(self.alpha, size_px, interpolation=cv2.INTER_NEAREST)
        return Picture(cv2.resize(self.pixels, size_px, interpolation=cv2.INTER_AREA), alpha)
