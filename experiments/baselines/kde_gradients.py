"""The peers' differentiable log-densities, of data, queries and a bandwidth that is a tensor."""

import math

import torch
from torch import Tensor

from experiments.baselines.kde import operand
from experiments.baselines.keops import lazy_tensor


def pykeops(data: Tensor, queries: Tensor, h: Tensor) -> Tensor:
    LazyTensor = lazy_tensor()

    scale = 1 / (h * math.sqrt(2))  # outside the formula, so that h costs no third reduction
    squares = LazyTensor((queries * scale)[:, None]).sqdist(LazyTensor((data * scale)[None]))
    return (-squares).logsumexp(1)[:, 0] - _log_constant(data, h)


def blocked_gradients(pairs: int, data: Tensor, queries: Tensor, h: Tensor) -> tuple[Tensor, ...]:
    """The gradients of the summed log-density by autograd, with one block of pairs alive."""
    centre = data.detach().mean(0)
    operands = [operand((queries - centre) / h, right=False), operand((data - centre) / h, True)]
    left, right = (x.detach() for x in operands)
    right.requires_grad_()
    left_gradient, rows = torch.empty_like(left), max(pairs // len(data), 16)
    for block, slot in zip(left.split(rows), left_gradient.split(rows), strict=True):
        block = block.detach().requires_grad_()
        exponents = block @ right.T
        shifted = exponents.sub_(exponents.detach().amax(1, keepdim=True))
        # A CPU is much slower wherever the result would underflow.
        terms = (shifted if block.is_cuda else shifted.clamp(min=-55)).exp_()
        terms.sum(1).log().sum().backward()
        slot[:] = block.grad
    constant = -len(queries) * _log_constant(data, h)
    incoming = [left_gradient, right.grad, torch.ones_like(constant)]
    return torch.autograd.grad([*operands, constant], [data, queries, h], incoming)


def _log_constant(data: Tensor, h: Tensor) -> Tensor:
    return math.log(len(data)) + data.shape[1] * (h * math.sqrt(math.tau)).log()
