"""Queries sorted by their nearest centre, and for each vector of them the groups that it needs."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashkernels._pairs.search.cells import REAL, float32_error, pairing, real_columns
from flashkernels._pairs.search.cpu import steps
from flashkernels._pairs.search.cpu.exhaustive import TASK_ROWS, ExhaustiveSearch
from flashkernels._pairs.search.cpu.steps import GROUP, LANES, QUAD, Array, Scratch
from flashkernels._pairs.search.groups import SLACK, TILE, Groups
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import at_least, larger, load, splat, sqrt, store, where_above
from flashkernels._runtime.threads import for_ranges

_MOST_CELLS = 16384
_NOWHERE = np.iinfo(np.int16).max  # the home of a query that needs no search


class GroupedSearch:
    name, scratch_bytes = "groups", 32

    def __init__(self, exhaustive: ExhaustiveSearch, groups: Groups) -> None:
        self.points, self._unit = exhaustive.points, exhaustive.points.unit
        self.work = exhaustive.work // 16 + 1
        cell = next(c for c in (16, 32, 64, TILE) if self.points.n <= c * _MOST_CELLS)
        members = groups.members.flatten()
        self._quads = steps.quads_of(self._unit[members].float() * (members >= 0)[:, None], cell)
        self._members = members.view(-1, cell).numpy()
        self._centres = steps.quads_of(groups.centres, QUAD)[:, 0]
        self._radii, self._cores = groups.radii.float().numpy(), groups.cores.numpy()

    def __call__(self, queries: Tensor, indices: Tensor) -> Tensor:
        """Returns the share of the groups that each query was screened against."""
        points, (m, k), kind = self.points, indices.shape, pairing(self.points, queries)
        columns, found, unit = (real_columns(x).numpy() for x in (queries, indices, self._unit))
        parts, error = 1 if kind == REAL else 2, float32_error(points.width, GROUP, kind)
        homes, reaches = host_buffer(m, torch.int16), host_buffer((m, 2), torch.float32)
        shares = np.zeros(m, np.float32)

        def locate(start: int, stop: int) -> None:
            scratch = steps.new_scratch(parts, points.width, 2, 1)
            rows = start * TASK_ROWS, min(stop * TASK_ROWS, m)
            groups = (self._centres, self._cores, homes, reaches)
            _locate(columns, found, *groups, scratch, kind, error, *rows)

        operations = TASK_ROWS * (len(self._radii) + 256) * points.width // 16
        for_ranges(locate, math.ceil(m / TASK_ROWS), operations)
        order = homes.argsort(kind="stable")[: np.count_nonzero(homes != _NOWHERE)]

        def search(start: int, stop: int) -> None:
            scratch = steps.new_scratch(parts, points.width, len(self._quads) + 2, k)
            cells = host_buffer(len(self._quads), torch.int64)
            rows = order[start * LANES : stop * LANES]
            groups = (self._quads, self._members, cells, self._centres, self._radii, reaches)
            _search(columns, found, unit, *groups, shares, scratch, kind, error, rows)

        for_ranges(search, math.ceil(len(order) / LANES), LANES * points.n * points.width // 64)
        return torch.from_numpy(shares)


@cached_kernel()
def _locate(
    queries: Array, indices: Array, centres: Array, cores: Array, homes: Array, reaches: Array,
    scratch: Scratch, kind: int, error: float, start: int, stop: int,
) -> None:  # fmt: skip
    """Each query's nearest centre, and the cosine and sine of its reach."""
    used, found = 0, scratch.maxima
    for row in range(start, stop):
        if steps.enter(queries, row, kind, scratch, used, indices):
            used += 1
        else:
            homes[row] = _NOWHERE
        if used == LANES or (used and row == stop - 1):
            best = nearest = splat(found, 0)
            for quad in range(len(centres)):
                for place, score in enumerate(steps.scores_of(scratch.rounded, centres[quad])):
                    nearest = where_above(score, best, splat(found, QUAD * quad + place), nearest)
                    best = larger(score, best)
            store(found, 0, _magnitude(best, scratch))
            store(found, LANES, nearest)
            for lane in range(used):
                at, home = scratch.rows[lane], int(found[1, lane])
                cos = max(found[0, lane] - error - SLACK, 0.0)
                sin, (core_cos, core_sin) = math.sqrt((1 - cos) * (1 + cos)), cores[home]
                cos, sin = cos * core_cos - sin * core_sin, sin * core_cos + cos * core_sin
                homes[at], reaches[at, 0], reaches[at, 1] = home, max(cos, 0), sin if cos > 0 else 1
            used = 0


@cached_kernel()
def _search(
    queries: Array, indices: Array, unit: Array,
    quads: Array, members: Array, cells: Array, centres: Array, radii: Array, reaches: Array,
    shares: Array, scratch: Scratch, kind: int, error: float, rows: Array,
) -> None:  # fmt: skip
    """Fill the indices of these rows. The last two rows of the maxima hold their reaches."""
    span, held = len(quads) // len(radii), scratch.maxima[len(quads) :]
    for first in range(0, len(rows), LANES):
        used = min(LANES, len(rows) - first)
        held[0], held[1] = 0, -np.inf  # an unused lane needs no group
        for lane, row in enumerate(rows[first : first + used]):
            steps.enter(queries, row, kind, scratch, lane, indices)
            held[0, lane], held[1, lane] = reaches[row]

        count = 0
        for quad in range(len(centres)):
            for place, score in enumerate(steps.scores_of(scratch.rounded, centres[quad])):
                group = QUAD * quad + place
                if group < len(radii) and _needs(score, radii[group], held, scratch, error):
                    for cell in range(group * span, (group + 1) * span):
                        cells[count] = cell
                        count += 1
        for at in range(0, count, span):
            steps.screen(scratch.rounded, quads[cells[at] : cells[at] + span], scratch.maxima[at:])
        steps.find_floors(scratch, count, error, used)
        steps.settle(scratch, unit, members, cells[:count])
        steps.deliver(scratch, used, indices)
        for row in rows[first : first + used]:
            shares[row] = count / len(quads)


@subroutine(forceinline=True)
def _needs(score: Any, radius: Array, reaches: Array, scratch: Scratch, error: float) -> int:
    """The lanes whose score with a centre could reach cos(reach + radius)."""
    cosines = load(reaches, 0) * splat(reaches, radius[0])
    sines = load(reaches, LANES) * splat(reaches, radius[1])
    return at_least(_magnitude(score, scratch) + splat(reaches, error + SLACK), cosines - sines)


@subroutine(forceinline=True)
def _magnitude(score: Any, scratch: Scratch) -> Any:
    return score if len(scratch.rounded) == 1 else sqrt(score)
