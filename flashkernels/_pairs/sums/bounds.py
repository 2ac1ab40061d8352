"""What each arithmetic can lose of a pair's u. docs/kde-accuracy.md derives these figures."""

import math
from typing import Literal, NamedTuple

from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.tensor_cores import STEP, TensorCores

# In the order of the data's width that each can take. A *local* one counts coordinates from the
# middle of each tile of queries, and so needs the tree.
Arithmetic = Literal["products", "local products", "float32", "local float32", "float64"]
PRODUCTS, LOCAL = ("products", "local products"), ("local products", "local float32")

# Direct differences add their squares in groups of this many axes, and then add the groups.
AXIS_GROUP = 32
# The tensor cores take up to this many axes into one sum, which then starts from zero again.
MOST_DEPTH = 64
# Packed coordinates are cut off here, so that squared norms fit float32 and float16.
DIFFERENCE_CLIP, PRODUCT_CLIP = 1e15, 60.0
# The tensor cores take no root of a distance under this.
PRODUCT_NEAREST = 0.25
# A product of terms and samples has at most this many samples.
WEIGHED_AT_ONCE = 128

_ROUNDOFF = 2.0**-24  # of float32, which is also the spacing of subnormal float16 numbers


class Rounding(NamedTuple):
    """The coefficients of `certify.error_in_u`, which defines them. Lengths are in bandwidths."""

    position: float
    relative: float
    clip: float  # beyond which a sample may seem nearer than it is
    product: float = 0.0
    sample_norm: float = 0.0
    query_norm: float = 0.0
    grain: float = 0.0  # the displacement from subnormal numbers, which have a fixed spacing
    nearest: float = 0.0  # under a pointed kernel, a query with a nearer sample gets NaN
    weighing: float = 0.0  # the error of a mean offset, for each bandwidth from the centre


def depth_of(d: int) -> int:
    """The axes in one chunk of a product."""
    return min(max(1 << (d - 1).bit_length(), STEP), MOST_DEPTH)


def is_joined(arithmetic: Arithmetic, d: int) -> bool:
    """Whether a pair's three products and both of its norms are one product."""
    return arithmetic == "products" and d <= STEP


def centred_rounding(d: int) -> Rounding:
    """Differences of coordinates that were each rounded to float32. The squares are positive."""
    steps = min(d, AXIS_GROUP) + math.ceil(d / AXIS_GROUP) + 6
    return Rounding(2 * _ROUNDOFF, steps * _ROUNDOFF, DIFFERENCE_CLIP / SCALE)


def exact_point_rounding(d: int, has_low_parts: bool) -> Rounding:
    """Differences of float32 points as they are, or of float64 ones as two float32s each.

    The scale comes after the difference. Its own rounding and its product each count twice, and so
    do the two further operations on low parts.
    """
    relative = centred_rounding(d).relative + (8 if has_low_parts else 4) * _ROUNDOFF
    return Rounding(2.0**-45 if has_low_parts else 0.0, relative, DIFFERENCE_CLIP / SCALE / 4)


def product_rounding(d: int, cores: TensorCores, is_local: bool) -> Rounding:
    """Three products of float16 halves in one accumulator, which the tensor cores truncate.

    The two small products come first, and are 2^-10 of the large one. Each chunk's sum is added to
    the others' with rounding. A norm is rounded, and so are two sums of its size.
    """
    depth = depth_of(d)
    chunks, low_halves = math.ceil(d / depth), 4 * _ROUNDOFF
    steps = math.ceil(min(d, depth) / STEP) * (1 + 2**-8)
    rounding = Rounding(
        position=4 * _ROUNDOFF,
        relative=10 * _ROUNDOFF,
        clip=PRODUCT_CLIP / SCALE,
        product=low_halves + steps * cores.step_error + (chunks - 1) * _ROUNDOFF,
        sample_norm=_ROUNDOFF,
        query_norm=3 * _ROUNDOFF,
        grain=_ROUNDOFF * math.sqrt(d) / SCALE,
        nearest=PRODUCT_NEAREST,
        weighing=WEIGHED_AT_ONCE // STEP * cores.step_error + 48 * _ROUNDOFF,
    )
    if not is_local and is_joined("products", d):
        # The last step adds two norms, each in three pieces, to the product. The third pieces are
        # negligible, and none of the other five terms exceeds the product's bound plus u.
        cut = 5 * cores.term_error
        return rounding._replace(
            product=rounding.product + cut, relative=rounding.relative + cut,
            sample_norm=_ROUNDOFF / 256, query_norm=_ROUNDOFF / 256,
        )  # fmt: skip
    if not is_local:
        return rounding
    # A sample takes four roundings on its way to the tile's centre. Its norm is then found in
    # float32 and before it is halved, in sums of four at a time.
    norm = 5 + 3 * math.ceil(math.log2(depth) / 2) + chunks
    return rounding._replace(
        position=8 * _ROUNDOFF, relative=18 * _ROUNDOFF, sample_norm=norm * _ROUNDOFF
    )
