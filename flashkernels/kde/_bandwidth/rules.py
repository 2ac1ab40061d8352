"""Bandwidths that are chosen from the data."""

import math
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.sums.shapes import Kernel
from flashkernels._runtime.arrays import real_tensor, require_finite, running_sums
from flashkernels._runtime.options import require_choice
from flashkernels.kde._bandwidth import spreads, ties
from flashkernels.kde._bandwidth.cross_validation import best_width
from flashkernels.kde._bandwidth.forms import Bandwidth, Frame, cholesky, frame_of
from flashkernels.kde._bandwidth.spreads import Spreads
from flashkernels.kde._bandwidth.ties import Sample
from flashkernels.kde._inputs import TRANSPOSE, Inputs, read
from flashkernels.kde._spaces.shapes import Box, Sphere

MATRIX_RULES = ("covariance", "covariance_silverman")
RULES = ("silverman", "scott", "cv", "isj", *MATRIX_RULES)
_ROBUST_RULES = ("silverman", "cv", "isj")  # the others are defined by the plain moments


def resolve(
    inputs: Inputs, value: Bandwidth, kernel: Kernel = "gaussian", name: str = "bandwidth"
) -> Frame:
    """Check the argument `name`, and apply it if it is a rule."""
    if isinstance(value, str):
        value = select(name, value, inputs, kernel)
    return frame_of(name, value, inputs.data)


def select(
    name: str, rule: str, inputs: Inputs, kernel: Kernel, sample_size: float | None = None
) -> float | Tensor:
    """The number, or the matrix on the CPU, that `rule` gives."""
    if torch.compiler.is_compiling():  # which would replace NumPy's functions with its own
        return torch.compiler.disable(select)(name, rule, inputs, kernel, sample_size)
    require_choice(name, rule, RULES)
    is_plain = inputs.weights.log2 is None and sample_size is None
    box = inputs.space if isinstance(inputs.space, Box) and inputs.space.wraps.any() else None
    if box is not None or not is_plain:  # or else the spreads tell
        require_finite("data", inputs.data)
    sample, asked = _sample(inputs, sample_size), f"{name}={rule!r}"
    if box is not None:
        sample = _cut_open(sample, box, rule in _ROBUST_RULES)
    n, d = sample.data.shape
    found = spreads.measure(sample, is_plain, is_robust=rule == "silverman")
    if not found.varies.any():
        raise ValueError(
            f"{asked} needs samples that differ, and these (n_samples={n}) are all the same point, "
            "apart from rounding and from samples of next to no weight: pass a number"
        )
    if rule == "cv":
        return best_width(name, sample, kernel, inputs)
    if isinstance(inputs.space, Sphere):
        raise ValueError(f"{asked} does not suit metric='haversine': use 'cv', or pass an angle")
    if rule == "isj":
        if d != 1:
            raise ValueError(f"{asked} needs one dimension, and the data has {d}")
        from flashkernels.kde._bandwidth import sheather_jones  # which imports much of SciPy

        return sheather_jones.width(asked, sample)

    if rule in MATRIX_RULES:
        if n <= d or not found.varies.all() or (matrix := _covariance_rule(rule, sample)) is None:
            raise ValueError(
                f"{asked} needs samples that span all {d} axes, and these (n_samples={n}) do not: "
                + (TRANSPOSE if n <= d else "drop constant or dependent axes, or use another rule")
            )
        frame_of(name, matrix, sample.data)  # which refuses one beyond float64's range
        return matrix

    return float(_rule_of_thumb(found, sample.size, d)[0])


def select_each(rule: str, data: Tensor, weights: Tensor | None, kernel: Kernel) -> Tensor:
    """(b,), for a finite batch (b, n, d). A rule of thumb takes all problems' axes at once."""
    require_choice("a batch's bandwidth", rule, [x for x in RULES if x not in MATRIX_RULES])
    (b, _, d), device = data.shape, data.device
    if b and weights is None and rule in ("silverman", "scott"):
        axes = data.transpose(0, 1).flatten(1)
        # With fewer queries than rows, a few rows of many axes are not taken for SciPy's layout.
        sample = _sample(read(axes, axes[1:], None, None, None), None)
        found = spreads.measure(sample, is_plain=True, is_robust=rule == "silverman")
        if found.varies.reshape(b, d).any(1).all():
            return torch.from_numpy(_rule_of_thumb(found, sample.size, d)).to(device)
    widths = []
    for number, x in enumerate(data):
        w = None if weights is None else weights[number]
        widths.append(
            select(f"in problem {number}, bandwidth", rule, read(x, x, w, None, None), kernel)
        )
    return torch.tensor(widths, dtype=torch.float64, device=device)


