"""Batched densities and kernel regression in torch, PyKeOps and fused attention."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from experiments.baselines.keops import lazy_tensor
from flashkernels.bench import Method, Unsupported


@dataclass(frozen=True)
class Task:
    """With `values`, their regression. Without, the log-densities of a batch, (b, n, d)."""

    data: Tensor
    queries: Tensor
    bandwidth: float
    values: Tensor | None = None

    @property
    def log_constant(self) -> float:
        n, d = self.data.shape[-2:]
        return math.log(n) + d * math.log(self.bandwidth * math.sqrt(math.tau))

    def scaled(self) -> tuple[Tensor, Tensor]:
        return self.data / self.bandwidth, self.queries / self.bandwidth


def _half_squares(points: Tensor) -> Tensor:
    return points.square().sum(-1) / 2


def _in_blocks(name: str, call: partial[Tensor], task: Task) -> Method:
    powers = (24, 26, 28) if task.data.is_cuda else (18, 20, 23)
    return Method(name, {f"2^{k} pairs": partial(call, 1 << k) for k in powers}, warms_up=False)


def batched_torch(task: Task) -> Method:
    """The expanded product, for as many problems at a time as is fastest."""

    def call(pairs: int) -> Tensor:
        x, q = task.scaled()
        size, found = max(pairs // (x.shape[1] * q.shape[1]), 1), []
        for samples, queries in zip(x.split(size), q.split(size), strict=True):
            exponents = torch.baddbmm(-_half_squares(samples)[:, None], queries, samples.mT)
            found.append(exponents.logsumexp(2))
        return torch.cat(found) - _half_squares(q) - task.log_constant

    return _in_blocks("torch", partial(call), task)


def batched_pykeops(task: Task) -> Method:
    def call() -> Tensor:
        lazy, (x, q) = lazy_tensor(), task.scaled()
        exponents = lazy(q[:, :, None]).sqdist(lazy(x[:, None])) / -2
        return exponents.logsumexp(2)[..., 0] - task.log_constant

    return Method("PyKeOps", call)


def torch_regression(task: Task) -> Method:
    def call(pairs: int) -> Tensor:
        assert task.values is not None
        x, q = task.scaled()
        bias, blocks = -_half_squares(x), q.split(max(pairs // len(x), 1))
        return torch.cat([torch.addmm(bias, own, x.T).softmax(1) @ task.values for own in blocks])

    return _in_blocks("torch", partial(call), task)


def pykeops_regression(task: Task) -> Method:
    def call() -> Tensor:
        assert task.values is not None
        lazy, (x, q) = lazy_tensor(), task.scaled()
        exponents = lazy(q[:, None]).sqdist(lazy(x[None])) / -2
        return exponents.sumsoftmaxweight(lazy(task.values[None]), axis=1)

    return Method("PyKeOps", call)


def attention_regression(task: Task) -> Method:
    """Regression is attention with one more column for the norms: in float16 on a GPU."""

    def call() -> Tensor:
        assert task.values is not None
        (x, q), values = task.scaled(), task.values
        width = -(-max(x.shape[1] + 1, values.shape[1]) // 8) * 8  # which the fused kernels need
        if width > 256:
            raise Unsupported("fused attention takes 256 columns at most")
        keys = torch.cat([x, -_half_squares(x)[:, None]], 1)
        dtype = torch.float16 if x.is_cuda else torch.float32
        operands = (pad(q, (0, 1), value=1), keys, values)
        q, k, v = (pad(own, (0, width - own.shape[1])).to(dtype)[None, None] for own in operands)
        return scaled_dot_product_attention(q, k, v, scale=1)[0, 0, :, : values.shape[1]].float()

    return Method("attention", call)
