"""What a back end offers. Tensors are contiguous, on its device, and int32; points may be int64."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from flashkernels._runtime.devices import back_end
from flashkernels.gkr._chunks import Chunks, Columns
from flashkernels.gkr._layers import Forms, Levels, Weights
from flashkernels.gkr.fields import Field


class Backend(Protocol):
    GROUP: int  # the quads in a group of a layer

    def list_chunks(self, tables: Tensor, chunks: Chunks, length: int) -> None:
        """Fill `chunks`. The rows of `tables` are first chunks, first columns, offsets, heights."""

    def in_field(self, cells: Tensor, columns: Columns, field: Field) -> bool:
        """Whether every cell of the columns lies in the field."""

    def eq_table(self, points: Tensor, field: Field) -> Tensor:
        """(b, 2^n, 4) for points (b, n, 4)."""

    def fold(self, values: Tensor, columns: Columns, z: Tensor, field: Field) -> Tensor:
        """The elements of `columns.folded`, (count, 4), from cells (any,) or elements (any, 4)."""

    def dot(
        self, cells: Tensor, columns: Columns, points: Tensor, field: Field, chunk: int, check: bool
    ) -> tuple[Tensor, bool]:
        """The evaluations, (b, columns, 4), and whether every coordinate lay in the field.

        With `check`, so must every cell.
        """

    def elementwise(self, operation: str, a: Tensor, b: Tensor, out: Tensor, field: Field) -> bool:
        """Fill `out`, and tell whether every operand was valid. All are (rows, 1) or (rows, 4).

        An operand may have one row for all. "inverse" takes its one operand twice.
        """

    def leaves(self, cells: Tensor, forms: Forms, levels: Levels, field: Field) -> Tensor:
        """The layer of level 0."""

    def add_pairs(self, layer: Tensor, levels: Levels, level: int, field: Field) -> Tensor:
        """The layer of `level`, from the one below."""

    def sum_round(
        self,
        layer: Tensor,
        levels: Levels,
        level: int,
        challenge: Sequence[int] | None,
        mix: Sequence[int],
        weights: Weights,
        variables: int,
        field: Field,
    ) -> tuple[Tensor, list[int]]:
        """A layer of `level`, and its two sums as eight unreduced integers: see `_layers`.

        Given a challenge, `layer` is of the level below, and is folded first. The challenge and
        the mix are in Montgomery form. A quad's index in its column has `variables` bits.
        """


def backend(device: torch.device) -> Backend:
    return back_end("gkr", device)
