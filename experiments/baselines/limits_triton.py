"""The GPU's side of `limits`, apart so that the CPU's needs no Triton."""

import triton
import triton.language as tl


@triton.jit
def iterate(values, rounds, BLOCK: tl.constexpr):
    """A thread holds several values, so no exponential waits for the one before it."""
    at = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(at)
    for _ in tl.range(rounds, loop_unroll_factor=8):
        x = tl.exp2(x * -1.0)
    tl.store(at, x)
