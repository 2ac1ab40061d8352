"""All the points within a radius, from searches for the k best.

A query is *finished* once its k-th point lies outside the radius. The others are asked again with
a larger k. A sample of the queries goes first. Its counts choose each k for the rest, and show
early if the result cannot fit.

The search's own float64 value decides the edge, so a pair is inside or outside whatever other
queries the call has.
"""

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
    """The lists of the queries that are finished.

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
            for block in rows.split(self._step(k)):
                unfinished.append(self._ask(block, k))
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

    def _step(self, k: int) -> int:
        """The queries to search together."""
        return max(_WORKING_BYTES // (self.search.bytes_per_query(k) + _BYTES_PER_PLACE * k), 1)

    def _ask(self, rows: Tensor, k: int) -> Tensor:
        """Keep the queries that their k best points finish, and return the others."""
        values, indices = self.search.best(rows, k)
        is_inside = values * self.search.sign <= self.limit
        is_finished = ~is_inside[:, -1] | (k == self.search.count)
        self.counts[rows] = counts = is_inside.sum(1)
        kept = (is_inside & is_finished[:, None]).reshape(-1).nonzero()[:, 0]
        finished, counts = (x[is_finished].to(self.search.home) for x in (rows, counts))
        values, indices = self.search.delivered(values.take(kept), indices.take(kept))
        self._lists.append(Lists(finished, counts, values, indices))
        return rows[~is_finished]
