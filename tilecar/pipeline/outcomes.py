"""What the finished chunks came to, kept until the merge."""

from collections.abc import Iterator

import numpy as np
import shapely

from tilecar.detector.nms import envelopes_of, suppress_so_far
from tilecar.pipeline import spool
from tilecar.pipeline.job import Outcome


class Outcomes:
    """The unseen ground in memory, and the detections in a spool."""

    def __init__(self, chunks: int, detections: spool.Spool) -> None:
        self.is_done = np.zeros(chunks, bool)
        self.nodata: list[shapely.Polygon] = []
        self.failed: dict[str, list[shapely.Geometry]] = {}
        self._detections, self._places = detections, np.zeros((chunks, 2), int)
        self._envelopes = np.zeros((chunks, 2, 2))

    def add(self, number: int, outcome: Outcome) -> None:
        """Keep the outcome of a chunk."""
        self.is_done[number] = True
        self.nodata += outcome.nodata
        for why, ground in outcome.failed:
            self.failed.setdefault(why, []).append(ground)
        if place := self._detections.append(outcome.detections):
            envelopes = envelopes_of(outcome.detections["box"])
            self._places[number] = place.start, place.stop
            self._envelopes[number] = envelopes[:, 0].min(0), envelopes[:, 1].max(0)

    def survivors(self, max_overlap: float) -> Iterator[np.ndarray]:
        """Yield what one NMS over all the detections would keep, a strip of chunks at a time and best first in each.

        What a later strip could still change is carried over to it. That is little more than the cars on the seam.
        """
        has_any = self._places[:, 1] > 0
        places, envelopes = self._places[has_any], self._envelopes[has_any]
        ends = np.cumsum(places[:, 1] - places[:, 0])
        index, held = shapely.STRtree(shapely.linestrings(envelopes)), self._detections.read([])
        end = 0
        while end < len(places):
            wanted = (ends[end - 1] if end else 0) + max(spool.BATCH, len(held))  # so that none is tried over and over
            start, end = end, int(np.searchsorted(ends, wanted)) + 1
            held = np.concatenate([held, self._detections.read([range(*each) for each in places[start:end].tolist()])])
            reach = envelopes_of(held["box"])
            near = index.query(shapely.linestrings([reach[:, 0].min(0), reach[:, 1].max(0)]))
            kept, undecided = suppress_so_far(held["box"], held["score"], max_overlap, envelopes[near[near >= end]])
            yield held[kept]
            held = held[undecided]
        self._detections.close()
