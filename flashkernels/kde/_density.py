"""The log-density of checked inputs, which every public function and the gradients share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import (
    Finish,
    LogDensity,
    Mean,
    Method,
    Moment,
    Precision,
    Problem,
    Reduction,
)
from flashkernels._pairs.sums.shapes import KERNELS, Kernel
from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device
from flashkernels._runtime.options import require_choice
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde._bandwidth.forms import Bandwidth, Frame
from flashkernels.kde._inputs import Inputs, weights_of
from flashkernels.kde._spaces.shapes import SpaceOptions

# A weight under 2 to this power of the largest is lost in float64 sums of weights.
_LEAST_LOG2_WEIGHT = -1000
# From this u for each axis, a query is far from every sample, and its density may round to 0.
_FAR = 16


class Estimate(NamedTuple):
    """Which density is asked for."""

    kernel: Kernel = "gaussian"
    laplace: bool = False
    leave_one_out: bool = False  # the queries are the samples, and each skips its own term
    held_in: torch.dtype | None = None  # the type of the densities, unless only logs are wanted

    def check(self) -> None:
        require_choice("kernel", self.kernel, KERNELS)
        if self.laplace and self.kernel != "gaussian":
            raise ValueError(f"laplace=True needs kernel='gaussian', not {self.kernel!r}")


class Call(NamedTuple):
    """The arguments of a density, as they were given."""

    data: Array
    queries: Array
    bandwidth: Bandwidth
    weights: Array | None
    precision: Precision | None
    device: Device | None
    estimate: Estimate
    where: SpaceOptions
    method: Method


# The log of each density's size, any sign, and the device and type of the caller's result.
Found = tuple[Tensor, Tensor | None, torch.device, torch.dtype]


def problem_of(
    inputs: Inputs, frame: Frame, estimate: Estimate, moment: Moment, dtype: torch.dtype
) -> Problem:
    data, queries = frame.points(inputs)
    left_out = None
    if estimate.leave_one_out:
        log2 = inputs.weights.log2
        count = len(data) if log2 is None else int((log2 > _LEAST_LOG2_WEIGHT).sum())
        if count < 2:
            raise ValueError(f"leaving one out needs two samples with weight (n_samples={count})")
        left_out = torch.arange(len(data), device=data.device)
    reduction = Reduction(estimate.kernel, moment, left_out)
    finish = LogDensity(dtype) if moment == "none" else Mean(dtype)
    return Problem(data, queries, frame.widths, inputs.weights, reduction, finish)


def batch_of(
    data: Tensor, queries: Tensor, widths: tuple[float, ...], weights: Tensor | None,
    reduction: Reduction, finish: Finish, precision: Precision,
) -> Problem:  # fmt: skip
    """From checked arguments that are not empty: (b, n, d), (b, m, d), and weights (b, n)."""
    x, q = (points.detach().flatten(0, 1).contiguous() for points in (data, queries))
    w = weights_of(None if weights is None else weights.detach(), data.shape[1])
    return Problem(x, q, widths, w, reduction, finish, precision=precision, members=len(data))


def signed_log(
    inputs: Inputs, frame: Frame, estimate: Estimate, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """The log of each density's size and, for Laplace, its sign.

    A sample that is left out still counts in the total weight: see `log_share_of_others`.
    """
    if not estimate.laplace:
        problem = problem_of(inputs, frame, estimate, "none", dtype)
        size = inputs.solve(problem).value
        require_held(size, problem.log_height, problem.data.shape, estimate.held_in)
        return size, None
    problem = problem_of(inputs, frame, estimate, "energy", torch.float64)
    sums = inputs.solve(problem)
    # Where every u overflows the mean is NaN, but the sum is 0 whatever multiplies it.
    correction = (1 + len(frame.widths) / 2 - sums.value[:, 0]).nan_to_num(nan=-1)
    size = sums.log_sum - problem.log_constant + correction.abs().log()
    require_held(size, problem.log_height, problem.data.shape, estimate.held_in)
    return size.to(dtype), correction.sign().to(dtype)


def require_held(
    logs: Tensor, height: float, shape: Sequence[int], dtype: torch.dtype | None
) -> None:
    """Refuse densities that overflow `dtype`, or mostly underflow it though the queries are near.

    The logs are read only where `height`, the log of the kernel's peak, leaves that in doubt.
    `shape` is that of the samples.
    """
    if dtype is None or not len(logs):
        return
    limits, (n, d) = torch.finfo(dtype), shape
    low, high = math.log(limits.tiny), math.log(limits.max)
    if height + math.log(2 + d) > high and float(logs.max()) > high:
        raise _beyond(float(logs.max()), "overflows", dtype, d)
    # A lone sample's term, at u = d as is usual among the samples, and at the u that counts as far.
    usual, far = (height - math.log(n) - u for u in (d, _FAR * d))
    if far < low:
        median = float(logs.masked_fill(logs == -math.inf, math.nan).nanmedian())
        if median < low and (median > far or usual < low):
            raise _beyond(median, "underflows", dtype, d)


def _beyond(log: float, fault: str, dtype: torch.dtype, d: int) -> ValueError:
    return ValueError(
        f"a density of exp({log:.4g}) {fault} {str(dtype).removeprefix('torch.')}, as it easily "
        f"does in {d} dimensions with this bandwidth: use kde.log_density"
    )


@keeps_subnormals
def log_share_of_others(weights: Tensor) -> Tensor:
    """log(1 - w / sum w), which for the largest weight cannot be found by subtracting."""
    w = weights.double() / weights.detach().max()
    largest = torch.arange(len(w), device=w.device) == w.argmax()
    return (torch.where(largest, w.masked_fill(largest, 0).sum(), w.sum() - w) / w.sum()).log()