def _sample(inputs: Inputs, sample_size: float | None) -> Sample:
    data, log2 = inputs.data, inputs.weights.log2
    n = data.shape[0]
    if log2 is None:
        w, ones = _equal_weights(n, data.device)
    else:
        w = log2.exp2()
        data, w = data[w > 0], w[w > 0] / w.sum()
        ones = torch.ones_like(w)
    if sample_size is None:
        return Sample(data, w, ones, n if log2 is None else ties.effective_size(w))
    size = real_tensor("sample_size", sample_size)
    if size.ndim or not 2 <= float(size) < math.inf:
        raise ValueError(f"sample_size must be a finite number of 2 or more, not {sample_size!r}")
    return Sample(data, w, w * float(size), float(size))


@lru_cache(maxsize=16)
def _equal_weights(n: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """n shares and n ones, which take no memory. Most calls never read them."""
    share, one = torch.tensor([1 / n, 1], dtype=torch.float64, device="cpu").to(device)
    return share.expand(n), one.expand(n)


def _cut_open(sample: Sample, box: Box, is_robust: bool) -> Sample:
    """With each axis that wraps cut where that leaves the least variance, wherever its seam was.

    A cut after the k lowest values raises those by a period. Whole periods add next to no rounding.
    """
    data, periods = sample.data.clone(), box.high[box.wraps, None]
    values, order = ties.sorted_axes(box.wrapped(data)[:, box.wraps], sample)
    w = sample.w[order]
    if is_robust:  # or the cut would lie opposite a popular value, even through the others' peak
        w = w * ties.thinning(values, sample.copies[order])
        w = w / w.sum(1, keepdim=True)
    turns = values / periods
    moments = w * (turns - (w * turns).sum(1, keepdim=True))
    raised, moment = running_sums(w, 1) - w, running_sums(moments, 1) - moments
    added_variance = 2 * moment + raised * (1 - raised)
    lowest = values.gather(1, added_variance.argmin(1, keepdim=True))
    values = values.where(values >= lowest, values + periods) - periods * (lowest > periods / 2)
    data[:, box.wraps] = values.scatter(1, order, values).T.to(data.dtype)
    return sample._replace(data=data)


def _rule_of_thumb(found: Spreads, size: float, d: int) -> NDArray[np.float64]:
    """The width for each problem, whose `d` axes lie side by side among those measured."""
    varies, lengths, kept = found
    terms = (lengths * varies * kept * (size * kept) ** (-1 / (d + 4))).reshape(-1, d)
    widths: NDArray[np.float64] = (terms / kept.reshape(-1, d).sum(1, keepdims=True)).sum(1)
    return widths


def _covariance_rule(rule: str, sample: Sample) -> Tensor | None:
    """SciPy's matrix, on the CPU. None if the other axes explain one to within its rounding."""
    data, w, _, count = sample
    (deviations, units), d = spreads.deviations_from_mean(data, w), data.shape[1]
    last_bits = sample.eps * (w @ (data / units).abs())
    numbers = torch.vstack([(deviations.T * w) @ deviations / (1 - 1 / count), last_bits, units])
    moments, (least, unit) = np.split(numbers.cpu().numpy(), [d])
    covariance = (moments + moments.T) / 2
    if (factor := cholesky(covariance)) is None or (factor.diagonal() <= least).any():
        return None
    count *= (d + 2) / 4 if rule == "covariance_silverman" else 1
    with np.errstate(all="ignore"):
        return torch.from_numpy(covariance * count ** (-2 / (d + 4)) * np.outer(unit, unit))
