"""The sum of w times the product over axes of erfc((x - q) scale) / 2."""

import math
from functools import partial
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.threads import for_ranges, stages

_ONE_BELOW, _ZERO_ABOVE = -6.0, 27.3  # where erfc / 2 is 1 or 0 in float64
_TERM_OPERATIONS = 64

Floats = NDArray[Any]


def run(data: Tensor, queries: Tensor, scale: Tensor, weights: Tensor) -> Tensor:
    totals, each = queries.new_zeros(len(queries)), _TERM_OPERATIONS * data.shape[1]
    for start, stop in stages(len(data), each):
        arrays = (data[start:stop], weights[start:stop], queries, scale, totals)
        for_ranges(partial(_add, *(x.numpy() for x in arrays)), len(queries), (stop - start) * each)
    return totals


@cached_kernel()
def _add(
    data: Floats,
    weights: Floats,
    queries: Floats,
    scale: Floats,
    totals: Floats,
    first: int,
    stop: int,
) -> None:
    for row in range(first, stop):
        total = 0.0
        for sample in range(len(data)):
            term = weights[sample]
            for axis in range(len(scale)):
                z = (data[sample, axis] - queries[row, axis]) * scale[axis]
                if z > _ZERO_ABOVE:
                    term = 0.0
                    break
                if z > _ONE_BELOW:
                    term *= math.erfc(z) / 2
            total += term
        totals[row] += total
