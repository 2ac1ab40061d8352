"""The bandwidth that maximises the leave-one-out likelihood."""

import math
import sys
from functools import cache

import torch
from torch import Tensor

from flashkernels._pairs.sums.near_tiles import KeptOrder
from flashkernels._pairs.sums.shapes import Kernel
from flashkernels.kde import _ties
from flashkernels.kde._bandwidth import frame_of
from flashkernels.kde._density import Estimate, signed_log
from flashkernels.kde._images import TooManyImages
from flashkernels.kde._inputs import Inputs, read

_PATIENCE = 2  # halvings that fail to beat the best width, after which the descent stops
_WORST = sys.float_info.max**0.25
_TOLERANCE = 2e-3  # in log2 h


def best_width(name: str, data: Tensor, w: Tensor, kernel: Kernel, given: Inputs) -> float:
    """Halve the width from beyond the data's diameter until the likelihood falls, then refine.

    Coming from above finds the widest maximum. A sample's copies are left out with it, or they
    would reward a width of 0. The weights `w` are positive, and sum to 1.
    """
    from scipy.optimize import minimize_scalar

    data, w = _distinct(data, w)
    low, high = (end.double() for end in data.aminmax(dim=0))
    diameter = math.hypot(*(high - low).tolist())
    # The error of "float32" is far below the sampling error.
    inputs = read(
        data, data, None if (w == w[0]).all() else w, "float32", None, given.tuning, KeptOrder()
    )._replace(space=given.space)
    estimate = Estimate(kernel, leave_one_out=True)

    @cache
    def loss(halvings: float) -> float:
        frame = frame_of(name, diameter * math.exp2(-halvings), data)
        try:
            scores, _ = signed_log(inputs, frame, estimate, torch.float64)
        except TooManyImages:  # then any narrower width is better
            return _WORST * (1 + math.exp2(-halvings))
        # Finite, for Brent's parabolas, where a sample has no other within a compact kernel.
        return min(-float(scores @ w), _WORST)

    best = halvings = -2 if given.space is None else 1  # a wider kernel would have many images
    while halvings - best < _PATIENCE:
        halvings += 1
        best = min(best, halvings, key=loss)
    bounds, options = (best - 1, best + 1), {"xatol": _TOLERANCE}
    refined = minimize_scalar(loss, bounds=bounds, method="bounded", options=options).x
    return diameter * math.exp2(-min(float(refined), best, key=loss))


def _distinct(data: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """One of each set of samples that differ only by rounding, with their total weight."""
    values, order = data.T.double().sort()
    values = _ties.merged(values.contiguous(), torch.finfo(data.dtype).eps)
    # A copy may have passed through float32 or through text, so only 24 bits are compared. On an
    # axis far from 0, where those would tell few samples apart, they are counted from the median.
    low, median, high = (values[:, [k * (len(data) - 1) // 4]] for k in (1, 2, 3))
    fractions, powers = (values - median * (median.abs() > 1024 * (high - low))).frexp()
    values = fractions.float().double().ldexp(powers)
    sets = torch.zeros_like(order[0])
    for axis in values.scatter(1, order, values):
        sets = _ranks(sets * len(data) + _ranks(axis))
        if sets.max() == len(data) - 1:
            return data, w
    members, sizes = sets.argsort(stable=True), sets.bincount()
    totals = torch.segment_reduce(w[members], "sum", lengths=sizes)
    return data[members[sizes.cumsum(0) - sizes]], totals


def _ranks(values: Tensor) -> Tensor:
    """Each value's place among the distinct ones."""
    return values.unique(return_inverse=True)[1]
