"""The schedule that sorts the points into tiles, and visits only the tiles that can matter.

All that a query skips is at most `bounds.skipped_share` of its own sum. So each sum is first
bounded from below: by the query's own term if it is a sample, and else by a sum over one sample of
each tile, which is the same problem on fewer points.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums import bounds
from flashkernels._pairs.sums.problem import CENTRE_ROWS, LogDensity, Problem, Sums
from flashkernels._pairs.sums.shapes import COMPACT
from flashkernels._pairs.sums.tiers import Tier
from flashkernels._pairs.sums.visits import Visits, lister_for
from flashkernels._pairs.tile_tree import Axes, Sketch, by_tile, sketched

_FEWEST_TILES = 4  # no more than these are all visited, for a lower bound
_STRAGGLER_COST = 4  # of a pair for a query that the first tier left, over that of a listed pair
_FEWEST_SERVED = 0.8  # the share of tiles that must suit a tier with one centre for them all


@dataclass
class KeptOrder:
    """The samples' sorted order, for later calls on them. Any order gives the right sums."""

    order: Tensor | None = None


class _Extent(NamedTuple):
    """What is known before the sweep, on the host. Distances are in the units of `Sums.radius`."""

    least: Tensor  # for each tile of queries: a lower bound on their log-sums
    radius: Tensor  # their largest distance from the one centre
    local_radius: Tensor  # and that from the tile's own
    farthest: float  # of all points, from the one centre


def sums(
    problem: Problem,
    tiers: Sequence[Tier],
    share: float,
    axes: Axes,
    kept: KeptOrder,
    most_pairs: float,
    by_all_pairs: Callable[[Problem], Sums],
) -> Sums | None:
    """For an unfinished problem with finite points, each query skipping this share of its sum.

    It is None if the lists turn out to hold over `most_pairs`.
    """
    data, axes = problem.data, axes.to(problem.data.device)
    samples, sort = sketched(data, axes), lister_for(data.device).sort
    order = kept.order
    if order is None or order.device != data.device or len(order) != len(data):
        order = kept.order = sort(samples.points)
    ordered, samples = problem.over(order), samples.only(order)
    if problem.queries is data or (
        problem.queries.dtype == data.dtype and problem.queries.equal(data)
    ):
        ordered, queries = ordered.only(order)._replace(queries=ordered.data), samples
    else:
        queries = sketched(problem.queries, axes)
        order = sort(queries.points)
        ordered, queries = ordered.only(order), queries.only(order)

    least = _least_log_sums(ordered, samples, queries, tiers[-1])
    floors = least + math.log(share / len(data))
    if problem.purpose.use == "second moment":
        floors -= bounds.leverage(problem, queries.lengths).log1p()
    visits = Visits.of(ordered, samples, queries, floors)
    if visits.pairs > most_pairs:
        return None
    radius = queries.lengths / problem.unit
    lowest = by_tile(least, visits.tile).amin(1)
    widest = by_tile(_lengths_from_the_middle(samples, queries), visits.tile).amax(1) / problem.unit
    lowest, widest, local = torch.stack([lowest, widest, visits.queries.radius.amax(1)]).cpu()
    farthest = max(float(samples.lengths.max()) / problem.unit, float(widest.max()))
    extent = _Extent(lowest, widest, local, farthest)
    found = (*_by_tiers(ordered, visits, tiers, share, extent, by_all_pairs), radius)
    log_sum, value, radius = (torch.empty_like(x).index_copy_(0, order, x) for x in found)
    return Sums(log_sum, value, radius, schedule="near_tiles")


