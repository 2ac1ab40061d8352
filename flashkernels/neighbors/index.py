"""The index."""

from __future__ import annotations  # so that help() shows the types by their short names

import math
import threading
from typing import Any, Literal

import torch
from torch import Tensor

from flashkernels._pairs import sphere
from flashkernels._pairs.search import metrics
from flashkernels._pairs.search.point_set import PointSet
from flashkernels._runtime import groups
from flashkernels._runtime.arrays import Array, real_tensor
from flashkernels._runtime.columns import column_names, require_same_order
from flashkernels._runtime.devices import (
    CPU,
    Device,
    compute_device,
    home_device,
    is_present,
    require_memory,
)
from flashkernels._runtime.groups import Group
from flashkernels._runtime.integers import WIDE, Split, joined, remainders
from flashkernels._runtime.options import require_choice, require_known_format, whole_number
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.neighbors import _haversine, _inputs, _radius, _remainders
from flashkernels.neighbors._search import IntegerSearch, Search, in_float32
from flashkernels.neighbors._shards import Shards

__all__ = ["Index"]

Metric = Literal["euclidean", "cosine", "inner_product"]  # of vectors
AnyMetric = Metric | Literal["haversine"]

_METRICS = {
    "euclidean": metrics.EUCLIDEAN,
    "cosine": metrics.COSINE,
    "inner_product": metrics.INNER_PRODUCT,
    "haversine": metrics.EUCLIDEAN,  # between unit vectors
}
_CHUNK_BYTES = 300 * 10**6  # the working memory for the queries that are searched together
_PICKLE_FORMAT = 2


