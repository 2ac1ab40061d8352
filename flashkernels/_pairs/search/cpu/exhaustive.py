"""Every point for every query.

A thread fills its lanes with queries that need a search, so background costs only its reading.
"""

import math

import numpy as np
from torch import Tensor

from flashkernels._pairs.search.cells import REAL, UnitPoints, float32_error, pairing, real_columns
from flashkernels._pairs.search.cpu import steps
from flashkernels._pairs.search.cpu.steps import GROUP, LANES, QUAD, Array, Scratch
from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.threads import for_ranges

MOST_CELLS = 2048
# Tasks are whole multiples of this many queries, so that few lanes go unused.
TASK_ROWS = 4 * LANES


class ExhaustiveSearch:
    name, scratch_bytes = "cells", 0

    def __init__(self, points: UnitPoints, k: int) -> None:
        self.points, self._k, self.work = points, k, points.n * points.width
        cell = QUAD * math.ceil(points.n / (QUAD * MOST_CELLS))
        self._quads = steps.quads_of(points.unit, cell)
        members = np.arange(len(self._quads) * cell).reshape(-1, cell)
        self._members = np.where(members < points.n, members, -1)

    def __call__(self, queries: Tensor, indices: Tensor) -> None:
        points, m, kind = self.points, len(queries), pairing(self.points, queries)
        arrays = [real_columns(tensor).numpy() for tensor in (queries, indices, points.unit)]
        error, cells = float32_error(points.width, GROUP, kind), np.arange(len(self._quads))
        task_rows = TASK_ROWS if self.work < 1 << 26 else LANES  # so that Ctrl-C need not wait

        def search(start: int, stop: int) -> None:
            scratch = steps.new_scratch(1 if kind == REAL else 2, points.width, len(cells), self._k)
            rows = start * task_rows, min(stop * task_rows, m)
            _search(*arrays, self._quads, self._members, cells, scratch, kind, error, *rows)

        operations = task_rows * (points.n + 1024) * points.width // 16
        for_ranges(search, math.ceil(m / task_rows), operations)


@cached_kernel()
def _search(
    queries: Array, indices: Array, unit: Array, quads: Array, members: Array, cells: Array,
    scratch: Scratch, kind: int, error: float, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill the indices of these rows."""
    used = 0
    for row in range(start, stop):
        used += steps.enter(queries, row, kind, scratch, used, indices)
        if used == LANES or (used and row == stop - 1):
            steps.screen(scratch.rounded, quads, scratch.maxima)
            steps.find_floors(scratch, len(cells), error, used)
            steps.settle(scratch, unit, members, cells)
            steps.deliver(scratch, used, indices)
            used = 0
