"""One call's search: its queries, and the points that the index had when the call began."""

import math

import torch
from torch import Tensor

from flashkernels._pairs.search import metrics
from flashkernels._pairs.search.point_set import PointSet
from flashkernels._runtime.arrays import Array, real_tensor
from flashkernels._runtime.devices import CPU, float64_device
from flashkernels.neighbors import _inputs, _remainders

Which = slice | Tensor  # of the queries: a span, or their numbers

_BLOCK_ENTRIES = 1 << 21  # of the vectors that are copied to float64 at once


class Search:
    """Its values are in float64 and on the index's device, until they are `delivered`.

    Attributes:
        count: The points that are allowed.
        sign: 1 if the best values are the smallest, and -1 if they are the largest.
        dtype, home: The type and the device of the call's results.
    """

    def __init__(
        self, point_set: PointSet, queries: _inputs.Rows, allowed: Array | None, in_double: bool
    ) -> None:
        self.point_set, self.queries, self.device = point_set, queries, point_set.device
        self.sign = 1 if point_set.metric == metrics.EUCLIDEAN else -1
        self.count, self._mask, self._only = point_set.n, None, None
        if allowed is not None:
            self._mask = _inputs.mask_of(allowed, point_set.n).to(self.device)
            self.count = int(self._mask.count_nonzero())
            self._only = point_set.only(self._mask) if self.count else None
        home = queries.device if isinstance(queries, Tensor) else CPU
        self.dtype = torch.float64 if in_double else torch.float32
        self.home = float64_device(home) if in_double else home

    def check_queries(self) -> None:
        """Name the first bad query. Call this before choosing queries by their numbers."""
        step = _BLOCK_ENTRIES // self.queries.shape[1]
        for start in range(0, len(self.queries), step):
            vectors = self._vectors(slice(start, min(start + step, len(self.queries))))
            is_cosine = self.point_set.metric == metrics.COSINE
            _inputs.require_in_range("queries", vectors, start, is_cosine)

    def bytes_per_query(self, k: int) -> int:
        return self.point_set.bytes_per_query(k)

    def best(self, which: Which, k: int) -> tuple[Tensor, Tensor]:
        """The values and the indices of these queries' k best points, best first."""
        vectors = self._vectors(which)
        try:
            return self._best(vectors, which, k)
        except metrics.OutOfRange:
            _inputs.refuse("queries", vectors, first_row(which))

    def delivered(self, values: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """In the type and on the device of the call's results."""
        if self.dtype != torch.float64:
            is_cosine = self.point_set.metric == metrics.COSINE
            values = values.float() if is_cosine else in_float32(values)
        return values.to(self.home).contiguous(), indices.to(self.home).contiguous()

    def _vectors(self, which: Which) -> Tensor:
        vectors = real_tensor("queries", _inputs.chosen(self.queries, which)).to(self.device)
        return vectors.to(_inputs.exact_dtype(vectors, self.device)).contiguous()

    def _best(self, vectors: Tensor, which: Which, k: int) -> tuple[Tensor, Tensor]:
        return self._among_floats(vectors, k)

    def _among_floats(self, vectors: Tensor, k: int) -> tuple[Tensor, Tensor]:
        scores, indices = self.point_set.best(vectors.unsqueeze(1), k, self._only)
        return metrics.values_of(scores, self.point_set.metric, vectors.shape[1]), indices


class IntegerSearch(Search):
    """Where the points or the queries have remainders, which are `held` and `rest`."""

    def __init__(
        self, point_set: PointSet, queries: _inputs.Rows, allowed: Array | None, in_double: bool,
        held: Tensor | None, rest: Tensor | None,
    ) -> None:  # fmt: skip
        super().__init__(point_set, queries, allowed, in_double)
        self._held, self._rest = held, rest

    def _best(self, vectors: Tensor, which: Which, k: int) -> tuple[Tensor, Tensor]:
        own = torch.zeros_like(vectors, dtype=torch.float64)
        if self._rest is not None:
            own[:] = torch.as_tensor(_inputs.chosen(self._rest, which)).to(own)
        return _remainders.nearest(
            self._among_floats, self.point_set, self.count, self._held, vectors, own, k
        )


def first_row(which: Which) -> int:
    """For a message about a bad query, which only a span can have."""
    return which.start if isinstance(which, slice) else 0


def in_float32(values: Tensor) -> Tensor:
    values = values.float()
    if not math.isfinite(values.sum()) and values.isinf().any():  # a GPU usually waits only once
        raise ValueError("a value is too large for float32: give the queries in float64")
    return values
