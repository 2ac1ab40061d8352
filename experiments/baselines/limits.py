"""What a device can do at best: exponentials, and matrix products, with no other work."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.simd import exp2, lanes, load, splat, store
from flashkernels._runtime.threads import for_ranges
from flashkernels.bench import Method

_ROUNDS = 4096
_BLOCK = 1024


class Limit(NamedTuple):
    """A call that does this much `work`, and the error of its output."""

    method: Method
    work: float
    error: Callable[[Tensor], float]


def exponentials(device: torch.device) -> Limit:
    """x -> 2^-x over and over, in float32, by the exp2 that our kernels use. It converges."""
    start = torch.rand(1 << (22 if device.type == "cuda" else 16), device=device)

    def call() -> Tensor:
        x = start.clone()
        if x.is_cuda:
            from experiments.baselines.limits_triton import iterate

            iterate[(len(x) // _BLOCK,)](x, _ROUNDS, _BLOCK)
        else:
            blocks = x.view(-1, _BLOCK).numpy()
            for_ranges(partial(_iterate, blocks), len(blocks), _BLOCK * _ROUNDS * 8)
        return x

    def error(x: Tensor) -> float:
        return float((x - (-x.double()).exp2()).abs().max())

    return Limit(Method("exp2 alone", call), len(start) * _ROUNDS, error)


def product(device: torch.device) -> Limit:
    """One large float32 product: in TF32 on a GPU, as flash-sd-kde's are."""
    side = 8192 if device.type == "cuda" else 1536
    x = torch.rand(side, side, device=device)

    def call() -> Tensor:
        before = torch.backends.cuda.matmul.allow_tf32
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            return x @ x.T
        finally:
            torch.backends.cuda.matmul.allow_tf32 = before

    def error(result: Tensor) -> float:
        return float((result[0] / (x.double() @ x[0].double()) - 1).abs().max())

    return Limit(Method("product alone", call), 2 * side**3, error)


@cached_kernel()
def _iterate(blocks: NDArray[Any], start: int, stop: int) -> None:
    for x in blocks[start:stop]:
        for _ in range(_ROUNDS):
            for at in range(0, _BLOCK, lanes(x)):
                store(x, at, exp2(splat(x, 0) - load(x, at)))
