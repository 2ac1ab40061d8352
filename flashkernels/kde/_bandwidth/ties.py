"""Repeated values, which a bandwidth rule must not take for detail of the density.

A *level* is a value together with its copies. Three things make levels hard to read.

Rounding noise: 0.1 + 0.2 is one bit from 0.3. A difference of larger numbers, such as the interval
between two times, is much farther from its true value. Its size alone does not tell that from a
real spread. Its pattern does: the same few values come again and again, a *rounding step* apart.

A *popular* value, such as 0 for "none", has far more copies than the levels beside it.

Data that was recorded in tenths, say, lies on a *lattice*. Its copies are independent samples.
*Rare* levels, such as a few values that escaped the rounding, do not count as beside any other.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._runtime.arrays import running_sums

_LAST_BITS = 2  # values within this many of their type's eps are always the same value
_NEGLIGIBLE = 2.0**-32  # and so are those within this share of the usual span of an eighth of all
_MOST_STEPS = 4  # the noise on one value spans no more than this many of its largest step
_BINARY_STEP, _RELATIVE_STEP = 2.0**-10, 2.0**-16  # the largest rounding steps of each kind
_FINEST_READING = 2.0**-16  # the step of an instrument with 16 bits
_DECIMALS = 7  # a value with no more decimal places than this was recorded, and not computed
_BESIDE = 4  # the levels on either side with which a level's count is compared
_MANY_LEVELS = 16  # fewer may be evenly spaced by chance, and may differ steeply in their counts
_RARE = 8  # a rare level has this many times fewer copies than the typical one
NOTABLE = 32  # a level can distort a spread only with over one in this many of all copies


class Sample(NamedTuple):
    """The rows that have weight."""

    data: Tensor  # (n, d)
    w: Tensor  # positive, with a sum of 1
    copies: Tensor  # the observations that each row stands for: 1, unless the weights are counts
    size: float  # the n of the rules' formulas

    @property
    def eps(self) -> float:
        return torch.finfo(self.data.dtype).eps

    def rows(self, chosen: Tensor | slice) -> "Sample":
        return Sample(self.data[chosen], self.w[chosen], self.copies[chosen], self.size)


def effective_size(w: Tensor) -> float:
    return 1 / float(w.square().sum())


def distinct(sample: Sample, in_24_bits: bool = False) -> tuple[Sample, list[float] | None, Tensor]:
    """A row for each level, each axis's step on a lattice, and the share that thinning left each.

    Off a lattice, equal values are no coincidence, so they count as one heavier sample.
    `in_24_bits` also finds the copies that have passed through float32 or through text.
    """
    n, steps, kept = len(sample.data), None, torch.ones_like(sample.w)
    # Under about sqrt(n) copies of a value do no harm, and more would show among these rows.
    rows = np.random.default_rng(0).choice(n, min(n, 8 * math.isqrt(n)), replace=False)
    probe = sample.rows(torch.from_numpy(rows).to(kept.device))
    if n <= 4096 or sample.copies.max() > 1 or len(_levels(probe, in_24_bits).w) < len(rows):
        _, w, counts, _ = levels = _levels(sample, in_24_bits)
        sample, kept = _thinned(levels)
        may_be_rounded = counts.max() > 1.5 or (len(w) >= _MANY_LEVELS and w.min() < w.max())
        if may_be_rounded and (lattice := _lattice(sample)):
            rounded, steps = lattice
            sample, kept = _thinned(_levels(levels._replace(data=rounded), in_24_bits))
    size = sample.size if steps else min(sample.size, effective_size(sample.w))
    return sample._replace(size=size), steps, kept


def thinning(values: Tensor, copies: Tensor) -> Tensor:
    """The share of its weight that each `merged` value keeps, unless its level's loss is slight."""
    levels, so_far = _ranks(values), running_sums(copies, 1)
    ends = torch.zeros_like(so_far).scatter_reduce(1, levels, so_far, "amax")
    counts = pad(ends[:, : int(levels.max()) + 1], (1, 0)).diff().clamp(min=0).round()
    kept = _kept_shares(counts)
    return kept.where(NOTABLE * counts * (1 - kept) > so_far[:, -1:].round(), 1).gather(1, levels)


def sorted_axes(data: Tensor, sample: Sample) -> tuple[Tensor, Tensor]:
    """Some axes of the sample's rows, (n, axes), as `merged` values, (axes, n), and their order."""
    values, order = data.T.double().contiguous().sort(stable=True)
    return merged(values, sample.copies[order], sample.eps), order


