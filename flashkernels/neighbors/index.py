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
from flashkernels._runtime.integers import WIDE
from flashkernels._runtime.options import require_choice, require_known_format, whole_number
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.neighbors import _inputs, _origin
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
            rows = self._rows("points", points, None)
            return rows, {"metric": metric, "columns": (rows.shape[1], column_names(points))}

        if group is None:
            rows, _ = start()
        else:
            rows, reports = groups.together(group, start)
            groups.agreed(reports, "metric", "columns")
        self._width, self._column_names = rows.shape[1], column_names(points)
        self._shortlist, self._is_double = Shortlist(_METRICS[metric], self._device), False
        self._adding, self._shards = threading.Lock(), None if group is None else Shards(group)
        self._origin: _origin.Origin | None = None
        self.add(rows)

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
        return torch.cat(runs if self._origin is None else [*map(self._origin.restored, runs)])

    def __len__(self) -> int:
        return self._shortlist.n if self._shards is None else self._shards.total

    @keeps_subnormals
    def add(self, points: Array) -> None:
        """Append points, (count, d), which take the next indices. If one is refused, all are."""

        def extended() -> tuple[tuple[_origin.Origin | None, Shortlist], dict[str, Any]]:
            rows = self._checked("points", points)
            facts = {"points": len(rows), "is_double": len(rows) > 0 and _inputs.is_double(rows)}
            if not len(rows):
                return (self._origin, self._shortlist), facts
            new, origin = real_tensor("points", rows), self._origin
            if self._metric == "euclidean" and (origin or new.dtype in WIDE):
                new = new.to(self._device)
                origin = origin if self._shortlist.n else _origin.origin_of(new)
                new = _origin.held_exactly(new, origin)
            return (origin, self._extended(new)), facts

        with self._adding:
            if self._shards is None:
                state, facts = extended()
                reports = [facts]
            else:
                state, reports = groups.together(self._shards.group, extended)
                self._shards.count(reports)
            self._is_double |= any(facts["is_double"] for facts in reports)
            self._origin, self._shortlist = state  # in this order, for a search that starts now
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
                return self._search(rows, min(k, count), allowed, in_double=True), facts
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
        is_distance = self._metric == "euclidean"

        def best(chunk: _inputs.Rows, first_row: int) -> tuple[Tensor, Tensor]:
            given = real_tensor("queries", chunk).to(self._device)
            chunk, lost = _origin.shifted(given, self._origin) if is_distance else (given, None)
            chunk = chunk.to(_inputs.exact_dtype(chunk, self._device)).contiguous()
            try:
                scores, indices = shortlist.best(chunk.unsqueeze(1), k, only)
            except metrics.OutOfRange:
                _inputs.refuse("queries", chunk, first_row)
            values = metrics.values_of(scores, shortlist.metric, self._width)
            if lost is not None:
                _origin.require_harmless(given, lost, values[:, 0])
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
        rows = self._rows(name, vectors, self._width)
        require_same_order(name, column_names(vectors), "the index", self._column_names)
        return rows

    def _rows(self, name: str, vectors: Array, width: int | None) -> _inputs.Rows:
        rows = _inputs.rows_of(name, vectors, width)
        if self._metric == "euclidean":
            _origin.require_unrounded(name, vectors, rows)
        return rows

    def __repr__(self) -> str:
        return (
            f"<Index: {len(self)} points of {self._width} columns, {self._metric}, on {self._home}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and host tensors, so that a pickle opens on any machine."""
        if self._shards is not None:
            raise ValueError("an index with a group cannot be pickled: save each rank's points")
        runs, origin = [run.cpu() for run in self._shortlist.runs], self._origin
        return {
            "format": _PICKLE_FORMAT,
            "points": torch.cat(runs) if runs else torch.zeros(0, self._width, device=CPU),
            "origin": origin and (origin.offsets.cpu(), origin.dtype),  # taken off the points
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
        if state["format"] > 1 and state["origin"]:
            offsets, dtype = state["origin"]
            self._origin = _origin.Origin(offsets.to(self._device), dtype)
