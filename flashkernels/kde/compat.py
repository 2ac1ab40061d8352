"""The three kernel functions of flash-sd-kde, with its arguments and float32 results.

They take any dimension and device, and keep the "float32" contract. A result that float32 cannot
hold raises a ValueError. The tile arguments are accepted and ignored. The default device, "cuda",
means the CPU on a machine without a GPU.
"""

from __future__ import annotations  # so that help() shows the types by their short names

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.sums.problem import Mean, Problem
from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device, home_device
from flashkernels._runtime.forks import cuda_is_usable
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde._bandwidth.forms import frame_of, require_unambiguous
from flashkernels.kde._bandwidth.rules import resolve
from flashkernels.kde._inputs import read
from flashkernels.kde._offsets import OFFSETS, float32_error
from flashkernels.kde.functional import debias, density

__all__ = ["emp_score_16d_flash_sd_kde", "empirical_sd_kde_triton_nd", "gaussian_kde_triton_nd"]

_LARGEST_ERROR = 1.4e-4  # of a debiased sample, in bandwidths, that the contract allows


def gaussian_kde_triton_nd(
    data: Array,
    queries: Array,
    bandwidth: float,
    block_m: int = 64,
    block_n: int = 64,
    num_warps: int = 4,
    num_stages: int = 2,
    device: Device = "cuda",
    synchronize: bool = True,
) -> Tensor:
    """The density at each query, (m,)."""
    with torch.no_grad():
        densities = density(
            data, queries, bandwidth,
            precision="float32", device=_available(device), _dtype=torch.float32,
        )  # fmt: skip
    return _finished(densities, synchronize)


@keeps_subnormals
def emp_score_16d_flash_sd_kde(
    data: Array,
    bandwidth: float,
    block_m: int = 64,
    block_n: int = 2048,
    num_warps: int = 2,
    num_stages: int = 2,
    device: Device = "cuda",
    synchronize: bool = True,
) -> tuple[Tensor, Tensor]:
    """For each sample, sum exp(-u), (n,), and sum exp(-u) x_j, (n, d), over all samples x_j."""
    inputs = read(data, data, None, "float32", _available(device))
    require_unambiguous("bandwidth", bandwidth, inputs.data.shape[1])
    x, h = inputs.data, frame_of("bandwidth", float(bandwidth), inputs.data).widths
    sums = inputs.solve(Problem(x, x, h, inputs.weights, OFFSETS, Mean(torch.float64, h)))
    total = sums.log_sum.exp()
    means = x + sums.value + (inputs.shift.origin if inputs.shift else 0)
    weighted = (total[:, None] * means).float()
    if not weighted.isfinite().all():
        raise ValueError("the weighted sums overflow float32: centre and scale the data")
    return total.float().to(inputs.home), _finished(weighted.to(inputs.home), synchronize)


def empirical_sd_kde_triton_nd(
    data: Array,
    bandwidth: float,
    block_m: int = 64,
    block_n: int = 2048,
    num_warps: int = 2,
    num_stages: int = 2,
    device: Device = "cuda",
    return_tensor: bool = False,
    synchronize: bool = True,
) -> tuple[Tensor | NDArray[np.float32], float]:
    """The debiased samples, as an array unless `return_tensor`, and the bandwidth."""
    with torch.no_grad():
        moved = debias(data, bandwidth, precision="float32", device=_available(device))
    if moved.dtype == torch.float64:
        inputs = read(data, data, None, "float32", moved.device)
        if (
            float32_error(moved.view(inputs.data.shape), resolve(inputs, bandwidth))
            > _LARGEST_ERROR
        ):
            raise ValueError(
                "float32 cannot hold the debiased samples, which lie thousands of bandwidths from "
                "the origin: centre the data, or use kde.debias, which returns float64 for them"
            )
    moved = _finished(moved.float().to(home_device(_available(device))), synchronize)
    return moved if return_tensor else moved.cpu().numpy(), bandwidth


def _available(device: Device) -> Device:
    return "cpu" if str(device) == "cuda" and not cuda_is_usable() else device


def _finished(result: Tensor, synchronize: bool) -> Tensor:
    if synchronize and result.is_cuda:
        torch.cuda.synchronize(result.device)
    return result
