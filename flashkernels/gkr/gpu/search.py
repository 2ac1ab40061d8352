"""How a program finds its work from a short list of offsets."""

import triton
import triton.language as tl


@triton.jit
def last_at_most(firsts, count, wanted):
    """The last i below `count` with firsts[i] <= wanted, for a number or a block of them."""
    found, span = tl.zeros_like(wanted), count
    while span > 1:
        half = span // 2
        found = tl.where(tl.load(firsts + found + half) <= wanted, found + half, found)
        span -= half
    return found
