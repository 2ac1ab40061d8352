"""Every atom for every signal: four launches pack a chunk, screen, settle and report it."""

from typing import NamedTuple

import torch
import triton
from torch import Tensor

from flashkernels._pairs.tensor_cores import tensor_cores_of
from flashkernels._runtime.devices import on_device_of
from flashkernels.matching._atoms import Atoms
from flashkernels.matching._inputs import real_columns
from flashkernels._pairs.search.magnitudes import REAL, Outputs, pairing, tensor_error
from flashkernels._pairs.search.gpu.exact import BLOCK, in_blocks
from flashkernels._pairs.search.gpu.operands import pack_atoms, pack_signals
from flashkernels._pairs.search.gpu.report import report
from flashkernels._pairs.search.gpu.screen import screen
from flashkernels._pairs.search.gpu.settle import BEST_IN_A_PASS, settle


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
    order: Tensor | None = None
    plans: Tensor | None = None
    labels: Tensor | None = None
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
        with on_device_of(signals):
            packed = self.pack(signals)
            padded, parts, chunks, _ = packed.halves.shape
            maxima = signals.new_empty(padded, segments * lanes, dtype=torch.float32)
            screen.launch(
                (padded * parts // vectors, segments),
                halves=packed.halves, inverse_norms=packed.inverse_norms, tiles=self._tiles,
                maxima=maxima, cell=cell, segments=segments,
                PARTS=parts, CHUNKS=chunks, ROWS=vectors // parts, DEPTH=depth,
                GROUP=self._settling.rows, num_stages=stages,
            )  # fmt: skip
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
        pack_signals.launch(
            (padded // rows, 1),
            signals=columns, halves=halves, gains=gains, inverse_norms=inverse_norms, m=m,
            WIDTH=width, PAIRING=kind, ROWS=rows, DEPTH=depth,
        )  # fmt: skip
        error = tensor_error(width, depth, kind, tensor_cores_of(signals.device))
        return Packed(columns, halves, gains, inverse_norms, kind, error)

    def settle(
        self, packed: Packed, maxima: Tensor, outputs: Outputs, tiles: SettleTiles, planned: Planned
    ) -> None:
        """Fill the outputs from the screened maxima."""
        atoms, (m, k), (segments, cell, *_) = self.atoms, outputs.indices.shape, self._tiles.shape
        settle.launch(
            (triton.cdiv(m, tiles.rows), 1),
            signals=packed.columns, gains=packed.gains, inverse_norms=packed.inverse_norms,
            maxima=maxima, unit=self._unit if planned.unit is None else planned.unit,
            indices=outputs.indices,
            order=planned.order, plans=planned.plans, labels=planned.labels,
            m=m, k=k, half_cell=cell // 2, segments=segments, pitch=planned.pitch,
            WIDTH=atoms.width, PAIRING=packed.pairing, ERROR=packed.error,
            BEST=min(triton.next_power_of_2(k), BEST_IN_A_PASS.value),
            CELLS=tiles.cells, ROWS=tiles.rows, ATOMS=tiles.atoms, SPAN=tiles.span,
            PLANNED=planned.signals_in_block, GROUP_TILES=planned.tiles_in_group,
            num_warps=1, num_stages=1,
        )  # fmt: skip
        matches, span = (128, 1) if atoms.width <= 64 else (1, 32)
        report.launch(
            (triton.cdiv(m * k, matches), 1),
            signals=packed.columns, gains=packed.gains, inverse_norms=packed.inverse_norms,
            unit=self._unit, inverse_roots=atoms.inverse_roots, parameters=atoms.parameters,
            matched=outputs.parameters, indices=outputs.indices, scores=outputs.scores,
            scales=real_columns(outputs.scales), densities=outputs.densities, m=m, k=k,
            WIDTH=atoms.width, PAIRING=packed.pairing, PARAMETERS=atoms.parameters.shape[1],
            MATCHES=matches, SPAN=span, num_warps=matches * span // 32, num_stages=1,
        )  # fmt: skip
