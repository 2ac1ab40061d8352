"""What a back end offers. Tensors are contiguous, on its device, and int32; points may be int64."""

from typing import Protocol

import torch
from torch import Tensor

from flashkernels._runtime.devices import back_end
from flashkernels.gkr._chunks import Columns
from flashkernels.gkr.fields import Field


class Backend(Protocol):
    def eq_table(self, points: Tensor, field: Field) -> Tensor:
        """(b, 2^n, 4) for points (b, n, 4)."""

    def fold(self, values: Tensor, columns: Columns, z: Tensor, field: Field) -> Tensor:
        """The elements of `columns.folded`, (count, 4), from cells (any,) or elements (any, 4)."""

    def dot(
        self, cells: Tensor, columns: Columns, points: Tensor, field: Field, chunk: int
    ) -> tuple[Tensor, bool]:
        """The evaluations, (b, columns, 4), and whether every coordinate lay in the field."""


def backend(device: torch.device) -> Backend:
    return back_end("gkr", device)
