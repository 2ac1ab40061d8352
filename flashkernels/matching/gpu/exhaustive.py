"""Every atom for every signal: four launches pack a chunk, screen, settle and report it."""

from typing import NamedTuple

import torch
import triton
from torch import Tensor

from flashkernels.matching._atoms import Atoms
from flashkernels.matching._inputs import real_columns
from flashkernels.matching._search import REAL, Outputs, pairing, tensor_error
from flashkernels.matching.gpu.exact import BLOCK, in_blocks
from flashkernels.matching.gpu.operands import pack_atoms, pack_signals
from flashkernels.matching.gpu.report import report
from flashkernels.matching.gpu.screen import screen
from flashkernels.matching.gpu.settle import BEST_IN_A_PASS, settle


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


class Packed(NamedTuple):
    """Signals, and what `pack_signals` makes of them."""

    columns: Tensor
    halves: Tensor
    gains: Tensor
    inverse_norms: Tensor
    pairing: int
    error: float  # of a screened score


class Planned(NamedTuple):
    """What `settle` needs of a grouped search. The defaults stand for none."""

    unit: Tensor | None = None
    lists: tuple[Tensor | None, ...] = (None,) * 3  # the order, the plans and the labels
    pitch: int = 0
    signals_in_block: int = 0
    tiles_in_group: int = 0


class ExhaustiveSearch:
    def __init__(self, atoms: Atoms, unit: Tensor) -> None:
        self.atoms, self.work = atoms, atoms.n * atoms.width
        self._screening, self._settling = tiles_for(atoms.n, atoms.width)
        self.depth = self._screening.depth
        cell = 2 * triton.cdiv(atoms.n, 2 * self._settling.cells)
        self._tiles = pack_atoms(unit, cell, self.depth)
        segments, _, chunks, lanes, _ = self._tiles.shape
        reach = segments * lanes * cell + self._settling.atoms
        self._unit = in_blocks(unit, reach + -reach % BLOCK.value)
        self.packed_bytes = 8 * chunks * self.depth + 16
        self.scratch_bytes = 4 * segments * lanes + self.packed_bytes

    def unit(self) -> Tensor:
        return self._unit.mT.flatten(0, 1)[: self.atoms.n]

    def __call__(self, signals: Tensor, outputs: Outputs) -> None:
        (segments, cell, _, lanes, _), (vectors, depth, stages) = self._tiles.shape, self._screening
        with torch.cuda.device(signals.get_device()):
            packed = self.pack(signals)
            padded, parts, chunks, _ = packed.halves.shape
            maxima = signals.new_empty(padded, segments * lanes, dtype=torch.float32)
            screen.launch(
                (padded * parts // vectors, segments),
                (packed.halves, packed.inverse_norms, self._tiles, maxima),
                (cell, segments),
                (parts, chunks, vectors // parts, depth, self._settling.rows),
                stages=stages,
            )
            self.settle(packed, maxima, outputs, self._settling, Planned())

    def pack(self, signals: Tensor) -> Packed:
        width, kind, columns = self.atoms.width, pairing(self.atoms, signals), real_columns(signals)
        m, (vectors, depth, _) = len(signals), self._screening
        padded, parts, rows = (
            m + -m % vectors,
            1 if kind == REAL else 2,
            min(vectors, 1024 // depth),
        )
        shape = (padded, parts, triton.cdiv(width, depth), 2 * depth)
        halves = columns.new_empty(shape, dtype=torch.float16)
        gains, inverse_norms = (columns.new_empty(padded, dtype=torch.float64) for _ in range(2))
        tensors = (columns, halves, gains, inverse_norms)
        pack_signals.launch((padded // rows, 1), tensors, (m,), (width, kind, rows, depth))
        return Packed(*tensors, kind, tensor_error(width, depth, kind))

    def settle(
        self, packed: Packed, maxima: Tensor, outputs: Outputs, tiles: SettleTiles, planned: Planned
    ) -> None:
        """Fill the outputs from the screened maxima."""
        atoms, (m, k), (segments, cell, *_) = self.atoms, outputs.indices.shape, self._tiles.shape
        signals, kind = (packed.columns, packed.gains, packed.inverse_norms), packed.pairing
        unit, lists, pitch, *grouping = planned
        best = min(triton.next_power_of_2(k), BEST_IN_A_PASS.value)
        settle.launch(
            (triton.cdiv(m, tiles.rows), 1),
            (*signals, maxima, self._unit if unit is None else unit, outputs.indices, *lists),
            (m, k, cell // 2, segments, pitch),
            (atoms.width, kind, packed.error, best, *tiles, *grouping),
            warps=1,
            stages=1,
        )
        matches, span = (128, 1) if atoms.width <= 64 else (1, 32)
        dictionary = (self._unit, atoms.inverse_roots, atoms.parameters)
        report.launch(
            (triton.cdiv(m * k, matches), 1),
            (*signals, *dictionary, *map(real_columns, outputs)),
            (m, k),
            (atoms.width, kind, atoms.parameters.shape[1], matches, span),
            warps=matches * span // 32,
            stages=1,
        )
