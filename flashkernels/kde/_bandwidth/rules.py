"""Bandwidths that are chosen from the data."""

import math

import torch
from torch import Tensor

from flashkernels._pairs.sums.shapes import Kernel
from flashkernels._runtime.arrays import real_tensor, require_finite, running_sums
from flashkernels._runtime.options import require_choice
from flashkernels.kde._bandwidth import ties
from flashkernels.kde._bandwidth.cross_validation import best_width
from flashkernels.kde._bandwidth.forms import Bandwidth, Frame, cholesky, frame_of
from flashkernels.kde._bandwidth.ties import Sample
from flashkernels.kde._inputs import TRANSPOSE, Inputs, read
from flashkernels.kde._spaces.shapes import Box, Sphere

MATRIX_RULES = ("covariance", "covariance_silverman")
RULES = ("silverman", "scott", "cv", "isj", *MATRIX_RULES)
_ROBUST_RULES = ("silverman", "cv", "isj")  # the others are defined by the plain moments

_NO_WEIGHT = 2.0**-40  # samples with no more than this share between them make no axis vary
_DISTORTION = 0.1  # the share by which popular values may move an IQR before they are thinned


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
    require_choice(name, rule, RULES)
    require_finite("data", inputs.data)
    sample, asked = _sample(inputs, sample_size), f"{name}={rule!r}"
    if isinstance(inputs.space, Box) and inputs.space.wraps.any():
        sample = _cut_open(sample, inputs.space, rule in _ROBUST_RULES)
    n, d = sample.data.shape
    is_weighted = inputs.weights.log2 is not None
    varies = _varying_axes(sample.rows(sample.w > _NO_WEIGHT / n) if is_weighted else sample)
    if not varies.any():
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
        if n <= d or not varies.all() or (matrix := _covariance_rule(rule, sample)) is None:
            raise ValueError(
                f"{asked} needs samples that span all {d} axes, and these (n_samples={n}) do not: "
                + (TRANSPOSE if n <= d else "drop constant or dependent axes, or use another rule")
            )
        frame_of(name, matrix, sample.data)  # which refuses one beyond float64's range
        return matrix

    return float(_rule_of_thumb(rule, sample, varies, d))


def select_each(rule: str, data: Tensor, log_weights: Tensor | None, kernel: Kernel) -> Tensor:
    """(b,), for a finite batch (b, n, d). A rule of thumb takes all problems' axes at once."""
    require_choice("a batch's bandwidth", rule, [x for x in RULES if x not in MATRIX_RULES])
    (b, _, d), device = data.shape, data.device
    if b and log_weights is None and rule in ("silverman", "scott"):
        axes = data.transpose(0, 1).flatten(1)
        # With fewer queries than rows, a few rows of many axes are not taken for SciPy's layout.
        sample = _sample(read(axes, axes[1:], None, None, None), None)
        varies = _varying_axes(sample)
        if varies.view(b, d).any(1).all():
            return _rule_of_thumb(rule, sample, varies, d)
    widths = []
    for number, x in enumerate(data):
        weights = None if log_weights is None else log_weights[number].detach().exp()
        widths.append(
            select(f"in problem {number}, bandwidth", rule, read(x, x, weights, None, None), kernel)
        )
    return torch.tensor(widths, dtype=torch.float64, device=device)


def _sample(inputs: Inputs, sample_size: float | None) -> Sample:
    data, log2 = inputs.data, inputs.weights.log2
    w = data.new_ones(len(data), dtype=torch.float64) if log2 is None else log2.exp2()
    if log2 is not None:
        data, w = data[w > 0], w[w > 0]
    w = w / w.sum()
    if sample_size is None:
        return Sample(data, w, torch.ones_like(w), ties.effective_size(w))
    size = real_tensor("sample_size", sample_size)
    if size.ndim or not 2 <= float(size) < math.inf:
        raise ValueError(f"sample_size must be a finite number of 2 or more, not {sample_size!r}")
    return Sample(data, w, w * float(size), float(size))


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


def _rule_of_thumb(rule: str, sample: Sample, varies: Tensor, d: int) -> Tensor:
    """The width for each problem, whose `d` axes lie side by side among the sample's."""
    spreads = _standard_deviations(sample.data, sample.w)
    kept = torch.ones_like(spreads)
    if rule == "silverman":
        spreads, kept = _robust_spreads(sample, spreads)
    widths = (spreads * varies * (sample.size * kept) ** (-1 / (d + 4))).view(-1, d)
    kept = kept.view(-1, d)
    return (widths * (kept / kept.sum(1, keepdim=True))).sum(1)


