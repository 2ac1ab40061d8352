"""Points that grow by segments, and float64's top k among them, for any k and any metric.

Each segment is searched as `plan.py` chooses: through its tree (`trees.py`), or by a shortlist from
one 16-bit product (`segments.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from flashkernels._pairs.search import metrics, plan
from flashkernels._pairs.search.segments import Found, Segment, Subset, take_best
from flashkernels._runtime.devices import back_end

MOST_IN_A_SEGMENT = 1 << 21  # which bounds the memory for one query's shortlist
_GROWTH = 4  # new points are packed together with a segment of up to this many times as many


@dataclass(frozen=True)
class PointSet:
    """Points on one device. It never changes, so a search may go on while points are added."""

    metric: int
    device: torch.device
    segments: tuple[Segment, ...] = ()

    @property
    def runs(self) -> list[Tensor]:
        """The points, segment by segment."""
        return [segment.points for segment in self.segments]

    @property
    def n(self) -> int:
        return sum(segment.n for segment in self.segments)

    def extended(self, points: Tensor) -> "PointSet":
        """With these contiguous points too, which it keeps. All additions take n log n together.

        Raises:
            metrics.OutOfRange: For a bad point.
        """
        kept, parts = list(self.segments), [points]
        while kept:
            size, count = kept[-1].n, sum(map(len, parts))
            if size > _GROWTH * count or size == MOST_IN_A_SEGMENT:
                break
            parts.insert(0, kept.pop().points)
        joined = torch.cat(parts) if len(parts) > 1 else points
        return replace(self, segments=(*kept, *map(self._packed, joined.split(MOST_IN_A_SEGMENT))))

    @property
    def _back_end(self) -> Any:
        return back_end("_pairs.search", self.device)

    def _packed(self, points: Tensor) -> Segment:
        centres = metrics.centres(points, self.metric)
        directions = self._back_end.shortlist.pack_points(points, self.metric, centres[0])
        return Segment(points, self.metric, centres, directions)

    def only(self, allowed: Tensor) -> list[Subset]:
        """A mask of the points, in the form that `best` takes."""
        masks = allowed.split([segment.n for segment in self.segments])
        return [Subset(segment, mask) for segment, mask in zip(self.segments, masks, strict=True)]

    def bytes_per_query(self, k: int) -> int:
        """Of the memory that `best` works in. A call may take up to 128 MB more in all."""
        own = (self._back_end.shortlist.bytes_per_query(x, min(k, x.n)) for x in self.segments)
        return int(max(own)) + 96 * k * (len(self.segments) > 1)

    def best(
        self, queries: Tensor, k: int, only: Sequence[Subset] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The scores and the indices, (m, k), for contiguous queries (m, parts, width).

        There must be k points to find. It raises `metrics.OutOfRange` for a bad query.
        """
        starts = accumulate((segment.n for segment in self.segments), initial=0)
        subsets: Sequence[Subset | None] = only or [None] * len(self.segments)
        for segment, subset, start in zip(self.segments, subsets, starts, strict=False):
            found, places, _ = self._best_of(segment, queries, min(k, segment.n), subset)
            if start == 0:
                scores, indices = found, places
            else:
                both = torch.cat([indices, places + start], 1)
                scores, indices = take_best(torch.cat([scores, found], 1), both, k)
        return scores, indices

    def _best_of(self, segment: Segment, queries: Tensor, k: int, subset: Subset | None) -> Found:
        search = plan.plan_for(segment, queries.shape[0], k, subset is not None)
        if search == "tree" and (tree := segment.tree if subset is None else subset.tree):
            rows = queries[:, 0]
            order = tree.labels if subset is None and rows.equal(segment.points) else None
            found: Found = self._back_end.walk.best(tree, rows, k, self.metric, order)
        else:
            present = segment.present if subset is None else subset.present
            found = self._back_end.shortlist.best(segment, queries, k, present)
        plan.record(search, found.lengths)
        return found
