"""Repeated values, which a bandwidth rule must not take for detail of the density.

A *level* is a value together with its copies. Three things make levels hard to read.

Rounding noise: 0.1 + 0.2 is one bit from 0.3. A difference of larger numbers, such as the interval
between two times, is much farther from its true value. Its size alone does not tell that from a
real spread. Its pattern does: the same few values come again and again, a *rounding step* apart.

A *popular* value, such as 0 for "none", has far more copies than the levels beside it.

Data that was recorded in tenths, say, lies on a *lattice*. Its copies are independent samples.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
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
_CHANCE = 2.83  # the standard deviations by which a count may exceed theirs
_FEWEST_ON_A_LATTICE = 16  # unless values repeat, since fewer may be evenly spaced by chance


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


def distinct(sample: Sample, *, in_24_bits: bool = False) -> tuple[Sample, list[float] | None]:
    """One row for each level, with popular ones thinned, and each axis's step on a lattice.

    Off a lattice, equal values are no coincidence, so they count as one heavier sample.
    `in_24_bits` also finds the copies that have passed through float32 or through text.
    """
    n = len(sample.data)
    if n > 4096 and sample.copies.max() <= 1:
        # Under about sqrt(n) copies of a value do no harm, and more would show among these rows.
        rows = np.random.default_rng(0).choice(n, 8 * math.isqrt(n), replace=False)
        probe = sample.rows(torch.from_numpy(rows).to(sample.w.device))
        if _levels(probe, in_24_bits)[1].max() == len(rows) - 1:
            return sample._replace(size=min(sample.size, effective_size(sample.w))), None
    data, levels = _levels(sample, in_24_bits)
    members, lengths = levels.argsort(stable=True), levels.bincount()
    w, counts = (
        torch.segment_reduce(x[members], "sum", lengths=lengths) for x in (sample.w, sample.copies)
    )
    kept = _kept_shares(counts[None], 1)[0]
    data, total = data[members[lengths.cumsum(0) - lengths]], float(w @ kept)
    w, size, steps = w * kept / total, sample.size * total, None
    if counts.max() > 1.5 or (len(w) >= _FEWEST_ON_A_LATTICE and w.min() < w.max()):
        steps = _lattice(data, w)
    return Sample(data, w, counts * kept, size if steps else min(size, effective_size(w))), steps


def thinning(values: Tensor, copies: Tensor) -> Tensor:
    """The share of its weight that each of some `merged` values keeps in a measure of spread.

    That is 1, unless its level has over a 32nd of all copies and over twice those beside it.
    """
    levels = pad(values.diff() > 0, (1, 0)).cumsum(1)
    so_far = running_sums(copies, 1)
    ends = torch.zeros_like(so_far).scatter_reduce(1, levels, so_far, "amax")
    counts = pad(ends, (1, 0)).diff().clamp(min=0)
    return _kept_shares(counts, 2).where(counts > so_far[:, -1:] / 31.99, 1).gather(1, levels)


def merged(values: Tensor, copies: Tensor, eps: float) -> Tensor:
    """Sorted rows, (axes, n), in which values that differ only by rounding are made equal.

    `eps` is that of the type in which they came. A *run* is a chain of rounding steps.
    """
    eighths = values[:, [k * (values.shape[1] - 1) // 8 for k in range(9)]]
    negligible = _NEGLIGIBLE * eighths.diff().sort().values[:, 2:3]
    steps = pad(values.diff(), (1, 0))
    is_link = pad(_rounding_steps(values, eps) | (steps[:, 1:] <= negligible), (1, 0))
    run, is_step = (~is_link).cumsum(1).contiguous() - 1, is_link & (steps > 0)

    def over_run(terms: Tensor, reduction: str) -> Tensor:
        return terms.scatter_reduce(1, run, terms, reduction, include_self=False).gather(1, run)

    low, high = over_run(values, "amin"), over_run(values, "amax")
    count = over_run(copies.clamp(1, 1 << 20).round().long(), "sum")
    repeats = count >= 2 * (1 + over_run(is_step.long(), "sum"))
    is_narrow = high - low <= _MOST_STEPS * over_run(steps.where(is_link, 0), "amax")
    is_noise = is_narrow & (repeats | _mostly(repeats & is_narrow, low < high))
    # An instrument's readings are a power of two apart as well. But they make one run of coarse
    # steps, where noise makes a run at each of the true values.
    finest = over_run(steps.where(is_step, math.inf), "amin")
    is_alone = (is_noise & ~is_link & (low < high)).sum(1, keepdim=True) == 1
    is_noise &= ~(is_alone & (finest >= _FINEST_READING) & (finest.frexp().mantissa == 0.5))
    is_close = high - low <= negligible.maximum(_LAST_BITS * eps * low.abs())
    return low.where(is_close | is_noise, values)


def widest_run(size: Tensor) -> Tensor:
    """No wider range of values of this size is merged. Most data needs no closer look."""
    return _MOST_STEPS * (_RELATIVE_STEP * size).clamp(min=_BINARY_STEP)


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


def _levels(sample: Sample, in_24_bits: bool) -> tuple[Tensor, Tensor]:
    """The data without its noise, and each row's place among the distinct ones, once sorted."""
    values, order = sample.data.T.double().contiguous().sort()
    keys = values = merged(values, sample.copies[order], sample.eps)
    n = values.shape[1]
    if in_24_bits:
        # On an axis far from 0, those would tell few samples apart, so they count from the median.
        low, median, high = (values[:, [k * (n - 1) // 4]] for k in (1, 2, 3))
        fractions, powers = (values - median * (median.abs() > 1024 * (high - low))).frexp()
        keys = fractions.float().double().ldexp(powers)
    ranks = order.scatter(1, order, pad(keys.diff() > 0, (1, 0)).cumsum(1))
    levels = ranks[0]
    for axis in ranks[1:]:
        if levels.max() == n - 1:
            break
        levels = (levels * n + axis).unique(return_inverse=True)[1]
    return values.scatter(1, order, values).T.to(sample.data.dtype), levels


def _kept_shares(counts: Tensor, times: float) -> Tensor:
    """What thins each popular level to `times` the count beside it, for (axes, levels) in order.

    That count is the largest nearby. Among many levels it is the second or the third largest,
    so that popular values which are next to each other are found too. Zeros pad a short axis.
    """
    axis, level = (counts > times + _CHANCE).nonzero().T
    nearby = pad(counts, (_BESIDE, _BESIDE)).unfold(1, 2 * _BESIDE + 1, 1)[axis, level]
    nearby[:, _BESIDE] = 0
    rank = ((counts > 0).sum(1) // 16 + 1).clamp(max=3)[axis, None]
    usual = nearby.topk(3).values.gather(1, rank - 1)[:, 0]
    own, usual = counts[axis, level], usual.clamp(min=1).where(usual > 0, math.inf)
    shares = torch.ones_like(counts)
    shares[axis, level] = (times * usual / own).where(
        own > times * usual + _CHANCE * usual.sqrt(), 1
    )
    return shares


def _lattice(data: Tensor, w: Tensor) -> list[float] | None:
    """Each axis's step, if on all of them the usual gap between values is also the smallest."""
    steps, weights = [], w.cpu().numpy()
    for axis in data.T:
        values, which = np.unique(axis.double().cpu().numpy(), return_inverse=True)
        if len(values) < 2:
            return None
        masses = np.bincount(which, weights)
        shares = np.minimum(masses[1:], masses[:-1])
        small, usual = np.quantile(
            np.diff(values), [0.1, 0.5], weights=shares, method="inverted_cdf"
        )
        if usual > 1.5 * small:
            return None
        steps.append(float(usual))
    return steps
