"""The CUDA back end.

A sweep takes three launches: one packs the points, one sums tiles of queries over parts of the
samples, and one merges the parts and certifies each query. The host then waits, once.
"""

import math
from functools import lru_cache

from flashkernels._pairs.sums import bounds, certify, progress
from flashkernels._pairs.sums.bounds import PRODUCTS, Arithmetic, Rounding
from flashkernels._pairs.sums.gpu import (
    cumulative,
    differences,
    finishing,
    grid,
    packing,
    parts,
    products,
)
from flashkernels._pairs.sums.problem import Problem, Sums, Tiles, Visits
from flashkernels._pairs.tensor_cores import TensorCores, tensor_cores_of
from flashkernels._runtime.mailbox import mailbox

__all__ = ["cumulative", "grid", "rounding", "sweep"]


def rounding(problem: Problem, arithmetic: Arithmetic) -> Rounding:
    """For any arithmetic but float64."""
    cores = tensor_cores_of(problem.data.device)
    return _rounding(arithmetic, len(problem.bandwidth), packing.has_low_parts(problem), cores)


@lru_cache(maxsize=64)
def _rounding(arithmetic: Arithmetic, d: int, has_low_parts: bool, cores: TensorCores) -> Rounding:
    if arithmetic in PRODUCTS:
        return bounds.product_rounding(d, cores, is_local=arithmetic == "local products")
    return bounds.exact_point_rounding(d, has_low_parts)


def sweep(
    problem: Problem, arithmetic: Arithmetic, visits: Visits | None, tiles: Tiles | None
) -> Sums:
    """Over the near tiles if there are `visits`, and else over all pairs."""
    limits = None
    if arithmetic != "float64":
        skipped = 0.0 if visits is None else visits.skipped
        limits = certify.limits_for(problem, rounding(problem, arithmetic), skipped)
    packed = packing.pack(problem, arithmetic, visits)
    module = products if arithmetic in PRODUCTS else differences
    kernel = module.kernel_for(problem, packed, limits, visits is not None, tiles)
    report, watcher = mailbox(problem.data.get_device(), 2), progress.current()
    report.clear()
    finish = finishing.Finishing(problem, packed, limits, kernel.measures_spread, report.tensor)
    for batch in parts.batches(problem, kernel, visits, watcher is not None):
        partials = parts.launch(kernel, batch, packed, problem.queries.shape[0], problem.members)
        finish.merge(batch, kernel.tiles.queries, partials)
        del partials  # before the next batch's are made
        if watcher:
            watcher.expect(pairs := batch.pairs())
            finish.log_sum[0].item()  # or a bar would count launches
            watcher.advance(pairs)
    if problem.purpose.use == "floor":
        return Sums(finish.log_sum, finish.value)
    report.post()
    leaves_some, extent = report.collect(2).tolist()
    if extent == math.inf:
        problem.require_finite()
    return Sums(finish.log_sum, finish.value, not leaves_some, extent, finish.radius)
