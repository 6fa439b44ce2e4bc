"""Tells the orthophotos from what else lies in a delivery: indexes, previews, height models and raw frames.

Only files that were found in a folder are passed over here. One that the user names is scanned, or refused.
"""

import os
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

from tilecar.core.errors import SourceError, UnreadableError
from tilecar.imagery.asset import Asset
from tilecar.imagery.catalog.header import NotImageryError, NotPlacedError
from tilecar.imagery.catalog.sources import Entry

_NAMED = 3
"""How many files of one sort the message names."""
_COVERED = 0.9


@dataclass
class Delivery:
    """The files that were looked at, by what became of them."""

    assets: list[Asset] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """Imagery whose very place is unknown, with the message."""
    refused: list[str] = field(default_factory=list)
    passed_over: dict[str, NotImageryError] = field(default_factory=dict)


def sort_files(outcomes: Mapping[Entry, Asset | SourceError]) -> Delivery:
    """Sort files by what their headers say."""
    assets = {entry: asset for entry, asset in outcomes.items() if isinstance(asset, Asset)}
    redundant, peers, delivery = _redundant(assets), _Peers(assets), Delivery()
    for entry, outcome in outcomes.items():
        if entry.path in redundant and not entry.named:
            continue
        if isinstance(outcome, Asset):
            delivery.assets.append(outcome)
        elif not entry.is_expected and not isinstance(outcome, NotImageryError):
            delivery.passed_over[entry.name] = NotImageryError(str(outcome), "name it to be told why")
        elif isinstance(outcome, UnreadableError) or (not entry.named and peers.lack(entry, outcome)):
            delivery.unreadable[entry.name] = str(outcome)
        elif isinstance(outcome, NotImageryError) and not entry.named:
            delivery.passed_over[entry.name] = outcome
        else:
            delivery.refused.append(str(outcome))
    return delivery


def _redundant(assets: Mapping[Entry, Asset]) -> set[str]:
    """Return the paths whose pixels come in through other files: an index of assets, or else the parts of a file."""
    paths, redundant = {entry.path for entry in assets}, set()
    for entry, asset in assets.items():
        members = [part.path for part in asset.parts if part.window]
        if members and not entry.named and paths.issuperset(members):
            redundant.add(entry.path)
        elif entry.path not in redundant:
            redundant |= {part.path for part in asset.parts} - {entry.path}
    return redundant


class _Peers:
    """What the placed files are like."""

    def __init__(self, assets: Mapping[Entry, Asset]) -> None:
        self._widths: dict[tuple[str, str], list[int]] = defaultdict(list)
        for entry, asset in assets.items():
            self._widths[entry.suffix, _pattern(entry)].append(asset.width)
            if len(asset.parts) > 1:  # it has sidecars, which get lost
                self._widths[entry.suffix, _folder(entry)].append(asset.width)

    def lack(self, entry: Entry, error: SourceError) -> bool:
        """Tell whether an image without a place is one of the assets, by its size and its name or folder."""
        if not isinstance(error, NotPlacedError) or error.is_from_camera:
            return False
        widths = self._widths.get((entry.suffix, _pattern(entry))) or self._widths.get((entry.suffix, _folder(entry)))
        return widths is not None and error.width_px > statistics.median(widths) / 2


def _pattern(entry: Entry) -> str:
    return re.sub(r"\d+", "0", entry.name)


def _folder(entry: Entry) -> str:
    return os.path.dirname(entry.name)  # noqa: PTH120


def duplicates(assets: Sequence[Asset], footprints: np.ndarray) -> dict[int, str]:
    """Return the numbers of the assets that show ground which better ones show too, and what each of them is."""
    is_colour = np.array([len(asset.bands.shown) == 3 for asset in assets])
    is_index = np.array([any(part.window for part in asset.parts) for asset in assets])
    pixel_m = np.array([max(asset.pixel_m) for asset in assets])
    says_heights = np.array([asset.says_heights for asset in assets])
    tree, found = shapely.STRtree(footprints), {}
    may_be = ~is_colour & is_colour.any() | is_index | (pixel_m > 1.9 * pixel_m.min()) | says_heights
    for number in np.flatnonzero(may_be).tolist():
        near = tree.query(footprints[number])
        near = near[(near != number) & ~says_heights[near]]
        colour, at_least_as_rich = near[is_colour[near]], near[is_colour[near] >= is_colour[number]]
        finer = at_least_as_rich[pixel_m[at_least_as_rich] * 1.9 < pixel_m[number]]
        if says_heights[number] and not says_heights.all():
            found[number] = "a height model"
        elif not is_colour[number] and _share(footprints[number], footprints[colour]) > _COVERED:
            found[number] = "a single band, over ground that is there in colour"
        elif _share(footprints[number], footprints[finer]) > _COVERED:
            found[number] = "a preview of finer files"
        elif is_index[number] and _share(footprints[number], footprints[near[~is_index[near]]]) > _COVERED:
            found[number] = "an index of ground that other files show"
    return found


def _share(footprint: shapely.Polygon, others: np.ndarray) -> float:
    return footprint.intersection(shapely.union_all(others)).area / footprint.area


def one_line(passed_over: Mapping[str, NotImageryError]) -> list[str]:
    """Return the one warning that names what was passed over, or none."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, error in passed_over.items():
        if error.what:
            names[error.what].append(name)
    sorts = (
        ", ".join(files[:_NAMED]) + f" and {len(files) - _NAMED:,} more" * (len(files) > _NAMED) + f" ({what})"
        for what, files in names.items()
    )
    return [f"Passed over, as no orthophotos: {'; '.join(sorts)}."] if names else []
