"""Unit vectors as float16 *halves*, x = hi + lo, whose products run on the tensor cores.

Three products of halves are about as accurate as one in float32. A vector is cut into chunks of
`depth` columns, and a chunk is laid out as [hi | lo]. A NARROW chunk is too short for a product of
its own. There one side is [lo | hi | hi | lo], for one product with the other's chunk taken twice.
"""

import math

import torch
from torch import Tensor

from flashkernels._pairs.tensor_cores import STEP, TensorCores

# Both sides are scaled by this, so that float16 keeps the low halves of small entries.
HALF_GAIN = 1024.0
NARROW = 8
FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF = 2.0**-24, 2.0**-53


def compounded(roundoffs: float) -> float:
    """The error of this many float32 roundings, each of which also acts on the others' errors.

    With u for the roundoff, that is at most (1 + u)^roundoffs - 1, to every order in u.
    """
    return math.expm1(roundoffs * FLOAT32_ROUNDOFF)


def split(chunks: Tensor) -> Tensor:
    """The side that is packed once. The last axis is a chunk's columns."""
    scaled = chunks.float() * HALF_GAIN
    hi = scaled.half()
    lo = scaled.sub_(hi).half()
    return torch.cat([lo, hi, hi, lo] if chunks.shape[-1] == NARROW else [hi, lo], -1).contiguous()


def product_roundoffs(width: int, depth: int, cores: TensorCores) -> float:
    """The roundoffs that, once `compounded`, bound the error of a product of two unit vectors.

    Two halves miss a float64 value by 5 roundoffs, on each side, and the product of the low halves,
    which is left out, is at most 4. A subnormal half misses by 2^-35, however small the value. The
    small products come first, and are 2^-10 of the large ones. So they add under a quarter of a
    roundoff to what the instructions cut off. The one that is counted for adding the first chunk to
    zero, which is exact, covers that.
    """
    halves = 14 + math.sqrt(width) * 2**-10
    sums = max(depth // STEP, 1) * cores.step_error / FLOAT32_ROUNDOFF + math.ceil(width / depth)
    return halves + sums
