"""Points that grow by runs, and float64's top k among them, for any k and any metric.

A *run* is consecutive points that were packed together, in one or more segments. It is searched as
`plan.py` chooses: through its tree (`trees.py`), or by a shortlist of each segment (`segments.py`).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from flashkernels._pairs.search import metrics, runs
from flashkernels._pairs.search.runs import Run, Subset
from flashkernels._pairs.search.segments import Found, take_best
from flashkernels._runtime.devices import back_end

_GROWTH = 4  # new points are packed together with a run of up to this many times as many


@dataclass(frozen=True)
class PointSet:
    """Points on one device. They never change, so a search may go on while more are added."""

    metric: int
    device: torch.device
    _runs: tuple[Run, ...] = ()

    @property
    def runs(self) -> list[Tensor]:
        """The points, run by run."""
        return [run.points for run in self._runs]

    @cached_property
    def n(self) -> int:
        return sum(run.n for run in self._runs)

    def extended(self, points: Tensor) -> "PointSet":
        """With these contiguous points too, which it keeps. All additions take n log n together.

        Raises:
            metrics.OutOfRange: For a bad point.
        """
        kept, parts = list(self._runs), [points]
        # A run of narrow points may have several segments, so that one tree serves them all.
        most = runs.MOST_IN_A_SEGMENT * max(metrics.NARROW // points.shape[1], 1)
        while kept:
            size, count = kept[-1].n, sum(map(len, parts))
            if size > _GROWTH * count or size == most:
                break
            parts.insert(0, kept.pop().points)
        joined = torch.cat(parts) if len(parts) > 1 else points
        return replace(self, _runs=(*kept, *(Run(x, self.metric) for x in joined.split(most))))

    @cached_property
    def _back_end(self) -> Any:
        return back_end("_pairs.search", self.device)

    def only(self, allowed: Tensor) -> list[Subset]:
        """A mask of the points, in the form that `best` takes."""
        masks = allowed.split([run.n for run in self._runs])
        return [Subset(run, mask) for run, mask in zip(self._runs, masks, strict=True)]

    def bytes_per_query(self, k: int) -> int:
        """For choosing how many to pass to `best`, which needs about 200 MB more in all."""
        first = self._runs[0]
        is_merged = len(self._runs) > 1 or first.n > runs.MOST_IN_A_SEGMENT
        return (
            int(self._back_end.shortlist.bytes_per_query(first.points.shape[1], k))
            + 96 * k * is_merged
        )

    def best(
        self, queries: Tensor, k: int, only: Sequence[Subset] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The scores and the indices, (m, k), for contiguous queries (m, parts, width).

        There must be k points to find. It raises `metrics.OutOfRange` for a bad query.
        """
        start = 0
        for place, run in enumerate(self._runs):
            for n, found in self._best_of(run, queries, k, only[place] if only else None):
                if start == 0:
                    scores, indices = found[:2]
                else:
                    both = torch.cat([indices, found.indices + start], 1)
                    scores, indices = take_best(torch.cat([scores, found.scores], 1), both, k)
                start += n
        return scores, indices

    def _best_of(
        self, run: Run, queries: Tensor, k: int, subset: Subset | None
    ) -> Iterator[tuple[int, Found]]:
        """For the whole run or for each of its segments: how many points it has, and its best."""
        k = min(k, run.n)
        chosen = run.plan_for(queries, k, subset)
        if chosen.tree is not None:
            found = self._back_end.walk.best(chosen.tree, queries[:, 0], k, self.metric)
            run.note(chosen, found)
            yield run.n, found
            return
        for place, segment in enumerate(run.segments()):
            present = segment.present if subset is None else subset.present[place]
            arguments = segment, queries, min(k, segment.n), present
            options = {"is_coarse": True} if chosen.search == "8-bit shortlist" else {}
            found = self._back_end.shortlist.best(*arguments, **options)
            run.note(chosen, found)
            yield segment.n, found
