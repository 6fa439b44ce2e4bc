"""What the stages of a cascade take and give."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import cv2
import numpy as np
from affine import Affine

from tilecar.core.image import Image

T = TypeVar("T")
_IDENTITY = Affine.identity()


@dataclass(frozen=True)
class Candidates:
    """Places in an image that may still be cars."""

    boxes: np.ndarray
    """(n, 3, 2) in pixels, as in `tilecar.core.boxes`."""
    score: np.ndarray
    """(n,) the latest stage's belief. After the last stage it is a probability."""
    features: np.ndarray
    """(n, d) float32: what the descriptors so far have measured."""

    @classmethod
    def at(cls, boxes: np.ndarray, score: np.ndarray | None = None) -> "Candidates":
        """Start candidates that have not been described yet."""
        return cls(boxes, np.zeros(len(boxes)) if score is None else score, np.empty((len(boxes), 0), np.float32))

    @classmethod
    def none(cls) -> "Candidates":
        """Return no candidates."""
        return cls.at(np.empty((0, 3, 2)))

    @classmethod
    def joined(cls, parts: "list[Candidates]") -> "Candidates":
        """Put together candidates that have passed the same stages."""
        parts = [part for part in parts if len(part)]
        columns = zip(*((part.boxes, part.score, part.features) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns)) if parts else cls.none()

    def described(self, features: np.ndarray) -> "Candidates":
        """Return the candidates with more features."""
        features = np.hstack([self.features, features]) if self.features.size else features
        return Candidates(self.boxes, self.score, features)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: np.ndarray | slice) -> "Candidates":
        if isinstance(index, np.ndarray) and index.dtype == bool:
            index = np.flatnonzero(index)  # once, not for each column
        return Candidates(self.boxes[index], self.score[index], self.features[index])


@dataclass(frozen=True)
class View:
    """An image, and the per-pixel work that stages have done on it."""

    image: Image
    to_image: Affine = _IDENTITY
    """From this view to the image that was given, if the view is turned or cropped."""
    _maps: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """Return `compute(self, *arguments)`, worked out only for the first stage that asks."""
        key = (compute, arguments)
        if key not in self._maps:
            self._maps[key] = compute(self, *arguments)
        return self._maps[key]


def grey(view: View) -> np.ndarray:
    """Return a view's pixels as uint8 grey. Call it through `View.once`."""
    pixels = view.image.pixels
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a cascade, with its fitted numbers.

    A stage is saved as its fields, which are numbers, arrays, other stages or tuples of those. It raises
    `ValueError` in `__post_init__` for fields that do not fit together. The first stage proposes candidates
    and is given none.
    """

    batch: ClassVar[int] = 16_384
    """The most candidates that `run` is given at once, which bounds memory."""

    def views(self, view: View) -> Iterator[View]:
        """Yield the views in which the whole cascade is run. Only the first stage is asked."""
        yield view

    @property
    def reach_px(self) -> int:
        """How far from a candidate's centre the stage looks."""
        return 0

    def run(self, view: View, found: Candidates) -> Candidates:
        """Return the candidates that pass, with what this stage learnt about them."""
        raise NotImplementedError


def require(condition: object, what: str) -> None:
    """Refuse a stage's fields unless `condition` holds."""
    if not condition:
        raise ValueError(what)
