"""All the points within a radius, from searches for the k best.

A query is *finished* once its k-th point lies outside the radius. The others are asked again with
a larger k. A sample of the queries goes first. Its counts choose each k for the rest, and show
early if the result cannot fit. Where k would be a large share of the points, a CPU *scans* them
all instead. A GPU's search does that by itself.

The edge is always decided by the search's own float64 value, so a pair is inside or outside
whichever way it was found, and whatever other queries the call has.
"""

import math
import random
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._runtime import devices
from flashkernels.neighbors._search import Search

_SAMPLE = 64  # queries
_FLUKES = 3  # the sample's largest counts, which may be rare, and so stand for no other query
_FIRST_K, _LEAST_K = 32, 8  # without a sample, and with one
_WORKING_BYTES = 200 * 10**6
_BYTES_PER_PLACE = 48  # of a search's results, while those inside are picked out
_SCANNED_PAIRS = 1 << 21  # at once
# A scan costs about d + _SCAN_OVERHEAD for each point, and a search _PLACE_COST for each of its k.
_SCAN_OVERHEAD, _PLACE_COST = 6, 1100
_DOUBT = 2.0**-38  # more than a scan's value differs from the search's, relative to its scale


class Lists(NamedTuple):
    """Some queries' points, one query after another."""

    rows: Tensor
    counts: Tensor
    values: Tensor
    indices: Tensor


