"""Bandwidths that are chosen from the data."""

import torch
from torch import Tensor

from flashkernels._pairs.sums.shapes import Kernel
from flashkernels._runtime.arrays import require_finite, running_sums
from flashkernels._runtime.options import require_choice
from flashkernels.kde import _ties
from flashkernels.kde._bandwidth import Bandwidth, Frame, cholesky, frame_of
from flashkernels.kde._cross_validation import best_width
from flashkernels.kde._inputs import Inputs, read
from flashkernels.kde._spaces import Box, Sphere

MATRIX_RULES = ("covariance", "covariance_silverman")
RULES = ("silverman", "scott", "cv", "isj", *MATRIX_RULES)

_NO_WEIGHT = 2.0**-40  # samples with no more than this share between them make no axis vary
_TRANSPOSE = "rows are samples, so transpose data that is laid out as SciPy's, (d, n)"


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
    data, log2, asked = inputs.data, inputs.weights.log2, f"{name}={rule!r}"
    require_finite("data", data)
    if isinstance(inputs.space, Box) and inputs.space.wraps.any():
        data = inputs.space.wrapped(data) if rule == "cv" else inputs.space.cut_open(data)
        data = data.to(inputs.data.dtype)
    w = data.new_ones(len(data), dtype=torch.float64) if log2 is None else log2.exp2()
    if log2 is not None:
        data, w = data[w > 0], w[w > 0]
    (n, d), w = data.shape, w / w.sum()
    varies = _varying_axes(data[w > _NO_WEIGHT / n] if log2 is not None else data)
    if not varies.any():
        raise ValueError(
            f"{asked} needs samples that differ, and these (n_samples={n}) are all the same point, "
            "apart from rounding and from samples of next to no weight: pass a number"
        )
    if rule == "cv":
        return best_width(name, data, w, kernel, inputs)
    if isinstance(inputs.space, Sphere):
        raise ValueError(f"{asked} does not suit metric='haversine': use 'cv', or pass an angle")
    if rule == "isj":
        if d != 1:
            raise ValueError(f"{asked} needs one dimension, and the data has {d}")
        from flashkernels.kde import _sheather_jones  # which imports much of SciPy

        return _sheather_jones.width(asked, data[:, 0].double().cpu().numpy(), w.cpu().numpy())

    if rule in MATRIX_RULES:
        if n <= d or not varies.all() or (matrix := _covariance_rule(rule, data, w)) is None:
            raise ValueError(
                f"{asked} needs samples that span all {d} axes, and these (n_samples={n}) do not: "
                + (_TRANSPOSE if n <= d else "drop constant or dependent axes, or use another rule")
            )
        frame_of(name, matrix, data)  # which refuses one beyond float64's range
        return matrix

    return float((_spreads(rule, data, w, varies) / d).sum()) * _effective_count(w) ** (
        -1 / (d + 4)
    )


def select_each(rule: str, data: Tensor, log_weights: Tensor | None, kernel: Kernel) -> Tensor:
    """(b,), for a finite batch (b, n, d). A rule of thumb takes all problems' axes at once."""
    require_choice("a batch's bandwidth", rule, [x for x in RULES if x not in MATRIX_RULES])
    (b, n, d), device = data.shape, data.device
    if b and log_weights is None and rule in ("silverman", "scott"):
        axes = data.transpose(0, 1).flatten(1)
        axes = read(axes, axes, None, None, None).data
        varies, w = _varying_axes(axes), axes.new_full((n,), 1 / n, dtype=torch.float64)
        if varies.view(b, d).any(1).all():
            return (_spreads(rule, axes, w, varies) / d).view(b, d).sum(1) * n ** (-1 / (d + 4))
    widths = []
    for number, x in enumerate(data):
        weights = None if log_weights is None else log_weights[number].detach().exp()
        widths.append(
            select(f"in problem {number}, bandwidth", rule, read(x, x, weights, None, None), kernel)
        )
    return torch.tensor(widths, dtype=torch.float64, device=device)


def _spreads(rule: str, data: Tensor, w: Tensor, varies: Tensor) -> Tensor:
    deviations, units = _deviations(data, w)
    spread = (w @ deviations.square()).sqrt() * units * varies
    if rule == "silverman":
        robust = _interquartile_range(data, w) / 1.34
        spread = 0.9 * torch.where(robust > 0, spread.minimum(robust), spread)
    return spread


def _varying_axes(data: Tensor) -> Tensor:
    """For each axis, whether its values differ by more than rounding."""
    low, high = (end.double() for end in data.aminmax(dim=0))
    varies = low < high
    doubtful = varies & (high - low <= _ties.widest_run(high.maximum(-low)))
    if doubtful.any():
        values = data.T[doubtful].double().sort().values
        values = _ties.merged(values, torch.finfo(data.dtype).eps)
        varies[doubtful] = values[:, 0] < values[:, -1]
    return varies


def _effective_count(w: Tensor) -> float:
    return 1 / float(w.square().sum())


def _deviations(data: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """From the mean, and each axis's unit for them: a power of two at which no square overflows."""
    units = data.abs().amax(0).double().log2().floor().clamp(-1022, 1023).exp2()
    deviations = data / units
    for _ in range(2):  # the second time for the first mean's rounding
        deviations -= w @ deviations
    return deviations, units


def _covariance_rule(rule: str, data: Tensor, w: Tensor) -> Tensor | None:
    """SciPy's matrix, on the CPU. None if the other axes explain one to within its rounding."""
    (deviations, units), count, d = _deviations(data, w), _effective_count(w), data.shape[1]
    covariance = ((deviations.T * w) @ deviations / (1 - 1 / count)).cpu()
    covariance = (covariance + covariance.T) / 2
    factor = cholesky("the covariance", covariance) if covariance.isfinite().all() else None
    last_bits = torch.finfo(data.dtype).eps * (w @ (data / units).abs()).cpu()
    if factor is None or (factor.diag() <= last_bits).any():
        return None
    count *= (d + 2) / 4 if rule == "covariance_silverman" else 1
    return covariance * count ** (-2 / (d + 4)) * units.outer(units).cpu()


def _interquartile_range(data: Tensor, w: Tensor) -> Tensor:
    """For each axis, or 0 if it is only rounding. With equal weights, quartiles are NumPy's."""
    values, order = data.T.contiguous().sort(stable=True)
    values, ranks = values.double(), running_sums(w[order], 1) - w[order] / 2
    ranks = (ranks - ranks[:, :1]) / (ranks[:, -1:] - ranks[:, :1])
    quartiles = ranks.new_tensor([0.25, 0.75]).repeat(len(ranks), 1)
    above = torch.searchsorted(ranks.contiguous(), quartiles)
    before, after = ranks.gather(1, above - 1), ranks.gather(1, above)
    fractions = (quartiles - before) / (after - before)
    low, high = values.gather(1, above - 1).lerp(values.gather(1, above), fractions).unbind(1)
    ranges = high - low
    doubtful = (ranges > 0) & (ranges <= _ties.widest_run(high.maximum(-low)))
    if doubtful.any():
        levels, places = (
            _ties.merged(values[doubtful], torch.finfo(data.dtype).eps),
            above[doubtful],
        )
        ends = levels.gather(1, places - 1).lerp(levels.gather(1, places), fractions[doubtful])
        ranges[doubtful] *= ends[:, 0] < ends[:, 1]
    return ranges
