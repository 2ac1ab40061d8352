"""What repeated values add to a leave-one-out score, or take from it, whatever the density."""

import math
import sys
from collections.abc import Callable

import torch
from torch import Tensor

from flashkernels._pairs.sums.shapes import Kernel, log_height
from flashkernels.kde._bandwidth import ties
from flashkernels.kde._bandwidth.forms import Frame
from flashkernels.kde._density import Estimate, signed_log
from flashkernels.kde._inputs import read

_PATCH = 4096  # about the most points of a lattice over which a kernel is summed
MOST_AXES = 7  # beyond which a patch cannot hold three points along each

Excess = Callable[[float], float]  # of the mean score, at a bandwidth


def on_lattice(steps: list[float], kernel: Kernel, *, keeps_own: bool) -> Excess:
    """The log of a kernel's sum over a lattice, times a cell's volume.

    To leave out a sample's copies is to leave out its whole cell, and so a share of the kernel that
    grows as the kernel narrows. Where the own cell is kept, a narrow kernel sums to more than 1.
    """
    reach = int(_PATCH ** (1 / len(steps))) // 2
    counts = torch.arange(-reach, reach + 1, dtype=torch.float64, device="cpu")
    patch = torch.cartesian_prod(*(counts * step for step in steps)).view(-1, len(steps))
    is_own = (patch == 0).all(1)
    points, log_cell = patch[~is_own | keeps_own], sum(map(math.log, steps))
    log_density = _log_density(points, patch[is_own], kernel)

    def excess(h: float) -> float:
        on_patch = math.exp(float(log_density(h)) + log_cell) * len(points)
        # A kernel that is wider than the patch has all of its mass, less any cell that is left out.
        own_cell = math.exp(min(log_height(kernel, (h,) * len(steps)) + log_cell, 0))
        return math.log(max(on_patch, 1 - own_cell * (not keeps_own), sys.float_info.min))

    return excess


def along_axis(sample: ties.Sample, axis: int, kernel: Kernel, is_rounded: bool) -> Excess:
    """What distinct rows gain by sharing a value on one axis, which is more the narrower h is.

    A row at a popular value, or at the axis's only one, is scored given that value. `is_rounded`
    says that the lattice has been allowed for already.
    """
    values, order = sample.data[:, axis].double().cpu().sort()
    w, copies = (x.cpu()[order] for x in (sample.w / sample.w.sum(), sample.copies))
    values = ties.merged(values[None], copies[None], sample.eps)[0]
    is_popular = ties.thinning(values[None], copies[None])[0] < 1
    is_popular |= values[0] == values[-1]
    popular, which = values[is_popular].unique(return_inverse=True)
    shares = which.bincount(w[is_popular]).double()
    marginal = _log_density(values, popular, kernel, w) if len(popular) else None
    steps = None
    if not is_rounded and copies.sum() > 2 * len(values.unique()):
        steps = ties.distinct(ties.Sample(values[:, None], w, copies, sample.size))[1]
    lattice = on_lattice(steps, kernel, keeps_own=True) if steps else None

    def excess(h: float) -> float:
        at_popular = float(marginal(h) @ shares) if marginal else 0
        return at_popular + (float(1 - shares.sum()) * lattice(h) if lattice else 0)

    return excess


def _log_density(
    data: Tensor, queries: Tensor, kernel: Kernel, w: Tensor | None = None
) -> Callable[[float], Tensor]:
    inputs = read(data, queries, w, "float64", None)
    estimate, d = Estimate(kernel), inputs.data.shape[1]
    return lambda h: signed_log(inputs, Frame((h,) * d), estimate, torch.float64)[0]
