"""The tiles of samples that each tile of queries visits.

A query has a *floor*: the log of the largest term that it can lose from every sample at once. With
g the gap between two boxes, a tile is skipped if its heaviest weight times the kernel at g is under
the floor of every query. Where a moment is wanted, the kernel counts 1 + u times, which bounds both
u and r. A compact kernel skips the tiles beyond its edge, and loses nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs import tile_tree
from flashkernels._pairs.sums.problem import Problem, Reduction
from flashkernels._pairs.sums.shapes import LN2, SCALE
from flashkernels._pairs.tile_tree import Sketch, Tree, by_tile
from flashkernels._runtime.devices import back_end

BATCH_BYTES = 256 << 20  # for the lists of some tiles of queries, and for what sweeps them


class QueryTiles(NamedTuple):
    """Each field has a row for each tile."""

    nodes: Tensor  # marked with minus the lowest floor
    points: Tensor  # (tiles, tile, axes): the queries' sketches, in bandwidths
    margins: Tensor
    floors: Tensor  # (tiles, tile)
    centres: Tensor  # (tiles, d): the middle of the tile, among the queries as they are given
    radius: Tensor  # (tiles, tile): each query's distance from that, in the units of `Sums.radius`

    def only(self, tiles: Tensor | slice) -> "QueryTiles":
        return QueryTiles(*(part[tiles] for part in self))


class Batch(NamedTuple):
    """The lists of consecutive tiles of queries, one after the other."""

    first: int
    starts: NDArray[np.int64]  # of each list, and then the end of the last
    listed: Tensor  # int32: tiles of samples, in rising order within a list


@dataclass(frozen=True)
class Listing(ABC):
    """What a tier needs of a schedule.

    The lists are made batch by batch, since together they may not be linear in size.
    """

    counts: NDArray[np.int64]  # the length of each list
    # If the same lists will serve again, a back end may keep here what it makes of them.
    kept_sweeps: dict[Any, Any] | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @property
    @abstractmethod
    def tile(self) -> int: ...

    @property
    @abstractmethod
    def centres(self) -> Tensor:
        """(tiles, d), in float64: for a local tier, a point among each tile's queries."""

    @abstractmethod
    def listed(self, first: int, starts: NDArray[np.int64]) -> Tensor:
        """`Batch.listed`."""

    @property
    def pairs(self) -> int:
        return int(self.counts.sum()) * self.tile**2

    def batches(self, scratch: NDArray[np.int64] | int = 0) -> Iterator[Batch]:
        """`scratch` is the bytes that a sweep takes for each tile of queries."""
        sizes = 4 * self.counts + scratch
        ends, first = sizes.cumsum(), 0
        while first < len(ends):
            limit = ends[first] - sizes[first] + BATCH_BYTES
            last = max(int(ends.searchsorted(limit, "right")), first + 1)
            starts = np.concatenate([[0], self.counts[first:last].cumsum()])
            yield Batch(first, starts, self.listed(first, starts))
            first = last


@dataclass(frozen=True)
class Visits(Listing):
    """The near tiles."""

    tree: Tree
    queries: QueryTiles
    reduction: Reduction

    @staticmethod
    def of(problem: Problem, samples: Sketch, queries: Sketch, floors: Tensor) -> "Visits":
        """For a problem whose points are sorted, with their sketches."""
        lister, log2 = lister_for(problem.data.device), problem.weights.log2
        tile, log_weights = lister.TILE, None if log2 is None else log2 * LN2
        tree = tile_tree.tree_over(tile_tree.tile_nodes(samples, log_weights, tile))
        given = by_tile(problem.queries, tile)
        centres = given.amin(1).double() / 2 + given.amax(1).double() / 2
        tiles = QueryTiles(
            nodes=tile_tree.tile_nodes(queries, -floors, tile),
            points=by_tile(queries.points, tile),
            margins=tile_tree.margins(queries, tile),
            floors=by_tile(floors, tile),
            centres=centres,
            radius=(given - centres[:, None]).mul_(problem.scale()).norm(dim=2) / SCALE,
        )
        counts = lister.count(tree, tiles, problem.reduction)
        return Visits(counts.cpu().numpy(), tree, tiles, problem.reduction)

    @property
    def device(self) -> torch.device:
        return self.tree.families.device

    @property
    def tile(self) -> int:
        return self.queries.floors.shape[1]

    @property
    def centres(self) -> Tensor:
        return self.queries.centres

    def only(self, tiles: Tensor) -> "Visits":
        """Those of some tiles of queries, whose numbers are on the host."""
        queries = self.queries.only(tiles.to(self.device))
        return replace(self, queries=queries, counts=self.counts[tiles.numpy()])

    def rows_of(self, tiles: Tensor, m: int) -> Tensor:
        """Among m queries, those of some tiles, whose numbers rise and are on the host."""
        starts = tiles.to(self.device)[:, None] * self.tile
        rows = (starts + torch.arange(self.tile, device=self.device)).flatten()
        return rows[: len(rows) - max((int(tiles[-1]) + 1) * self.tile - m, 0)]

    def listed(self, first: int, starts: NDArray[np.int64]) -> Tensor:
        listed = torch.empty(max(starts[-1], 1), dtype=torch.int32, device=self.device)
        own = self.queries.only(slice(first, first + len(starts) - 1))
        at = torch.from_numpy(starts).to(self.device)
        lister_for(self.device).fill(self.tree, own, self.reduction, at, listed)
        return listed


def lister_for(device: torch.device) -> Any:
    """The back end's module that sorts points and lists tiles."""
    return back_end("_pairs.sums", device).listing