def _robust_spreads(sample: Sample, deviations: Tensor) -> tuple[Tensor, Tensor]:
    """Silverman's for each axis, and the weight that it keeps.

    That is all of it, unless to thin the popular values moves the interquartile range.
    """
    values, order = sample.data.T.contiguous().sort(stable=True)
    values, w, kept = values.double(), sample.w[order], torch.ones_like(deviations)
    are_counts = bool(sample.copies.max() > 1)
    w_of_one = (sample.w / sample.copies.clamp(min=1))[order] if are_counts else w
    ranges = _interquartile_ranges(values, w, w_of_one)
    # A notable level would hold two of these probes, so only some axes need a closer look.
    probes = values[:, :: values.shape[1] // (2 * ties.NOTABLE) or 1]
    tied = (probes.diff() <= ties.widest_run(probes[:, 1:].abs())).any(1) | are_counts
    if tied.any():
        copies, w, w_of_one = sample.copies[order[tied]], w[tied], w_of_one[tied]
        values = ties.merged(values[tied], copies, sample.eps)
        shares = ties.thinning(values, copies)
        plain, thinned = (_interquartile_ranges(values, w * x, w_of_one * x) for x in (1, shares))
        is_distorted = (plain - thinned).abs() > _DISTORTION * thinned
        w = w * shares.where(is_distorted[:, None], 1)
        ranges[tied], kept[tied] = thinned.where(is_distorted, plain), w.sum(1)
        deviations[tied] = _standard_deviations(values.T, (w / kept[tied, None]).T)
    return 0.9 * deviations.minimum(ranges / 1.34).where(ranges > 0, deviations), kept


def _varying_axes(sample: Sample) -> Tensor:
    """For each axis, whether its values differ by more than rounding."""
    low, high = (end.double() for end in sample.data.aminmax(dim=0))
    varies = low < high
    doubtful = varies & (high - low <= ties.widest_run(high.maximum(-low)))
    if doubtful.any():
        values, _ = ties.sorted_axes(sample.data[:, doubtful], sample)
        varies[doubtful] = values[:, 0] < values[:, -1]
    return varies


def _means(values: Tensor, w: Tensor) -> Tensor:
    """For each axis, with a weight for each row or for each entry."""
    return w @ values if w.ndim == 1 else (w * values).sum(0)


def _deviations(data: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """From the mean, and each axis's unit for them: a power of two at which no square overflows."""
    units = data.abs().amax(0).double().log2().floor().clamp(-1022, 1023).exp2()
    deviations = data / units
    for _ in range(2):  # the second time for the first mean's rounding
        deviations -= _means(deviations, w)
    return deviations, units


def _standard_deviations(data: Tensor, w: Tensor) -> Tensor:
    deviations, units = _deviations(data, w)
    return _means(deviations.square(), w).sqrt() * units


def _covariance_rule(rule: str, sample: Sample) -> Tensor | None:
    """SciPy's matrix, on the CPU. None if the other axes explain one to within its rounding."""
    data, w, _, count = sample
    (deviations, units), d = _deviations(data, w), data.shape[1]
    covariance = ((deviations.T * w) @ deviations / (1 - 1 / count)).cpu()
    covariance = (covariance + covariance.T) / 2
    factor = cholesky("the covariance", covariance) if covariance.isfinite().all() else None
    last_bits = sample.eps * (w @ (data / units).abs()).cpu()
    if factor is None or (factor.diag() <= last_bits).any():
        return None
    count *= (d + 2) / 4 if rule == "covariance_silverman" else 1
    return covariance * count ** (-2 / (d + 4)) * units.outer(units).cpu()


def _interquartile_ranges(values: Tensor, w: Tensor, w_of_one: Tensor) -> Tensor:
    """For sorted rows. With equal weights, or counts, the quartiles are NumPy's.

    An observation's rank is the middle of its weight, `w_of_one`. A value that stands for several
    has all the ranks from its first observation's to its last's.
    """
    last = running_sums(w, 1) - w_of_one / 2
    first = (last - (w - w_of_one)).contiguous()
    quartiles = first[:, :1].lerp(last[:, -1:], w.new_tensor([0.25, 0.75]))
    above = torch.searchsorted(first, quartiles).clamp(1, w.shape[1] - 1)
    before, after = last.gather(1, above - 1), first.gather(1, above)
    fractions = ((quartiles - before) / (after - before)).nan_to_num().clamp(0, 1)
    low, high = values.gather(1, above - 1).lerp(values.gather(1, above), fractions).unbind(1)
    return high - low