class Index:
    """Points, among which to find exactly each query's k best, or all within a radius.

    The indices are those that float64 arithmetic gives, and ties come in the order of their
    indices. Values that agree to 1e-12 of their scale may swap. The index keeps its own copy.
    Threads may share it, and a search is of the points that it had at the start.

    Args:
        points: (n, d), where n may be 0 and d is at most 4,096. A tensor or an array of any real
            type, float16 and bfloat16 included. Distances between 64-bit integers are those of
            their exact differences.
        metric: "euclidean" finds the smallest distances. "cosine" and "inner_product" find the
            largest values, with their signs. "haversine" finds the smallest great-circle distances
            between points that are (latitude, longitude), all in radians.
        device: Where to keep and search the points. By default that is their own device, which for
            an array is CUDA if there is one.
        group: A `torch.distributed` group, each of whose ranks gives its own shard of the points.
            Every rank must then make each call, with the same queries, and gets the whole answer.
    """

    def __init__(
        self,
        points: Array,
        metric: AnyMetric = "euclidean",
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
            if metric == "haversine" and rows.shape[1] != 2:
                raise ValueError(
                    f"metric='haversine' takes (latitude, longitude), not {rows.shape[1]} columns"
                )
            return rows, {"metric": metric, "columns": (rows.shape[1], column_names(points))}

        if group is None:
            rows, _ = start()
        else:
            rows, reports = groups.together(group, start)
            groups.agreed(reports, "metric", "columns")
        self._width, self._column_names = rows.shape[1], column_names(points)
        self._point_set, self._is_double = PointSet(_METRICS[metric], self._device), False
        self._adding, self._shards = threading.Lock(), None if group is None else Shards(group)
        self._remainders: Tensor | None = None  # of integers beyond 2^53, with rows to spare
        self._places: Tensor | None = None  # the points under "haversine", likewise
        if metric == "haversine":
            self._places = torch.zeros(0, 2, dtype=torch.float64, device=self._device)
        self._given_type: torch.dtype | None = None  # of the points, if all had the same
        self._add(points, rows)

    @property
    def metric(self) -> AnyMetric:
        return self._metric

    @property
    def device(self) -> torch.device:
        return self._home

    @property
    def points(self) -> Tensor:
        """A copy of them all, or of this rank's, (n, d), on the device that searches them."""
        if not (runs := self._runs()):
            return torch.zeros(0, self._width, device=self._device)
        floats, rest, dtype = torch.cat(runs), self._remainders, self._given_type
        if rest is None or dtype is None or dtype not in WIDE:
            return floats
        return joined(floats, rest[: len(floats)], dtype)

    def _runs(self) -> list[Tensor]:
        """The floats of the points, in their order."""
        point_set, places = self._point_set, self._places
        return point_set.runs if places is None else [places[: point_set.n]]

    def _whole_points(self) -> Array:
        """With every digit, whatever mixture of types they came in."""
        if self._remainders is None:
            return self.points
        floats = torch.cat([run.cpu() for run in self._point_set.runs])
        return Split(floats.numpy(), self._remainders[: len(floats)].cpu().numpy())

    def __len__(self) -> int:
        return self._point_set.n if self._shards is None else self._shards.total

    def add(self, points: Array) -> None:
        """Append points, (count, d), which take the next indices. If one is refused, all are."""
        self._add(points, points)

    @keeps_subnormals
    def _add(self, points: Array, as_read: Array) -> None:
        def extended() -> tuple[tuple[Any, ...], dict[str, Any]]:
            rows, n = self._checked("points", as_read), self._point_set.n
            facts = {"points": len(rows), "is_double": len(rows) > 0 and _inputs.is_double(rows)}
            if not len(rows):
                return (self._given_type, self._remainders, self._places, self._point_set), facts
            new = real_tensor("points", rows)
            vectors, places = new, self._places
            if places is not None:
                angles = new.to(self._device).double()
                _haversine.require_places("points", angles, 0)
                vectors = sphere.unit_vectors(angles)
                places = _remainders.appended(places, n, angles, new.shape, self._device)
            point_set, rest = self._extended(vectors), self._remainders_of(points, new)
            held = _remainders.appended(self._remainders, n, rest, new.shape, self._device)
            dtype = new.dtype if not n or new.dtype == self._given_type else None
            return (dtype, held, places, point_set), facts

        with self._adding:
            if self._shards is None:
                state, facts = extended()
                reports = [facts]
            else:
                state, reports = groups.together(self._shards.group, extended)
                self._shards.count(reports)
            self._is_double |= any(facts["is_double"] for facts in reports)
            # In this order, for a search that starts now.
            self._given_type, self._remainders, self._places, self._point_set = state
            self._column_names = self._column_names or column_names(points)

    def _extended(self, new: Tensor) -> PointSet:
        point_set, dtype = self._point_set, _inputs.exact_dtype(new, self._device)
        held = point_set.runs
        if held and (dtype := torch.promote_types(dtype, held[0].dtype)) != held[0].dtype:
            point_set = PointSet(point_set.metric, point_set.device)
            for run in held:  # equal points tie only if the same kernel scores them
                point_set = point_set.extended(run.to(dtype))
        new = new.to(self._device, dtype, copy=True, memory_format=torch.contiguous_format)
        is_tiny = dtype == torch.float64 and 0 < new.norm(torch.inf) < metrics.SHORTEST
        if is_tiny and not any(run.any() for run in held):
            raise ValueError(f"every entry of points is under {metrics.SHORTEST:g}: scale them up")
        try:
            return point_set.extended(new)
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

    def radius_search(
        self, queries: Array, radius: float, allowed: Array | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The offsets, the values and the indices of each query's points within a radius.

        Query i has `values[offsets[i]:offsets[i + 1]]`, best first, and likewise `indices`. The
        offsets are int64, (m + 1,). Types and devices are otherwise as for `search`. The edge is
        decided in float64, whatever the values' type, and a point on it is inside. A result that
        cannot fit in memory raises a ValueError.

        Args:
            queries: (m, d).
            radius: The largest distance to keep, or the smallest cosine or inner product. It may
                be infinite.
            allowed: As for `search`, but it may leave no points.
        """
        if self._shards is not None:
            return self._radius_search_all_ranks(self._shards, queries, radius, allowed)
        return self._radius_search(queries, radius, allowed, in_double=False)

    def _search_all_ranks(
        self, shards: Shards, queries: Array, k: int, allowed: Array | None
    ) -> tuple[Tensor, Tensor]:
        def own_best() -> tuple[tuple[Tensor, Tensor], dict[str, Any]]:
            search = self._started(queries, allowed, in_double=True)
            facts = {"k": whole_number("k", k, least=1), "count": search.count}
            facts |= self._facts_of(queries)
            if search.count:
                return self._search(queries, min(k, search.count), allowed, in_double=True), facts
            none = torch.zeros(len(search.queries), 0, dtype=search.dtype, device=search.home)
            return (none, none.long()), facts

        best, reports = groups.together(shards.group, own_best)
        *_, is_double = groups.agreed(reports, "k", "queries", "is_double")
        if k > (count := sum(facts["count"] for facts in reports)):
            raise ValueError(f"k is {k:,}, but all ranks have only {count:,} points to search")
        values, indices = shards.merged(*best, k, self._is_distance)
        return values if is_double else in_float32(values), indices

    def _radius_search_all_ranks(
        self, shards: Shards, queries: Array, radius: float, allowed: Array | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        def own_lists() -> tuple[tuple[Tensor, Tensor, Tensor], dict[str, object]]:
            lists = self._radius_search(queries, radius, allowed, in_double=True)
            return lists, {"radius": float(radius), "size": len(lists[1])} | self._facts_of(queries)

        lists, reports = groups.together(shards.group, own_lists)
        *_, is_double = groups.agreed(reports, "radius", "queries", "is_double")
        sizes = [facts["size"] for facts in reports]
        offsets, values, indices = shards.joined(*lists, sizes, self._is_distance)
        return offsets, values if is_double else in_float32(values), indices

    def _facts_of(self, queries: Array) -> dict[str, Any]:
        """What every rank of a group must agree on."""
        rows = real_tensor("queries", self._checked("queries", queries))
        is_double = self._is_double or _inputs.is_double(rows)
        return {"queries": groups.digest(rows), "is_double": is_double}

    @property
    def _is_distance(self) -> bool:
        return self._point_set.metric == metrics.EUCLIDEAN

    @keeps_subnormals
    def _search(
        self, queries: Array, k: int, allowed: Array | None, in_double: bool
    ) -> tuple[Tensor, Tensor]:
        search, k = self._started(queries, allowed, in_double), whole_number("k", k, least=1)
        if k > search.count:
            where = "the index has" if allowed is None else "allowed leaves"
            raise ValueError(f"k is {k:,}, but {where} only {search.count:,} points")
        m = search.queries.shape[0]
        require_memory("the neighbours", m * k * (8 + search.dtype.itemsize), search.home)

        chunks = min(math.ceil(m * search.bytes_per_query(k) / _CHUNK_BYTES), m)
        if chunks == 1:
            return search.delivered(*search.best(slice(0, m), k))
        values = torch.empty(m, k, dtype=search.dtype, device=search.home)
        indices = torch.empty_like(values, dtype=torch.int64)
        for span in (slice(m * x // chunks, m * (x + 1) // chunks) for x in range(chunks)):
            values[span], indices[span] = search.delivered(*search.best(span, k))
        return values, indices

    @keeps_subnormals
    def _radius_search(
        self, queries: Array, radius: float, allowed: Array | None, in_double: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        search = self._started(queries, allowed, in_double)
        return _radius.within(search, _inputs.radius_of(radius, self._is_distance))

    def _started(self, queries: Array, allowed: Array | None, in_double: bool) -> Search:
        point_set, rows = self._point_set, self._checked("queries", queries)
        in_double = in_double or self._is_double or _inputs.is_double(rows)
        if self._places is not None:
            return _haversine.ArcSearch(point_set, rows, allowed, in_double, self._places)
        held, rest = self._remainders, self._remainders_of(queries, rows)
        if held is None and rest is None:
            return Search(point_set, rows, allowed, in_double)
        return IntegerSearch(point_set, rows, allowed, in_double, held, rest)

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
        runs, rest = [run.cpu() for run in self._runs()], self._remainders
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
