"""Queries sorted by their nearest centre, and for each block of them the groups that it needs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.search.gpu import group_layout, pruning
from flashkernels._pairs.search.gpu.exhaustive import ExhaustiveSearch, SettleTiles
from flashkernels._pairs.search.gpu.settle import settle_planned
from flashkernels._pairs.search.groups import SLACK, TILE, Groups
from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv

_QUARTERS = pruning.QUARTERS.value


class BlockTiles(NamedTuple):
    rows: int  # the queries in a block, which must divide those that packing pads to
    warps: int
    stages: int
    settling: SettleTiles


def tiles_for(width: int, parts: int) -> BlockTiles:
    """Measured on an H100, among the shapes that fit the shared memory of consumer GPUs."""
    settling = SettleTiles(128, 2, 32, 1) if width <= 64 else SettleTiles(128, 1, 4, 32)
    if parts == 1 and width <= 32:
        return BlockTiles(128, 4, 3, settling)
    return BlockTiles(64, 4, 2, settling)


class GroupedSearch:
    name = "groups"

    def __init__(self, exhaustive: ExhaustiveSearch, groups: Groups) -> None:
        self.points, self._exhaustive = exhaustive.points, exhaustive
        self.work = exhaustive.work // 16 + 1
        self._groups, self._span = len(groups.members), groups.members.shape[1] // TILE
        with on_device_of(self.points.unit):
            unit, members, depth = self.points.unit, groups.members.flatten(), exhaustive.depth
            self._unit, self._labels = group_layout.blocks_of(unit, members)
            self._tiles = group_layout.tiles_of(exhaustive.as_screened(unit), members, depth)
            self._centres = group_layout.tiles_of(
                exhaustive.as_screened(groups.centres), None, depth
            )
            self._radii, self._cores, self._widest = group_layout.angles_of(groups)
        cells = tiles_for(self.points.width, 1).settling.cells
        self.scratch_bytes = exhaustive.packed_bytes + 4 * cells + self._groups // 32 + 64

    def __call__(self, queries: Tensor, indices: Tensor) -> Tensor:
        """Returns the share of the groups that each block was screened against."""
        with on_device_of(queries):
            packed = self._exhaustive.pack(queries)
            padded, parts, chunks, _ = packed.halves.shape
            rows, warps, stages, settling = tiles_for(self.points.width, parts)
            grid, pitch, slots = (padded // rows, 1), self._groups + 1, settling.cells // _QUARTERS
            error = packed.error + SLACK
            shared: dict[str, Any] = {
                "halves": packed.halves,
                "PARTS": parts,
                "CHUNKS": chunks,
                "ROWS": rows,
                "DEPTH": self._exhaustive.depth,
                "num_warps": warps,
                "num_stages": stages,
            }

            homes = queries.new_empty(padded, dtype=torch.int16)
            reaches = queries.new_empty(padded, 2, dtype=torch.float32)
            bands = queries.new_empty(padded, dtype=torch.int32)
            pruning.locate.launch(
                grid,
                inverse_norms=packed.inverse_norms, centres=self._centres, cores=self._cores,
                widest=self._widest, homes=homes, reaches=reaches, bands=bands,
                groups=self._groups, ERROR=error, **shared,
            )  # fmt: skip
            order = homes.argsort(stable=True)  # so the padding stays last

            plans = queries.new_empty(grid[0], pitch, dtype=torch.int16)
            pruning.plan.launch(
                grid,
                order=order, centres=self._centres, radii=self._radii, reaches=reaches,
                bands=bands, plans=plans, groups=self._groups, pitch=pitch, ERROR=error, **shared,
            )  # fmt: skip

            maxima = queries.new_empty(padded, settling.cells, dtype=torch.float32)
            pruning.screen_planned.launch(
                grid,
                order=order, tiles=self._tiles, plans=plans, maxima=maxima, pitch=pitch,
                SPAN=self._span, SLOTS=slots, **shared,
            )  # fmt: skip
            settle_planned.launch(
                (cdiv(len(queries), settling.rows), 1),
                maxima=maxima, unit=self._unit, labels=self._labels, order=order, plans=plans,
                pitch=pitch, BLOCK=rows, GROUP_TILES=self._span,
                **self._exhaustive.settling(packed, indices, settling),
            )  # fmt: skip
        return plans[: cdiv(len(queries), rows), 0] / self._groups
