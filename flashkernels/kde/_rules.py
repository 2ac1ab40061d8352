"""Bandwidths that are chosen from the data."""

import warnings

import torch
from torch import Tensor

from flashkernels._runtime.arrays import require_finite
from flashkernels._runtime.options import require_choice
from flashkernels.kde._bandwidth import Bandwidth, Frame, cholesky, frame_of
from flashkernels.kde._cross_validation import best_width
from flashkernels.kde._inputs import Inputs
from flashkernels.kde._kernels import Kernel

MATRIX_RULES = ("covariance", "covariance_silverman")
RULES = ("silverman", "scott", "cv", *MATRIX_RULES)


def resolve(
    inputs: Inputs, value: Bandwidth, kernel: Kernel = "gaussian", name: str = "bandwidth"
) -> Frame:
    """Check the argument `name`, and apply it if it is a rule."""
    if isinstance(value, str):
        value = select(name, value, inputs, kernel)
    return frame_of(name, value, inputs.data)


def select(name: str, rule: str, inputs: Inputs, kernel: Kernel) -> float | Tensor:
    """The number, or the matrix on the CPU, that `rule` gives."""
    require_choice(name, rule, RULES)
    data, log2 = inputs.data, inputs.weights.log2
    require_finite("data", data)
    n, d = data.shape
    w = data.new_ones(n, dtype=torch.float64) if log2 is None else log2.exp2()
    x, w = data[w > 0].double(), w[w > 0] / w.sum()
    # From the first sample, a constant axis is exactly 0; scaled, no square overflows.
    x = x - x[0]
    extent = float(x.abs().max())
    if extent == 0:
        raise ValueError(
            f"{name}={rule!r} needs samples that differ, and these (n_samples={len(x)}) are all "
            "the same point: pass a number"
        )
    x /= extent
    if rule == "cv":
        diameter = extent * float((x.amax(0) - x.amin(0)).norm())
        width = best_width(name, inputs._replace(queries=data), kernel, diameter)
        gaps = x.sort(0).values.diff(dim=0)
        if (gaps == 0).any() and width < extent * float(gaps[gaps > 0].min()) / 3:
            warnings.warn(
                f"{name}='cv' chose {width:.3g}, which is finer than the data's rounding and only "
                "describes its copies: add noise as wide as the rounding, or use another rule",
                RuntimeWarning,
                stacklevel=2,
            )
        return width

    size, deviations = 1 / float(w.square().sum()), x - w @ x
    if rule in MATRIX_RULES:
        count = size * (d + 2) / 4 if rule == "covariance_silverman" else size
        covariance = ((deviations.T * w) @ deviations / (1 - 1 / size)).cpu()
        factor = cholesky(name, covariance) if covariance.isfinite().all() else None
        rounding = torch.finfo(data.dtype).eps * data.abs().mean(0).cpu()
        if factor is None or (factor.diag() * extent <= rounding).any():
            raise ValueError(
                f"{name}={rule!r} needs samples that span all {d} axes, and these "
                f"(n_samples={len(x)}) do not: drop constant or dependent axes, or use another rule"
            )
        return (covariance + covariance.T) * (count ** (-2 / (d + 4)) / 2) * extent * extent
    spread = (w @ deviations.square()).sqrt()
    if rule == "silverman":
        robust = _interquartile_range(x, w) / 1.34
        spread = 0.9 * torch.where(robust > 0, spread.minimum(robust), spread)
    return extent * float(spread.mean()) * size ** (-1 / (d + 4))


def _interquartile_range(x: Tensor, w: Tensor) -> Tensor:
    """For each axis. With equal weights, the quartiles are NumPy's linear ones."""
    values, order = x.T.contiguous().sort(stable=True)
    ranks = w[order].cumsum(1) - w[order] / 2
    ranks = (ranks - ranks[:, :1]) / (ranks[:, -1:] - ranks[:, :1])
    quartiles = ranks.new_tensor([0.25, 0.75]).repeat(len(ranks), 1)
    above = torch.searchsorted(ranks, quartiles)
    low, high = ranks.gather(1, above - 1), ranks.gather(1, above)
    ends = values.gather(1, above - 1).lerp(
        values.gather(1, above), (quartiles - low) / (high - low)
    )
    return ends[:, 1] - ends[:, 0]
