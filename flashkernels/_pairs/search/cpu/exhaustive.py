"""Every atom for every signal.

A thread fills its lanes with signals that need a search, so background costs only its reading.
"""

import math

import numpy as np
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.threads import for_ranges
from flashkernels.matching._atoms import Atoms
from flashkernels.matching._inputs import real_columns
from flashkernels._pairs.search.magnitudes import REAL, Outputs, float32_error, pairing
from flashkernels._pairs.search.cpu import steps
from flashkernels._pairs.search.cpu.steps import GROUP, LANES, QUAD, Array, Scratch

MOST_CELLS = 2048
# Tasks are whole multiples of this many signals, so that few lanes go unused.
TASK_ROWS = 4 * LANES


class ExhaustiveSearch:
    scratch_bytes = 0

    def __init__(self, atoms: Atoms, unit: Tensor) -> None:
        self.atoms, self._unit = atoms, unit.contiguous()
        self.work = atoms.n * atoms.width
        cell = QUAD * math.ceil(atoms.n / (QUAD * MOST_CELLS))
        self._quads = steps.quads_of(unit, cell)
        members = np.arange(len(self._quads) * cell).reshape(-1, cell)
        self._members = np.where(members < atoms.n, members, -1)

    def unit(self) -> Tensor:
        return self._unit

    def __call__(self, signals: Tensor, outputs: Outputs) -> None:
        atoms, (m, k), kind = self.atoms, outputs.indices.shape, pairing(self.atoms, signals)
        tensors = (signals, self._unit, atoms.inverse_roots, atoms.parameters)
        arrays = [real_columns(tensor).numpy() for tensor in tensors]
        fields = tuple(real_columns(field).numpy() for field in outputs)
        error, cells = float32_error(atoms.width, GROUP, kind), np.arange(len(self._quads))
        task_rows = TASK_ROWS if self.work < 1 << 26 else LANES  # so that Ctrl-C need not wait

        def search(start: int, stop: int) -> None:
            scratch = steps.new_scratch(1 if kind == REAL else 2, atoms.width, len(cells), k)
            rows = start * task_rows, min(stop * task_rows, m)
            _search(*arrays, self._quads, self._members, cells, fields, scratch, kind, error, *rows)

        operations = task_rows * (atoms.n + 1024) * atoms.width // 16
        for_ranges(search, math.ceil(m / task_rows), operations)


@cached_kernel()
def _search(
    signals: Array, unit: Array, inverse_roots: Array, parameters: Array,
    quads: Array, members: Array, cells: Array, outputs: tuple[Array, ...],
    scratch: Scratch, kind: int, error: float, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill the outputs of these rows."""
    used = 0
    for row in range(start, stop):
        root = steps.normalise(signals, row, kind, scratch, used)
        if root > 0:
            scratch.rows[used], scratch.roots[used] = row, root
            used += 1
        else:
            steps.report_none(row, root, parameters, outputs)
        if used == LANES or (used and row == stop - 1):
            steps.screen(scratch.rounded, quads, scratch.maxima)
            steps.find_floors(scratch, len(cells), error, used)
            steps.settle(scratch, unit, members, cells)
            steps.report(scratch, used, unit, inverse_roots, parameters, outputs)
            used = 0
