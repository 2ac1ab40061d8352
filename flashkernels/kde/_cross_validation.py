"""The bandwidth that maximises the leave-one-out likelihood."""

import math
import sys
from functools import cache

import torch

from flashkernels.kde._bandwidth import Frame
from flashkernels.kde._density import Estimate, signed_log
from flashkernels.kde._inputs import Inputs
from flashkernels.kde._kernels import Kernel

_HALVINGS = 60  # of the first width, after which the likelihood is taken to have no maximum
_PATIENCE = 2  # halvings that fail to beat the best width, after which the descent stops
_TOLERANCE = 2e-3  # in log2 h


def best_width(name: str, inputs: Inputs, kernel: Kernel, diameter: float) -> float:
    """Halve the width from beyond the data's `diameter` until the likelihood falls, then refine.

    Coming from above finds the widest maximum. Rounded data can have a higher one at a tiny width,
    which describes the rounding and not the distribution.
    """
    from scipy.optimize import minimize_scalar

    inputs = inputs._replace(precision="float32")  # its error is far below the sampling error
    (n, d), log2 = inputs.data.shape, inputs.weights.log2
    w = inputs.data.new_ones(n, dtype=torch.float64) if log2 is None else log2.exp2()
    estimate = Estimate(kernel, leave_one_out=True)

    @cache
    def loss(halvings: float) -> float:
        frame = Frame((diameter * 2**-halvings,) * d)
        scores, _ = signed_log(inputs, frame, estimate, torch.float64, None)
        # Finite, for Brent's parabolas, where a sample has no other within a compact kernel.
        return min(-float(scores.masked_fill_(w == 0, 0) @ w / w.sum()), sys.float_info.max**0.25)

    best = -2
    for halvings in range(best, _HALVINGS):
        best = min(best, halvings, key=loss)
        if halvings - best == _PATIENCE:
            break
    else:
        raise ValueError(
            f"{name}='cv' finds no maximum: the likelihood grows as the bandwidth shrinks, as it "
            "does when every sample has a copy. Add noise as wide as the rounding, or pass a number"
        )
    bounds, options = (best - 1, best + 1), {"xatol": _TOLERANCE}
    refined = minimize_scalar(loss, bounds=bounds, method="bounded", options=options).x
    return diameter * math.exp2(-min(float(refined), best, key=loss))
