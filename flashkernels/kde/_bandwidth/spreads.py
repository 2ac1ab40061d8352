"""How widely each axis's values spread.

The device reduces an axis to a few numbers, which the host reads in one wait. Only an axis that
those leave in doubt, as by repeated values, gets a closer look.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import require_finite, running_sums
from flashkernels.kde._bandwidth import ties
from flashkernels.kde._bandwidth.ties import Sample

_NO_WEIGHT = 2.0**-40  # samples with no more than this share between them make no axis vary
_DISTORTION = 0.1  # the share by which popular values may move an IQR before they are thinned
_SAFE_SPAN = 2.0**400  # from its inverse up to this, sums of squares stay in float64's range
_QUARTILES = np.array([0.25, 0.75])


class Spreads(NamedTuple):
    """For each axis."""

    varies: NDArray[np.bool_]  # whether its values differ by more than rounding
    lengths: NDArray[Any]  # the standard deviation, or Silverman's robust stand-in for it
    kept: NDArray[Any]  # the share of the weight that is left once popular values are thinned


@np.errstate(all="ignore")
def measure(sample: Sample, is_plain: bool, is_robust: bool) -> Spreads:
    """`is_plain` says that each row is one observation, and that all weigh the same."""
    data, (n, d) = sample.data, sample.data.shape
    if not is_robust:
        return Spreads(*_plain_spreads(sample, is_plain), np.ones(d))
    values, order = _sorted_axes(data, is_plain)
    numbers = values.index_select(1, _telling_ranks(n, data.device))
    if is_plain:
        numbers = torch.cat([numbers, _unweighted_deviations(values, 1)], 1)
    on_host, kept = numbers.double().cpu().numpy(), np.ones(d)
    quartiles, probes = on_host[:, :4], on_host[:, 4 : -1 if is_plain else None]
    tied = (probes[:, 1:] - probes[:, :-1] <= ties.widest_run(np.abs(probes[:, 1:]))).any(1)
    if (has_ties := tied.any()) and is_plain:  # few samples, or small ones, are close by chance
        tied &= ~ties.are_distinct(values, sample.eps).cpu().numpy()
        has_ties = tied.any()
    # An axis without ties varies, and a finite deviation shows that all of its values are finite.
    lengths = on_host[:, -1]
    is_ordinary = is_plain and 1 / _SAFE_SPAN < lengths.min() <= lengths.max() < _SAFE_SPAN
    if is_ordinary and not has_ties:
        varies = ~tied
    else:
        varies, lengths = _plain_spreads(sample, is_plain)
        if not varies.any():
            return Spreads(varies, lengths, kept)

    if order is None:
        below = quartiles[:, :2]
        ends = below + (quartiles[:, 2:] - below) * ((n - 1) / 4 % 1, 3 * (n - 1) / 4 % 1)
        ranges = ends[:, 1] - ends[:, 0]
    elif sample.copies.max() > 1:
        ranges, tied, has_ties = np.zeros(d), np.ones_like(tied), True
    else:
        w = sample.w[order]
        ranges = _interquartile_ranges(values.double(), w, w).cpu().numpy()
    if has_ties:
        rows = torch.arange(n, device=data.device)[None] if order is None else order[tied]
        found = _despite_ties(values[tied].double(), rows.expand(int(tied.sum()), n), sample)
        lengths[tied], ranges[tied], kept[tied] = found.cpu().numpy()
    lengths = np.minimum(lengths, ranges / 1.34, out=lengths, where=ranges > 0)
    return Spreads(varies, 0.9 * lengths, kept)


def _plain_spreads(sample: Sample, is_plain: bool) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Whether each axis varies, and its standard deviation."""
    data, w = sample.data, sample.w
    heavy = sample if is_plain else sample.rows(w > _NO_WEIGHT / len(w))
    deviations = _unweighted_deviations(data, 0)[0] if is_plain else _standard_deviations(data, w)
    low, high, lengths = on_host = (
        torch.stack([*heavy.data.aminmax(dim=0), deviations]).cpu().numpy()
    )
    if not np.isfinite(on_host[:2]).all():
        require_finite("data", data)
    varies, span = low < high, high - low
    if is_plain and varies[(span < 1 / _SAFE_SPAN) | (span > _SAFE_SPAN)].any():
        lengths = _standard_deviations(data, w).cpu().numpy()
    if (doubtful := varies & (span <= ties.widest_run(np.maximum(high, -low)))).any():
        merged, _ = ties.sorted_axes(heavy.data[:, doubtful], heavy)
        varies[doubtful] = (merged[:, 0] < merged[:, -1]).cpu().numpy()
    return varies, lengths


def deviations_from_mean(data: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """Those, and each axis's unit for them: a power of two at which no square overflows."""
    units = data.abs().amax(0).double().log2().floor().clamp(-1022, 1023).exp2()
    deviations = data / units
    for _ in range(2):  # the second time for the first mean's rounding
        deviations -= _means(deviations, w)
    return deviations, units


def _sorted_axes(data: Tensor, is_plain: bool) -> tuple[Tensor, Tensor | None]:
    """(axes, n), and the rows that they came from, unless all rows are alike."""
    if is_plain and data.is_cpu:  # NumPy finds no order, and is many times faster for it
        return torch.from_numpy(np.sort(np.ascontiguousarray(data.numpy().T))), None
    values, order = data.T.contiguous().sort(stable=True)
    return values, None if is_plain else order


def _unweighted_deviations(values: Tensor, dim: int) -> Tensor:
    """Standard deviations. Float64 has no digits to spare, so any offset comes off first."""
    wide = values - values.narrow(dim, 0, 1) if values.dtype == torch.float64 else values.double()
    return wide.std(dim, correction=0, keepdim=True)


@lru_cache(maxsize=16)
def _telling_ranks(n: int, device: torch.device) -> Tensor:
    """The ranks below the quartiles, those above, and probes of which a notable level holds two."""
    below = (_QUARTILES * (n - 1)).astype(np.int64)
    probes = np.arange(0, n, n // (2 * ties.NOTABLE) or 1)
    ranks = np.concatenate([below, np.minimum(below + 1, n - 1), probes])
    return torch.from_numpy(ranks).to(device)


def _despite_ties(values: Tensor, rows: Tensor, sample: Sample) -> Tensor:
    """The standard deviations, the interquartile ranges and the weight kept, for sorted axes.

    An axis keeps all of its weight, unless to thin the popular values moves the range.
    """
    copies, w = sample.copies[rows], sample.w[rows]
    values, w_of_one = ties.merged(values, copies, sample.eps), w / copies.clamp(min=1)
    shares = ties.thinning(values, copies)
    plain, thinned = (_interquartile_ranges(values, w * x, w_of_one * x) for x in (1, shares))
    is_distorted = (plain - thinned).abs() > _DISTORTION * thinned
    w = w * shares.where(is_distorted[:, None], 1)
    kept = w.sum(1)
    deviations = _standard_deviations(values.T, w.T / kept)
    return torch.stack([deviations, thinned.where(is_distorted, plain), kept])


def _means(values: Tensor, w: Tensor) -> Tensor:
    """For each axis, with a weight for each row or for each entry."""
    return w @ values if w.ndim == 1 else (w * values).sum(0)


def _standard_deviations(data: Tensor, w: Tensor) -> Tensor:
    deviations, units = deviations_from_mean(data, w)
    return _means(deviations.square(), w).sqrt() * units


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
