"""The bandwidth that maximises the leave-one-out likelihood."""

import math
import sys
from functools import lru_cache

import torch
from torch import Tensor

from flashkernels._pairs.sums.samples import Prepared
from flashkernels._pairs.sums.shapes import Kernel
from flashkernels._runtime.arrays import running_sums
from flashkernels.kde._bandwidth import tied_scores, ties
from flashkernels.kde._bandwidth.forms import frame_of
from flashkernels.kde._density import Estimate, signed_log
from flashkernels.kde._inputs import Inputs, read
from flashkernels.kde._spaces.images import TooManyImages
from flashkernels.kde._spaces.shapes import Sphere

_PATIENCE = 2  # halvings that fail to beat the best width, after which the descent stops
_WORST = sys.float_info.max**0.25
_TOLERANCE = 2e-3  # in log2 h
_PROBES = 4096  # the samples from which a quantile is taken
# The background is the lowest decile of the densities over n to this power. With a lower one, a
# long tail is taken for outliers. With a higher one, outliers are taken for a tail.
_FAINTNESS = 3


def best_width(name: str, sample: ties.Sample, kernel: Kernel, given: Inputs) -> float:
    """Halve the width from beyond the data's diameter until the likelihood falls, then refine.

    Coming from above finds the widest maximum. A sample's copies are left out with it, or they
    would reward a width of 0. A faint, flat background is added to the densities, or one outlier
    would stretch the kernel until it reached the others.
    """
    from scipy.optimize import minimize_scalar

    levels, steps, kept = ties.distinct(sample, in_24_bits=True)
    data, w, _, size = levels
    votes = w * kept / (w @ kept)  # what is left of a popular value must not count as an outlier
    few = levels.rows(slice(None, None, len(data) // _PROBES + 1))
    diameter = _diameter(few.data.double())
    shares = (torch.arange(_PROBES, dtype=w.dtype, device=w.device) + 0.5) / _PROBES
    probes = torch.searchsorted(running_sums(w, 0), shares)  # drawn by weight
    # The error of "float32" is far below the sampling error.
    inputs = read(
        data, data, None if (w == w[0]).all() else w, "float32", None, given.method, Prepared()
    )._replace(space=given.space)
    estimate = Estimate(kernel, leave_one_out=True)
    d, narrowest, excesses = data.shape[1], 0.0, []
    if steps and d <= tied_scores.MOST_AXES:
        if isinstance(given.space, Sphere):
            steps[1] *= float(w @ data[:, 0].double().cos().abs())
        narrowest = min(steps) / 2
        excesses.append(tied_scores.on_lattice(steps, kernel, keeps_own=False))
    if d > 1:
        is_rounded = bool(excesses)
        excesses += [tied_scores.along_axis(few, axis, kernel, is_rounded) for axis in range(d)]

    def width(halvings: float) -> float:
        return max(diameter * math.exp2(-halvings), narrowest)

    @lru_cache(_PATIENCE + 1)
    def scores_at(h: float) -> Tensor | None:
        frame = frame_of(name, h, data)
        try:
            scores, _ = signed_log(inputs, frame, estimate, torch.float64)
        except TooManyImages:
            return None
        return scores - sum(excess(h) for excess in excesses)

    @lru_cache(1)
    def background_of(scores: Tensor) -> Tensor:
        return scores[probes].kthvalue(_PROBES // 10).values - _FAINTNESS * math.log(size)

    def loss(halvings: float, rival: float) -> float:
        """Two widths are compared over one background, which is that of the best so far."""
        known, scores = scores_at(width(rival)), scores_at(width(halvings))
        if scores is None:  # then any narrower width is better
            return _WORST * (1 + math.exp2(-halvings))
        background = background_of(scores if known is None else known)
        # Finite, for Brent's parabolas, where many samples have no other within a compact kernel.
        return min(-float(scores.logaddexp(background) @ votes), _WORST)

    best = halvings = -2 if given.space is None else 1  # a wider kernel would have many images
    while halvings - best < _PATIENCE:
        halvings += 1
        if loss(halvings, best) < loss(best, best):
            best = halvings
    bounds, options = (best - 1, best + 1), {"xatol": _TOLERANCE}
    refined = minimize_scalar(loss, args=(best,), bounds=bounds, method="bounded", options=options)
    return width(float(refined.x) if refined.fun < loss(best, best) else best)


def _diameter(points: Tensor) -> float:
    """That of a cube about the median which holds nine tenths of these distinct points."""
    radii = (points - points.sort(0).values[len(points) // 2]).abs().amax(1)
    return 2 * math.sqrt(points.shape[1]) * float(radii.quantile(0.9, interpolation="higher"))
