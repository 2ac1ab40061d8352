"""How tensor cores round a sum of float16 products, on which the families' error bounds rest.

NVIDIA does not specify it. The model is that of Khattak and Mikaitis, "Accurate Models of NVIDIA
Tensor Cores". A *block* of products is added to the float32 accumulator at once: all are aligned to
the largest exponent, cut off a little below float32's last bit, and added exactly. The sum is then
cut off to float32. Nothing is rounded to nearest, so errors can all have one sign.
"""

from functools import cache
from typing import NamedTuple

import torch

STEP = 16  # the products in one instruction
_LAST_BIT = 2.0**-23  # of a float32, relative to its leading bit


class TensorCores(NamedTuple):
    block: int  # the products that are aligned together
    extra_bits: int  # those that an aligned term keeps beyond float32's

    @property
    def term_error(self) -> float:
        """The most that aligning takes off a term, relative to the largest in its block."""
        return _LAST_BIT / 2**self.extra_bits

    @property
    def step_error(self) -> float:
        """The most that one instruction errs by, relative to the total size of its terms.

        The accumulator is one of those. In each block, the term with the largest exponent loses
        nothing, each of the others loses `term_error`, and the sum loses its last bit.
        """
        return STEP // self.block * (self.block * self.term_error + _LAST_BIT)


AMPERE = TensorCores(block=8, extra_bits=1)  # the worst known: A100, and Ada too
HOPPER = TensorCores(block=16, extra_bits=2)  # H100 and H200, and B200 too
_BY_CAPABILITY = {(9, 0): HOPPER, (10, 0): HOPPER}


def tensor_cores_of(device: torch.device) -> TensorCores:
    """A device whose rounding has not been published gets the worst that has."""
    return _BY_CAPABILITY.get(capability(device), AMPERE)


@cache
def capability(device: torch.device) -> tuple[int, int]:
    """(0, 0) for a CPU, where only Triton's interpreter runs the kernels."""
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)
