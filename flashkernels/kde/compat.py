"""The three kernel functions of flash-sd-kde, with its arguments and float32 results.

They take any dimension and device, and keep the "float32" contract. The tile arguments are accepted
and ignored. The default device, "cuda", means the CPU on a machine without a GPU.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device
from flashkernels.kde._bandwidth import frame_of
from flashkernels.kde._inputs import read
from flashkernels.kde._problem import Problem
from flashkernels.kde._solve import solve
from flashkernels.kde.functional import debias, density

__all__ = ["emp_score_16d_flash_sd_kde", "empirical_sd_kde_triton_nd", "gaussian_kde_triton_nd"]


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
            data, queries, bandwidth, precision="float32", device=_available(device)
        )
    return _finished(densities, synchronize)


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
    x, h = inputs.data, frame_of("bandwidth", float(bandwidth), inputs.data).widths
    sums = solve(Problem(x, x, h, inputs.weights, "offset", torch.float64, h), "float32", None)
    total = sums.log_sum.exp()
    weighted = total[:, None] * (x + sums.value)
    return total.float().to(inputs.home), _finished(weighted.float().to(inputs.home), synchronize)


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
    moved = _finished(moved, synchronize)
    return moved if return_tensor else moved.cpu().numpy(), bandwidth


def _available(device: Device) -> Device:
    return "cpu" if str(device) == "cuda" and not torch.cuda.is_available() else device


def _finished(result: Tensor, synchronize: bool) -> Tensor:
    result = result.float()
    if synchronize and result.is_cuda:
        torch.cuda.synchronize(result.device)
    return result
