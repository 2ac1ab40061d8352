"""One fold of every column: new[i] = v[2i] + z (v[2i + 1] - v[2i])."""

from functools import partial

from torch import Tensor

from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.threads import for_ranges
from flashkernels.gkr._chunks import CHUNK, Columns
from flashkernels.gkr.cpu import arithmetic as f
from flashkernels.gkr.cpu.arithmetic import ZERO, Modulus, Words, modulus_of, words
from flashkernels.gkr.fields import Field


def fold(values: Tensor, columns: Columns, z: Tensor, field: Field) -> Tensor:
    chunks, folded = columns.chunks(), values.new_empty(columns.folded.elements, 4)
    lists = (x.numpy() for x in (chunks.starts, chunks.sizes, columns.targets))
    arrays = (words(values.view(len(values), -1)), *lists, words(z.int()[None]), words(folded))
    for_ranges(partial(_fold, *arrays, modulus_of(field)), len(chunks.starts), 64 * CHUNK)
    return folded


@cached_kernel()
def _fold(
    values: Words,
    starts: Words,
    sizes: Words,
    targets: Words,
    coordinate: Words,
    folded: Words,
    modulus: Modulus,
    first: int,
    stop: int,
) -> None:
    z = f.montgomery(f.get(coordinate, 0), modulus)
    for chunk in range(first, stop):
        for i in range(0, sizes[chunk], 2):
            even = f.get(values, starts[chunk] + i)
            odd = f.get(values, starts[chunk] + i + 1) if i + 1 < sizes[chunk] else ZERO
            step = f.times(f.minus(odd, even, modulus), z, modulus)
            f.put(folded, targets[chunk] + i // 2, f.plus(even, step, modulus))
