"""Make a shipped model: python -m training [default|elmikaty|zhu]. Run it again to resume."""

import logging
import sys

from training.corpus import PLACES, PROJECT, train_on

_COARSEST_M = {"default": 1.0, "elmikaty": 0.2, "zhu": 0.2}
"""The papers' descriptors measure fine edges, which coarse imagery lacks."""
_TOO_SMALL = {"elmikaty": ["banepa"], "zhu": ["banepa"]}
"""The shipped files were made without these, whose few cars all lie in one block of the models' pixels."""


def main(recipe: str = "default") -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("tilecar").setLevel(logging.INFO)
    places = [place for place in PLACES if place.pixel_m <= _COARSEST_M[recipe]]
    places = [place for place in places if place.name not in _TOO_SMALL.get(recipe, [])]
    print(train_on(places, recipe, PROJECT / f"tilecar/models/{recipe}.tilecar"))
    for earlier in PROJECT.glob(f"tilecar/models/{recipe}-kept*.tilecar"):  # git has it, and here it would be shipped
        earlier.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
