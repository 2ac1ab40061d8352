"""The index."""

from __future__ import annotations  # so that help() shows the types by their short names

import math
import threading
from typing import Any, Literal

import torch
from torch import Tensor

from flashkernels._pairs.search import metrics
from flashkernels._pairs.search.shortlist import Shortlist
from flashkernels._runtime import groups
from flashkernels._runtime.arrays import Array, real_tensor
from flashkernels._runtime.columns import column_names, require_same_order
from flashkernels._runtime.devices import (
    CPU,
    Device,
    compute_device,
    float64_device,
    home_device,
    is_present,
    require_memory,
)
from flashkernels._runtime.groups import Group
from flashkernels._runtime.integers import WIDE, Split, joined, remainders
from flashkernels._runtime.options import require_choice, require_known_format, whole_number
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.neighbors import _inputs, _remainders
from flashkernels.neighbors._shards import Shards

__all__ = ["Index"]

Metric = Literal["euclidean", "cosine", "inner_product"]

_METRICS = {
    "euclidean": metrics.EUCLIDEAN,
    "cosine": metrics.COSINE,
    "inner_product": metrics.INNER_PRODUCT,
}
_CHUNK_BYTES = 300 * 10**6  # the working memory for the queries that are searched together
_PICKLE_FORMAT = 2
_TOO_LARGE = "a value is too large for float32: give the queries in float64"


