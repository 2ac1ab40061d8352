"""The CUDA back end. `_ops.Backend` describes its functions. None waits for the device."""

import torch
from torch import Tensor

from flashkernels.jagged.gpu import kernels

_SCAN = 4096  # lengths in one step of a key's running sum
_TILE = 2048  # words that a program moves in one step
_PROGRAMS = 8192  # enough to fill any GPU


def upload(table: Tensor, like: Tensor) -> Tensor:
    """From pageable memory, a copy may wait for the stream."""
    return table.pin_memory().to(like.device, non_blocking=True) if like.is_cuda else table


def key_offsets(lengths: Tensor, table: Tensor | None, keys: int, offsets: Tensor) -> None:
    with torch.cuda.device(lengths.get_device()):
        stride = lengths.shape[0] // keys
        kernels.key_offsets.launch((keys, 1), (lengths, table, offsets), (stride,), (_SCAN,), 8)


def copy_segments(source: Tensor, target: Tensor, table: Tensor, unit: int, longest: int) -> None:
    shares = min(-(-longest * unit // _TILE), max(_PROGRAMS // len(table), 256))
    with torch.cuda.device(source.get_device()):
        kernels.copy_segments.launch(
            (len(table), shares), (source, target, table), (unit,), (_TILE,)
        )


def pad(values: Tensor, offsets: Tensor, dense: Tensor, unit: int, padding: int | None) -> None:
    rows, words = dense.shape
    columns = 8 if words <= 8 else 32 if words <= 64 else 256
    grid = (-(-rows * columns // _TILE), min(-(-words // columns), 1024))
    sizes = (len(values) // unit, rows, words, unit, padding or 0)
    with torch.cuda.device(values.get_device()):
        constants = (padding is None, _TILE // columns, columns)
        kernels.pad.launch(grid, (values, offsets, dense), sizes, constants)
