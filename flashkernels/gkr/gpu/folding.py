"""One fold of every column: new[i] = v[2i] + z (v[2i + 1] - v[2i])."""

import triton.language as tl
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import kernel
from flashkernels.gkr._chunks import CHUNK, Columns
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu import arithmetic as f


def fold(values: Tensor, columns: Columns, z: Tensor, field: Field) -> Tensor:
    chunks, folded = columns.chunks(), values.new_empty(columns.folded.elements, 4)
    with on_device_of(values):
        fold_chunks.launch(
            (len(chunks.starts), 1),
            values=values, starts=chunks.starts, sizes=chunks.sizes, targets=columns.targets,
            coordinate=z, folded=folded, FIELD=f.constants(field),
            CELLS=values.ndim == 1, ALIGNED=values.data_ptr() % 16 == 0, CHUNK=CHUNK,
        )  # fmt: skip
    return folded


@kernel(sizes="", unaligned="values coordinate")
def fold_chunks(
    values, starts, sizes, targets, coordinate, folded,
    FIELD: tl.constexpr, CELLS: tl.constexpr, ALIGNED: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """A program folds one chunk, of cells if CELLS, else of elements of the extension."""
    chunk, i = tl.program_id(0), tl.arange(0, CHUNK // 2)
    start, size = tl.load(starts + chunk), tl.load(sizes + chunk)
    z = f.scale(f.load_one(coordinate), FIELD.r_squared, FIELD)
    if CELLS:
        at = 2 * i[:, None] + tl.arange(0, 2)
        cell, odd = tl.load(values + start + at, at < size, 0).to(tl.uint32).split()
        zero = tl.zeros_like(cell)
        even = (cell, zero, zero, zero)
        step = f.scale(z, tl.minimum(cell - odd, cell - odd + FIELD.p), FIELD)
    else:
        source = values + 4 * start
        if ALIGNED:
            source = tl.multiple_of(source, 16)
        even, odd = f.load(source, 2 * i, 2 * i < size), f.load(source, 2 * i + 1, 2 * i + 1 < size)
        step = f.times(f.minus(even, odd, FIELD), z, FIELD)
    f.store(folded + 4 * tl.load(targets + chunk), i, f.minus(even, step, FIELD), 2 * i < size)