class Index:
    """Points, among which `search` finds each query's k best exactly.

    The indices are those that float64 arithmetic gives, and ties come in the order of their
    indices. Values that agree to 1e-12 of their scale may swap. The index keeps its own copy.
    Threads may share it, and a search is of the points that it had at the start.

    Args:
        points: (n, d), where n may be 0 and d is at most 4,096. A tensor or an array of any real
            type, float16 and bfloat16 included. Distances between 64-bit integers are those of
            their exact differences.
        metric: "euclidean" finds the smallest distances. "cosine" and "inner_product" find the
            largest values, with their signs.
        device: Where to keep and search the points. By default that is their own device, which for
            an array is CUDA if there is one.
        group: A `torch.distributed` group, each of whose ranks gives its own shard of the points.
            Every rank must then make each call, with the same queries, and gets the whole answer.
    """

    def __init__(
        self,
        points: Array,
        metric: Metric = "euclidean",
        device: Device | None = None,
        *,
        group: Group | None = None,
    ) -> None:
        def start() -> tuple[_inputs.Rows, dict[str, object]]:
            require_choice("metric", metric, _METRICS)
            self._metric, self._home = metric, home_device(device, points=points)
            self._device = torch.empty(
                0, device=compute_device(self._home)
            ).device  # with its index
            rows = _inputs.rows_of("points", points, None)
            return rows, {"metric": metric, "columns": (rows.shape[1], column_names(points))}

        if group is None:
            rows, _ = start()
        else:
            rows, reports = groups.together(group, start)
            groups.agreed(reports, "metric", "columns")
        self._width, self._column_names = rows.shape[1], column_names(points)
        self._shortlist, self._is_double = Shortlist(_METRICS[metric], self._device), False
        self._adding, self._shards = threading.Lock(), None if group is None else Shards(group)
        self._remainders: Tensor | None = None  # of integers beyond 2^53, with rows to spare
        self._given_type: torch.dtype | None = None  # of the points, if all had the same
        self._add(points, rows)

    @property
    def metric(self) -> Metric:
        return self._metric

    @property
    def device(self) -> torch.device:
        return self._home

    @property
    def points(self) -> Tensor:
        """A copy of them all, or of this rank's, (n, d), on the device that searches them."""
        if not (runs := self._shortlist.runs):
            return torch.zeros(0, self._width, device=self._device)
        floats, rest, dtype = torch.cat(runs), self._remainders, self._given_type
        if rest is None or dtype is None or dtype not in WIDE:
            return floats
        return joined(floats, rest[: len(floats)], dtype)

    def _whole_points(self) -> Array:
        """With every digit, whatever mixture of types they came in."""
        if self._remainders is None:
            return self.points
        floats = torch.cat([run.cpu() for run in self._shortlist.runs])
        return Split(floats.numpy(), self._remainders[: len(floats)].cpu().numpy())

    def __len__(self) -> int:
        return self._shortlist.n if self._shards is None else self._shards.total

    def add(self, points: Array) -> None:
        """Append points, (count, d), which take the next indices. If one is refused, all are."""
        self._add(points, points)

    @keeps_subnormals
    def _add(self, points: Array, as_read: Array) -> None:
        def extended() -> tuple[tuple[Any, ...], dict[str, Any]]:
            rows, n = self._checked("points", as_read), self._shortlist.n
            facts = {"points": len(rows), "is_double": len(rows) > 0 and _inputs.is_double(rows)}
            if not len(rows):
                return (self._given_type, self._remainders, self._shortlist), facts
            new = real_tensor("points", rows)
            shortlist, rest = self._extended(new), self._remainders_of(points, new)
            held = _remainders.appended(self._remainders, n, rest, new.shape, self._device)
            dtype = new.dtype if not n or new.dtype == self._given_type else None
            return (dtype, held, shortlist), facts

        with self._adding:
            if self._shards is None:
                state, facts = extended()
                reports = [facts]
            else:
                state, reports = groups.together(self._shards.group, extended)
                self._shards.count(reports)
            self._is_double |= any(facts["is_double"] for facts in reports)
            # In this order, for a search that starts now.
            self._given_type, self._remainders, self._shortlist = state
            self._column_names = self._column_names or column_names(points)

    def _extended(self, new: Tensor) -> Shortlist:
        shortlist, dtype = self._shortlist, _inputs.exact_dtype(new, self._device)
        held = shortlist.runs
        if held and (dtype := torch.promote_types(dtype, held[0].dtype)) != held[0].dtype:
            shortlist = Shortlist(shortlist.metric, shortlist.device)
            for run in held:  # equal points tie only if the same kernel scores them
                shortlist = shortlist.extended(run.to(dtype))
        new = new.to(self._device, dtype, copy=True, memory_format=torch.contiguous_format)
        is_tiny = dtype == torch.float64 and 0 < new.norm(torch.inf) < metrics.SHORTEST
        if is_tiny and not any(run.any() for run in held):
            raise ValueError(f"every entry of points is under {metrics.SHORTEST:g}: scale them up")
        try:
            return shortlist.extended(new)
        except metrics.OutOfRange:
            _inputs.refuse("points", new, 0)

    def search(self, queries: Array, k: int, allowed: Array | None = None) -> tuple[Tensor, Tensor]:
        """The values and the indices of each query's k best points, (m, k), best first.

        They are on the queries' device, or the CPU for an array. A value is the distance (not its
        square), the cosine or the inner product, in float32 unless the points or the queries are
        float64. Indices are int64. Neither carries a gradient.

        Args:
            queries: (m, d).
            k: From 1 to the number of points that are allowed.
            allowed: (n,), True for the points to search among. By default, all of them. In a
                group, it covers this rank's points.
        """
        if self._shards is not None:
            return self._search_all_ranks(self._shards, queries, k, allowed)
        return self._search(queries, k, allowed, in_double=False)

    def _search_all_ranks(
        self, shards: Shards, queries: Array, k: int, allowed: Array | None
    ) -> tuple[Tensor, Tensor]:
        def own_best() -> tuple[tuple[Tensor, Tensor], dict[str, object]]:
            rows, n = real_tensor("queries", self._checked("queries", queries)), self._shortlist.n
            count = n if allowed is None else int(_inputs.mask_of(allowed, n).sum())
            facts = {"k": whole_number("k", k, least=1), "queries": groups.digest(rows)}
            facts |= {"count": count, "is_double": _inputs.is_double(rows)}
            if count:
                return self._search(queries, min(k, count), allowed, in_double=True), facts
            none = torch.zeros(
                len(rows), 0, dtype=torch.float64, device=float64_device(rows.device)
            )
            return (none, none.long()), facts

        best, reports = groups.together(shards.group, own_best)
        *_, is_double = groups.agreed(reports, "k", "queries", "is_double")
        if k > (count := sum(facts["count"] for facts in reports)):
            raise ValueError(f"k is {k:,}, but all ranks have only {count:,} points to search")
        values, indices = shards.merged(*best, k, is_distance=self._metric == "euclidean")
        if not (is_double or self._is_double) and (values := values.float()).isinf().any():
            raise ValueError(_TOO_LARGE)
        return values, indices

    @keeps_subnormals
    def _search(
        self, queries: Array, k: int, allowed: Array | None, in_double: bool
    ) -> tuple[Tensor, Tensor]:
        shortlist = self._shortlist
        rows, k = self._checked("queries", queries), whole_number("k", k, least=1)
        mask = None if allowed is None else _inputs.mask_of(allowed, shortlist.n).to(self._device)
        count = shortlist.n if mask is None else int(mask.sum())
        if k > count:
            where = "the index has" if mask is None else "allowed leaves"
            raise ValueError(f"k is {k:,}, but {where} only {count:,} points")

        m, home = rows.shape[0], rows.device if isinstance(rows, Tensor) else CPU
        in_double = in_double or self._is_double or _inputs.is_double(rows)
        dtype, home = (torch.float64, float64_device(home)) if in_double else (torch.float32, home)
        require_memory("the neighbours", m * k * (8 + dtype.itemsize), home)
        only = None if mask is None else shortlist.only(mask)
        held, rest = self._remainders, self._remainders_of(queries, rows)

        def best(given: _inputs.Rows, first_row: int) -> tuple[Tensor, Tensor]:
            chunk = real_tensor("queries", given).to(self._device)
            chunk = chunk.to(_inputs.exact_dtype(chunk, self._device)).contiguous()

            def among_floats(vectors: Tensor, wanted: int) -> tuple[Tensor, Tensor]:
                try:
                    scores, indices = shortlist.best(vectors.unsqueeze(1), wanted, only)
                except metrics.OutOfRange:
                    _inputs.refuse("queries", chunk, first_row)
                return metrics.values_of(scores, shortlist.metric, self._width), indices

            if held is None and rest is None:
                values, indices = among_floats(chunk, k)
            else:
                own = torch.zeros_like(chunk, dtype=torch.float64)
                own[:] = 0 if rest is None else rest[first_row : first_row + len(own)].to(own)
                values, indices = _remainders.nearest(
                    among_floats, shortlist, count, held, chunk, own, k
                )
            values = values.to(dtype)
            can_overflow = not in_double and self._metric != "cosine"
            if can_overflow and math.isinf(torch.linalg.vector_norm(values, math.inf)):
                raise ValueError(_TOO_LARGE)
            return values.to(home).contiguous(), indices.to(home).contiguous()

        chunks = min(math.ceil(m * shortlist.bytes_per_query(k) / _CHUNK_BYTES), m)
        if chunks == 1:
            return best(rows, 0)
        values = torch.empty(m, k, dtype=dtype, device=home)
        indices = torch.empty(m, k, dtype=torch.int64, device=home)
        for span in (slice(m * x // chunks, m * (x + 1) // chunks) for x in range(chunks)):
            values[span], indices[span] = best(rows[span], span.start)
        return values, indices

    def _checked(self, name: str, vectors: Array) -> _inputs.Rows:
        rows = _inputs.rows_of(name, vectors, self._width)
        require_same_order(name, column_names(vectors), "the index", self._column_names)
        return rows

    def _remainders_of(self, given: Array, rows: _inputs.Rows) -> Tensor | None:
        return remainders(given, rows) if self._metric == "euclidean" else None

    def __repr__(self) -> str:
        return (
            f"<Index: {len(self)} points of {self._width} columns, {self._metric}, on {self._home}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and host tensors, so that a pickle opens on any machine."""
        if self._shards is not None:
            raise ValueError("an index with a group cannot be pickled: save each rank's points")
        runs, rest = [run.cpu() for run in self._shortlist.runs], self._remainders
        return {
            "format": _PICKLE_FORMAT,
            "points": torch.cat(runs) if runs else torch.zeros(0, self._width, device=CPU),
            "remainders": None if rest is None else rest[: sum(map(len, runs))].to(CPU, copy=True),
            "given_type": self._given_type,
            "is_double": self._is_double,
            "column_names": self._column_names,
            "metric": self._metric,
            "device": str(self._home),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("index", state["format"], _PICKLE_FORMAT)
        home = torch.device(state["device"])
        Index.__init__(
            self, state["points"], state["metric"], home if is_present(home) else home_device(None)
        )
        self._is_double, self._column_names = state["is_double"], state["column_names"]
        rest, self._given_type = state.get("remainders"), state.get("given_type")
        self._remainders = None if rest is None else rest.to(self._device)
