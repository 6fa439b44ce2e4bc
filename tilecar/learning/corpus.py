"""The surveys that a recipe learns from, and those on which its thresholds are set."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import shapely

from tilecar.files.vectors.source import FilePath
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.learning.labelled import Labelled, read_labelled
from tilecar.learning.scenes import Scene, group_folds

_HELD_BACK = 5
"""Without other ground to calibrate on, one part in so many of the first survey is kept for that."""

Surveys = Sequence[tuple[Source, FilePath]]


@dataclass(frozen=True)
class Corpus:
    """Labelled surveys, and their scenes numbered by survey."""

    taught: list[Labelled]
    held_out: list[Labelled]
    training: list[Scene]
    validation: list[Scene]

    def digest(self, *settings: object) -> str:
        """Return a short digest of the training pixels, their labels and some settings."""
        digest = hashlib.sha256(repr(settings).encode())
        for scene in self.training:
            shapes = shapely.to_wkb([*scene.labels.cars, *scene.labels.areas, *scene.labels.ignored])
            digest.update(b"%d %d" % (scene.survey, zlib.crc32(scene.image.pixels.tobytes())) + b"".join(shapes))
        return digest.hexdigest()[:12]


def _numbered(surveys: Sequence[Sequence[Scene]]) -> list[Scene]:
    return [replace(scene, survey=number) for number, scenes in enumerate(surveys) for scene in scenes]


def read_corpus(taught: Surveys, held_out: Surveys, options: ImageryOptions, gsd_m: float) -> Corpus:
    """Read every survey. The first must be enough to train on by itself."""
    first = read_labelled(*taught[0], options, gsd_m, "training from scratch")
    options = replace(options, layer=None)  # it names a layer of the first source
    more, others = (
        [read_labelled(*pair, options, gsd_m, "a further survey") for pair in each] for each in (taught[1:], held_out)
    )
    own, validation = first.scenes, [each.scenes for each in others]
    if not others:
        is_held = (folds := group_folds(own, _HELD_BACK)) == folds.max()
        own, validation = list(compress(own, ~is_held)), [list(compress(own, is_held))]
    return Corpus([first, *more], others, _numbered([own, *(each.scenes for each in more)]), _numbered(validation))
