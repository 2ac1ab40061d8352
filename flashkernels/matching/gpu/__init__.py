"""The CUDA back end: three launches pack a chunk of signals, screen it and settle it."""

from typing import NamedTuple

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from flashkernels.matching._atoms import Atoms
from flashkernels.matching._inputs import real_columns
from flashkernels.matching._search import REAL, Outputs, pairing, tensor_error
from flashkernels.matching.gpu.operands import pack_atoms, pack_signals
from flashkernels.matching.gpu.screen import screen
from flashkernels.matching.gpu.settle import BEST_IN_A_PASS, BLOCK, settle


class ScreenTiles(NamedTuple):
    vectors: int  # a complex signal is two
    depth: int  # the columns in one product
    stages: int


class SettleTiles(NamedTuple):
    cells: int  # the most that the dictionary is cut into
    rows: int  # the signals, atoms and columns in one step of a warp
    atoms: int
    span: int


def tiles_for(n: int, width: int) -> tuple[ScreenTiles, SettleTiles]:
    """Measured on an H100, among the shapes that fit the 99 KB of shared memory of consumer GPUs.

    More cells mean more maxima to write and read, and fewer atoms to score in float64.
    """
    depth = min(max(8, triton.next_power_of_2(width)), 64 if width <= 64 else 32)
    screening = ScreenTiles(128, depth, 2 if depth == 64 else 3)
    if n * width <= 1 << 15:
        return screening, SettleTiles(64, 8, 8, 1)
    if width > 64 and n <= 1 << 14:
        return screening, SettleTiles(512, 1, 4, 32)
    if n <= 1 << 12:
        return screening, SettleTiles(128, 1, 16, 4)
    return screening, SettleTiles(256 if n * width <= 1 << 20 else 1024, 1, 64, 1)


class TritonSearch:
    def __init__(self, atoms: Atoms, unit: Tensor) -> None:
        self.atoms = atoms
        self._screening, self._settling = tiles_for(atoms.n, atoms.width)
        cell = 2 * triton.cdiv(atoms.n, 2 * self._settling.cells)
        self._tiles = pack_atoms(unit, cell, self._screening.depth)
        segments, _, chunks, lanes, _ = self._tiles.shape
        reach = segments * lanes * cell + self._settling.atoms
        padding = (0, 0, 0, reach + -reach % BLOCK.value - atoms.n)
        self._unit = pad(unit, padding).view(-1, BLOCK.value, atoms.width).mT.contiguous()
        self.scratch_bytes = 4 * segments * lanes + 8 * chunks * self._screening.depth + 16

    def unit(self) -> Tensor:
        return self._unit.mT.flatten(0, 1)[: self.atoms.n]

    def __call__(self, signals: Tensor, outputs: Outputs) -> None:
        atoms, (m, k), kind = self.atoms, outputs.indices.shape, pairing(self.atoms, signals)
        width, (segments, cell, chunks, lanes, _) = atoms.width, self._tiles.shape
        vectors, depth, stages = self._screening
        parts = 1 if kind == REAL else 2
        padded = m + -m % vectors
        columns = real_columns(signals)
        halves = columns.new_empty(padded, parts, chunks, 2 * depth, dtype=torch.float16)
        maxima = columns.new_empty(padded, segments * lanes, dtype=torch.float32)
        gains, inverse_norms = (columns.new_empty(padded, dtype=torch.float64) for _ in range(2))

        with torch.cuda.device(signals.get_device()):
            rows = min(vectors, 1024 // depth)
            pack_signals.launch(
                (padded // rows, 1),
                (columns, halves, gains, inverse_norms),
                (m,),
                (width, kind, rows, depth),
            )
            screen.launch(
                (padded * parts // vectors, segments),
                (halves, inverse_norms, self._tiles, maxima),
                (cell, segments),
                (parts, chunks, vectors // parts, depth, self._settling.rows),
                stages=stages,
            )
            error, tiles = tensor_error(width, depth, kind), self._settling
            best = min(triton.next_power_of_2(k), BEST_IN_A_PASS.value)
            dictionary = (self._unit, atoms.inverse_roots, atoms.parameters)
            settle.launch(
                (triton.cdiv(m, tiles.rows), 1),
                (columns, gains, inverse_norms, maxima, *dictionary, *map(real_columns, outputs)),
                (m, k, cell // 2, segments),
                (width, kind, atoms.parameters.shape[1], error, best, *tiles),
                warps=1,
                stages=1,
            )
