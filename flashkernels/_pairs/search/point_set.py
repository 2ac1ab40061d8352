"""Points that grow by segments, and float64's top k among them, for any k and any metric.

Each segment is searched as `plan.py` chooses: through its tree (`trees.py`), or by a shortlist from
one 16-bit product (`segments.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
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
    """Points on one device. They never change, so a search may go on while more are added."""

    metric: int
    device: torch.device
    planners: tuple[plan.Planner, ...] = ()

    @cached_property
    def segments(self) -> list[Segment]:
        return [planner.segment for planner in self.planners]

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
        kept, parts = list(self.planners), [points]
        while kept:
            size, count = kept[-1].segment.n, sum(map(len, parts))
            if size > _GROWTH * count or size == MOST_IN_A_SEGMENT:
                break
            parts.insert(0, kept.pop().segment.points)
        joined = torch.cat(parts) if len(parts) > 1 else points
        new = [plan.Planner(self._packed(run)) for run in joined.split(MOST_IN_A_SEGMENT)]
        return replace(self, planners=(*kept, *new))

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
        for planner, subset, start in zip(self.planners, subsets, starts, strict=False):
            found, places, _ = self._best_of(planner, queries, min(k, planner.segment.n), subset)
            if start == 0:
                scores, indices = found, places
            else:
                both = torch.cat([indices, places + start], 1)
                scores, indices = take_best(torch.cat([scores, found], 1), both, k)
        return scores, indices

    def _best_of(
        self, planner: plan.Planner, queries: Tensor, k: int, subset: Subset | None
    ) -> Found:
        segment, tree = planner.segment, planner.tree_for(queries, k, subset)
        if tree is None:
            present = segment.present if subset is None else subset.present
            found: Found = self._back_end.shortlist.best(segment, queries, k, present)
        else:
            found = self._back_end.walk.best(tree, queries[:, 0], k, self.metric)
        plan.record("shortlist" if tree is None else "tree", found.lengths)
        return found