def within(search: Search, radius: float) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets, the values and the indices."""
    search.check_queries()
    m, gathering = len(search.queries), _Gathering(search, radius)
    if search.count:
        is_sampled = torch.zeros(m, dtype=torch.bool, device=search.device)
        is_sampled[sample_of(m)] = True
        sample, others = (x.nonzero()[:, 0] for x in (is_sampled, ~is_sampled))

        def projected() -> int:
            return int(gathering.counts[sample].sort().values[:-_FLUKES].sum()) * m // _SAMPLE

        gathering.finish(sample, [], projected)
        sampled = gathering.counts[sample].tolist()
        gathering.finish(others, sampled, lambda: int(gathering.counts.sum()))
    return gathering.joined()


def sample_of(m: int) -> list[int]:
    """Random, since a stride could keep step with a lattice, but the same in every call."""
    return random.Random(0).sample(range(m), _SAMPLE) if m > 2 * _SAMPLE else []


def require_room(pairs: int, bytes_per_pair: int, device: torch.device) -> None:
    try:
        devices.require_memory(f"{pairs:,} or so neighbours", pairs * bytes_per_pair, device)
    except ValueError as error:
        raise ValueError(f"{error}: use a tighter radius, or fewer queries at a time") from None


def offsets_of(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def _next_k(last: int, sampled: list[int]) -> int:
    """Enough for most of the sampled queries that the last k would have left unfinished."""
    if not (left := [count for count in sampled if count >= last]):
        return 4 * last or _FIRST_K
    enough = min(max(left), 2 * statistics.median_high(left))
    return max(enough + enough // 8 + 1, 2 * last, _LEAST_K)


class _Gathering:
    """The lists of the queries that are finished. A *cost* is a value times the search's sign.

    Attributes:
        counts: Each query's points inside the radius: all of them if it is finished, and otherwise
            as many as are known.
    """

    def __init__(self, search: Search, radius: float) -> None:
        self.search, self.limit = search, search.sign * radius
        self.counts = torch.zeros(len(search.queries), dtype=torch.int64, device=search.device)
        self._lists: list[Lists] = []

    def finish(self, rows: Tensor, sampled: list[int], pairs: Callable[[], int]) -> None:
        """`pairs` tells the size of the whole result, as far as that is known."""
        search, k = self.search, 0
        while len(rows):
            k, unfinished = min(_next_k(k, sampled), search.count), []
            scans = self._scan_pays(k)
            step = _SCANNED_PAIRS // max(search.shortlist.n, search.queries.shape[1])
            for block in rows.split(max(step, 1) if scans else self._step(k)):
                unfinished.append(self._scan(block) if scans else self._ask(block, k))
                # The lists and the result that they are joined into exist together.
                require_room(pairs(), 2 * (8 + search.dtype.itemsize), search.home)
            rows = torch.cat(unfinished)

    def joined(self) -> tuple[Tensor, Tensor, Tensor]:
        home = self.search.home
        offsets = offsets_of(self.counts).to(home)
        values = torch.empty(int(offsets[-1]), dtype=self.search.dtype, device=home)
        indices = torch.empty_like(values, dtype=torch.int64)
        while self._lists:
            lists = self._lists.pop()
            shifts = offsets[lists.rows] - offsets_of(lists.counts)[:-1]
            places = shifts.repeat_interleave(lists.counts, output_size=len(lists.values))
            places += torch.arange(len(places), device=home)
            values[places], indices[places] = lists.values, lists.indices
        return offsets, values, indices

    def _scan_pays(self, k: int) -> bool:
        search = self.search
        if not search.can_scan or devices.uses_triton(search.device):
            return False
        return k * _PLACE_COST > search.shortlist.n * (search.queries.shape[1] + _SCAN_OVERHEAD)

    def _step(self, k: int) -> int:
        """The queries to search together."""
        return max(_WORKING_BYTES // (self.search.bytes_per_query(k) + _BYTES_PER_PLACE * k), 1)

    def _ask(self, rows: Tensor, k: int) -> Tensor:
        """Keep the queries that their k best points finish, and return the others."""
        values, indices = self.search.best(rows, k)
        is_inside = values * self.search.sign <= self.limit
        is_finished = ~is_inside[:, -1] | (k == self.search.count)
        self._keep(rows, is_finished, is_inside, values, indices)
        return rows[~is_finished]

    def _scan(self, rows: Tensor) -> Tensor:
        """Like `_ask`, but it finishes them all. One with a point on the edge is searched again."""
        search = self.search
        scale = self.limit if search.sign > 0 else 1  # a distance's own, or a cosine's
        doubt = _DOUBT * scale if math.isfinite(scale) else 0
        costs = search.all_values(rows).mul_(search.sign)
        is_near = costs <= self.limit + doubt
        if search.mask is not None:
            is_near &= search.mask

        # Move each query's near points to the front of its row, so that only those are sorted.
        pairs = is_near.view(-1).nonzero()[:, 0]
        counts = torch.bincount(pairs // costs.shape[1], minlength=len(rows))
        is_filled = torch.arange(int(counts.max()), device=search.device) < counts[:, None]
        near = costs.new_full(is_filled.shape, math.inf)
        near.masked_scatter_(is_filled, costs.take(pairs))
        found = pairs.new_zeros(is_filled.shape).masked_scatter_(is_filled, pairs % costs.shape[1])
        near, order = near.sort(dim=1, stable=True)

        is_on_edge = (is_filled & (near > self.limit - doubt)).any(1)
        self._keep(rows, ~is_on_edge, is_filled, near * search.sign, found.gather(1, order))
        if is_on_edge.any():
            k = min(int(counts[is_on_edge].max()) + 1, search.count)
            return torch.cat([self._ask(x, k) for x in rows[is_on_edge].split(self._step(k))])
        return rows[:0]

    def _keep(
        self, rows: Tensor, is_finished: Tensor, is_inside: Tensor, values: Tensor, indices: Tensor
    ) -> None:
        self.counts[rows] = counts = is_inside.sum(1)
        kept = (is_inside & is_finished[:, None]).reshape(-1).nonzero()[:, 0]
        rows, counts = (x[is_finished].to(self.search.home) for x in (rows, counts))
        values, indices = self.search.delivered(values.take(kept), indices.take(kept))
        self._lists.append(Lists(rows, counts, values, indices))