def merged(values: Tensor, copies: Tensor, eps: float) -> Tensor:
    """Sorted rows, (axes, n), in which values that differ only by rounding are made equal.

    `eps` is that of the type in which they came. A *run* is a chain of rounding steps.
    """
    eighths = values[:, [k * (values.shape[1] - 1) // 8 for k in range(9)]]
    negligible = _NEGLIGIBLE * eighths.diff().sort().values[:, 2:3]
    starts = pad(~_rounding_steps(values, eps) & (values.diff() > negligible), (1, 0), value=True)
    run, steps = starts.cumsum(1).contiguous() - 1, pad(values.diff(), (1, 0)).where(~starts, 0)

    def over_run(terms: Tensor, reduction: str) -> Tensor:
        return terms.scatter_reduce(1, run, terms, reduction, include_self=False).gather(1, run)

    low = over_run(values, "amin")
    span, levels = over_run(values, "amax") - low, 1 + over_run((steps > 0).long(), "sum")
    repeats = over_run(copies.clamp(1, 1 << 20).round().long(), "sum") >= 2 * levels
    # Noise is a narrow run whose values repeat, or any narrow run where most runs are such.
    is_noise = span <= _MOST_STEPS * over_run(steps, "amax")
    is_noise &= repeats | _mostly(repeats & is_noise, span > 0)
    is_noise &= ~_are_readings(steps, span, levels, starts & is_noise & (span > 0))
    is_close = span <= negligible.maximum(_LAST_BITS * eps * low.abs())
    return low.where(is_close | is_noise, values)


def are_distinct(values: Tensor, eps: float) -> Tensor:
    """For sorted rows, (axes, n), of one copy each: true only where `merged` would change none."""
    low, high = values[:, 0].double(), values[:, -1].double()
    closest = (_NEGLIGIBLE * (high - low)).maximum(_LAST_BITS * eps * high.maximum(-low))
    return values.double().diff().amin(1) > closest


def _are_readings(steps: Tensor, span: Tensor, levels: Tensor, runs: Tensor) -> Tensor:
    """Whether an axis's `runs` are an instrument's readings, which are a power of two apart too.

    Noise makes a run at each true value, and seldom fills more than three places in a row.
    """
    step = steps.where(steps > 0, math.inf).amin(1, keepdim=True)
    is_coarse = (step >= _FINEST_READING) & (step.frexp().mantissa == 0.5)
    is_filled = (levels > 3) & (span == (levels - 1) * step)
    return is_coarse & ((runs.sum(1, keepdim=True) == 1) | _mostly(is_filled, runs))


def widest_run(size: NDArray[np.float64]) -> NDArray[np.float64]:
    """No wider range of values of this size is merged. Most data needs no closer look."""
    return _MOST_STEPS * np.maximum(_RELATIVE_STEP * size, _BINARY_STEP)


def _rounding_steps(values: Tensor, eps: float) -> Tensor:
    """Whether the step from each value to the next may be rounding."""
    steps, sizes = values.diff(), values.abs()[:, 1:].maximum(values.abs()[:, :-1])
    in_last_bits = steps <= _LAST_BITS * eps * sizes
    # Larger operands leave a few of their own last bits: a power of two times 1, 3, 5 or 7.
    is_binary = (steps <= _BINARY_STEP) & ((steps.frexp().mantissa * 8).frac() == 0)
    # Operands of several sizes also leave some other multiples, below the largest of those.
    is_below = (steps > 0) & (steps <= pad(steps.where(is_binary, 0), (1, 0)).amax(1, keepdim=True))
    is_binary |= is_below & _mostly(is_binary, is_below)
    # A change of unit hides that pattern, but the values are then no short decimals.
    shifted = values * 10**_DECIMALS
    is_computed = (shifted - shifted.round()).abs() > _LAST_BITS * eps * shifted.abs()
    is_rescaled = (steps <= _RELATIVE_STEP * sizes) & (is_computed[:, 1:] | is_computed[:, :-1])
    return in_last_bits | is_binary | is_rescaled


def _mostly(holds: Tensor, among: Tensor) -> Tensor:
    """For each axis, (axes, 1)."""
    return 2 * (holds & among).sum(1, keepdim=True) > among.sum(1, keepdim=True)


def _levels(sample: Sample, in_24_bits: bool) -> Sample:
    """The distinct rows without their noise, in order, each with the weight of all its copies."""
    values, order = sorted_axes(sample.data, sample)
    ranks, n = _ranks(values), values.shape[1]
    if in_24_bits:
        # On an axis far from 0, those would tell few levels apart, so they count from the median.
        quartiles = ranks[:, -1:] * ranks.new_tensor([1, 2, 3]) // 4
        low, median, high = values.gather(1, torch.searchsorted(ranks, quartiles)).split(1, 1)
        is_far = median.abs() > 1024 * (high - low)
        fractions, powers = (values - median * is_far).frexp()
        ranks = _ranks(fractions.float().double().ldexp(powers))
    ranks = order.scatter(1, order, ranks)
    levels = ranks[0]
    for axis in ranks[1:]:
        if levels.max() == n - 1:
            break
        levels = (levels * n + axis).unique(return_inverse=True)[1]
    members, lengths = levels.argsort(stable=True), levels.bincount()
    w, counts = (
        torch.segment_reduce(x[members], "sum", lengths=lengths) for x in (sample.w, sample.copies)
    )
    data = values.scatter(1, order, values).T[members[lengths.cumsum(0) - lengths]]
    return Sample(data.to(sample.data.dtype), w, counts, sample.size)


def _ranks(values: Tensor) -> Tensor:
    """Each sorted value's place among its axis's levels."""
    return pad(values.diff() > 0, (1, 0)).cumsum(1)


def _is_common(counts: Tensor) -> Tensor:
    """Which levels are not rare, for whole `counts`, (axes, levels).

    The typical count is that of the median copy's level. So that popular values cannot set it,
    the largest level is left out, and no other weighs more than a 16th of all.
    """
    ordered = pad(counts, (1, 0)).sort().values[:, :-1]
    so_far = running_sums(ordered.minimum(counts.sum(1, keepdim=True) / 16), 1)
    typical = ordered.gather(1, (2 * so_far < so_far[:, -1:]).sum(1, keepdim=True))
    return _RARE * counts > typical


def _thinned(levels: Sample) -> tuple[Sample, Tensor]:
    data, w, counts, size = levels
    kept = _kept_shares(counts[None])[0]
    return Sample(data, w * kept / (w @ kept), counts * kept, size * float(w @ kept)), kept


def _kept_shares(counts: Tensor) -> Tensor:
    """What thins each popular level to the count that those beside it allow, (axes, levels).

    Among many levels that is their third largest, so that popular neighbours are found too. Among
    few it is twice their largest. A popular level exceeds it by three standard deviations.
    """
    counts = counts.round()
    is_common = _is_common(counts)
    axis, level = (is_common & (counts > 4)).nonzero().T  # 4 is within chance of any count
    places = (is_common.cumsum(1) - 1).clamp(min=0)  # among the common levels
    common = torch.zeros_like(counts).scatter_reduce(1, places, counts, "amax")
    windows = pad(common, (_BESIDE, _BESIDE)).unfold(1, 2 * _BESIDE + 1, 1)
    nearby = windows[axis, places[axis, level]]
    nearby[:, _BESIDE] = 0
    largest, _, third = nearby.topk(3).values.T
    allowed = third.where(places[axis, -1] + 1 >= _MANY_LEVELS, 2 * largest).clamp(min=1)
    own, shares = counts[axis, level], torch.ones_like(counts)
    shares[axis, level] = (allowed / own).where(own > allowed + 3 * allowed.sqrt(), 1)
    return shares


def _lattice(levels: Sample) -> tuple[Tensor, list[float]] | None:
    """The data with its rare values rounded like the others, and each axis's step.

    None unless on every axis the usual gap between common values is also the smallest.
    """
    axes, steps = [], []
    for axis in levels.data.T:
        values, which = axis.double().cpu().unique(return_inverse=True)
        masses, counts = (which.bincount(x.cpu()) for x in (levels.w, levels.copies))
        is_common = _is_common(counts.round().clamp(min=1)[None])[0]
        common, masses = values[is_common], masses[is_common]
        if len(common) < 2:
            return None
        gaps, shares = common.diff().nan_to_num().numpy(), masses[1:].minimum(masses[:-1]).numpy()
        small, step = np.quantile(gaps, [0.1, 0.5], weights=shares, method="inverted_cdf").tolist()
        if step > 1.5 * small:
            return None
        nearest = common[torch.searchsorted(common[1:] / 2 + common[:-1] / 2, values)]
        rounded = nearest + ((values - nearest) / step).round() * step
        axes.append(rounded.where(rounded.isfinite(), values)[which])
        steps.append(step)
    return torch.stack(axes, 1).to(levels.data), steps