def _lengths_from_the_middle(samples: Sketch, queries: Sketch) -> Tensor:
    """About as a tier with one centre will find them, from evenly spaced sorted samples.

    The sketches' own centre is from random ones, and can lean a bandwidth towards one cluster.
    """
    probe = samples.points[:: len(samples.points) // CENTRE_ROWS + 1]
    middle = probe.where(probe.abs() < bounds.PRODUCT_CLIP, 0).mean(0)
    squares = queries.lengths.square().addmv_(queries.points, middle, alpha=-2)
    return squares.add_(middle @ middle).abs_().sqrt_()


def _least_log_sums(problem: Problem, samples: Sketch, queries: Sketch, exact: Tier) -> Tensor:
    reduction, log2 = problem.reduction, problem.weights.log2
    if reduction.kernel in COMPACT:
        return torch.full_like(queries.lengths, -math.inf)
    if problem.queries is problem.data and log2 is None and reduction.left_out is None:
        return torch.zeros_like(queries.lengths)

    tile = lister_for(problem.data.device).TILE
    chosen = torch.arange(0, len(problem.data), tile, device=problem.data.device)
    if log2 is not None:
        chosen += by_tile(log2, tile).argmax(1)  # the first of equals, and so never padding
    plain = reduction._replace(moment="none", includes_own_term=False, values=None)
    few = problem._replace(reduction=plain, finish=LogDensity(torch.float64)).over(chosen)
    if len(chosen) <= _FEWEST_TILES * tile:
        return exact.run(few, None).log_sum
    samples = samples.only(chosen)
    floors = _least_log_sums(few, samples, queries, exact) - 1  # a rough sum is enough
    return exact.run(few, Visits.of(few, samples, queries, floors)).log_sum


def _by_tiers(
    problem: Problem,
    visits: Visits,
    tiers: Sequence[Tier],
    share: float,
    extent: _Extent,
    by_all_pairs: Callable[[Problem], Sums],
) -> tuple[Tensor, Tensor]:
    """The log-sums and the values. A tile of queries goes through the tiers as a whole.

    If the first leaves only a few queries in many tiles, those visit all pairs instead.
    """
    m, tile = len(problem.queries), visits.tile
    log_sum = problem.data.new_empty(m, dtype=torch.float64)
    value = log_sum.new_empty((m, problem.columns) if problem.columns else m)
    is_left = torch.ones_like(extent.least, dtype=torch.bool)
    for tier in tiers:
        tiles = (is_left & _is_worth_a_try(problem, tier, extent)).nonzero()[:, 0]
        if not len(tiles):
            continue
        if len(tiles) == len(is_left):
            rows: Tensor | slice = slice(None)
            own, found = problem, tier.run(problem, visits)
        else:
            own = problem.only(rows := visits.rows_of(tiles, m))
            found = tier.run(own, visits.only(tiles))
        log_sum[rows], value[rows] = found.log_sum, found.value
        if tier.rounding is not None:
            is_trusted = bounds.trusted(replace(tier.rounding, skipped=share), own, found)
            is_left[tiles] = ~by_tile(is_trusted, tile).all(1).cpu()
            if not is_left.any():
                break
            if own is problem and tier.centre != "tile":
                rest = (~is_trusted).nonzero()[:, 0]
                listed = int(visits.counts[is_left.numpy()].sum()) * tile**2
                if _STRAGGLER_COST * len(rest) * len(problem.data) < listed:
                    redone = by_all_pairs(problem.only(rest))
                    log_sum[rest], value[rest] = redone.log_sum, redone.value
                    break
    return log_sum, value


def _is_worth_a_try(problem: Problem, tier: Tier, extent: _Extent) -> Tensor | bool:
    """For each tile. A tier with one centre packs every sample, so it takes all tiles or none.

    The crowds are not known yet, and the tier after theirs takes ten times as long.
    """
    if tier.rounding is None or tier.centre == "crowd":
        return True
    if tier.centre == "tile":
        return bounds.likely_trusted(tier.rounding, problem, extent.local_radius, extent.least)
    likely = bounds.likely_trusted(
        tier.rounding, problem, extent.radius, extent.least, extent.farthest
    )
    return likely.double().mean() >= _FEWEST_SERVED
