"""Which bands of a raster the detector is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tilecar.core.errors import SettingError, SourceError

_ROLES = {"red", "green", "blue", "nir", "grey", "alpha", "skip"}
_SPELLINGS = {
    "r": "red", "g": "green", "b": "blue", "gray": "grey", "pan": "grey", "ir": "nir", "infrared": "nir",
    "near-infrared": "nir", "near infrared": "nir", "-": "skip",
}  # fmt: skip
_VIEWS = [("red", "green", "blue"), ("nir", "red", "green")]


@dataclass(frozen=True)
class Bands:
    """How to read a raster's bands. Numbers count from 1."""

    shown: tuple[int, ...]
    """Three bands, or one for grey and palettes."""
    meaning: str
    alpha: int | None = None
    palette: bytes | None = field(default=None, repr=False)
    """Red, green, blue and alpha for each index."""

    def look_up(self, indices: np.ndarray) -> np.ndarray:
        """Return the palette's colours, as RGBA (row, col, 4)."""
        assert self.palette
        return np.frombuffer(self.palette, np.uint32).take(indices, mode="clip")[..., None].view(np.uint8)

    def __str__(self) -> str:
        shown = f"{','.join(map(str, self.shown))} as {self.meaning}"
        return f"{shown}; {self.alpha} as alpha" if self.alpha else shown


def _role(name: str | None) -> str:
    name = (name or "").strip().lower()
    return _SPELLINGS.get(name, name)


def parse_roles(bands: str | Sequence[str]) -> tuple[str, ...]:
    """Check the user's names for the bands, which come in the file's order."""
    roles = tuple(map(_role, bands.split(",") if isinstance(bands, str) else bands))
    if unknown := [role for role in roles if role not in _ROLES]:
        raise SettingError(f"--bands: {unknown[0]!r} is not a band name. Use {', '.join(sorted(_ROLES))}.")
    used = [role for role in roles if role != "skip"]
    if len(set(used)) < len(used) or not (_colour(roles) or "grey" in roles):
        raise SettingError(
            f"--bands {','.join(roles)}: name each band once, in the file's order, and include "
            "red,green,blue or nir,red,green or grey."
        )
    return roles


def _number(roles: Sequence[str], role: str) -> int | None:
    return roles.index(role) + 1 if role in roles else None


def _colour(roles: Sequence[str]) -> tuple[tuple[int, ...], str] | None:
    for view in _VIEWS:
        if set(view) <= set(roles):
            return tuple(roles.index(role) + 1 for role in view), ",".join(view)
    return None


def choose_bands(
    name: str, tags: Sequence[str], descriptions: Sequence[str | None], roles: Sequence[str] | None
) -> Bands:
    """Pick bands by the user's `roles`, or else the file's band descriptions, colour tags or order."""
    tags = [_role(tag) for tag in tags]
    alpha = _number(tags, "alpha")
    if roles:
        if len(roles) > len(tags):
            raise SourceError(
                f"{name} has {len(tags)} band(s), but --bands names {len(roles)}. Name at most {len(tags)}."
            )
        if "alpha" in roles or (alpha and alpha <= len(roles)):
            alpha = _number(roles, "alpha")
        return Bands(*(_colour(roles) or ((roles.index("grey") + 1,), "grey")), alpha)
    described = [_role(text) for text in descriptions]
    if colour := _colour(described) or _colour(tags):
        if alpha and (alpha in colour[0] or described[alpha - 1] == "nir"):
            alpha = None
        return Bands(*colour, alpha)
    if len(tags) < 3:
        return Bands((1,), "grey", alpha)
    if len(tags) - bool(alpha) > 4:
        raise SourceError(
            f"{name} has {len(tags)} bands and does not say which are red, green and blue. "
            "Name them in order, as in --bands skip,blue,green,red,nir."
        )
    return Bands((1, 2, 3), "colour", alpha)
