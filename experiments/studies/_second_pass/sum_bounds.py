"""The bound that a cheap sweep puts on each query's log-density, beside its true error.

A sweep gives out only its verdict, which is `certify.is_kept`. So this catches the arguments of
that rule, and finds each bound from how much more error the rule would have let through.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from experiments.baselines.kde import Task
from experiments.studies import _kde
from experiments.studies._kde_oracle import Floats
from experiments.studies._kde_sampled_oracle import SampledOracle
from experiments.studies._second_pass.shared import calls_of
from flashkernels import kde
from flashkernels._pairs.sums import certify, run
from flashkernels._pairs.sums.bounds import LOCAL, Rounding
from flashkernels._pairs.sums.certify import Limits
from flashkernels._pairs.sums.problem import Problem
from flashkernels._pairs.sums.shapes import LN2, SCALE
from flashkernels._runtime import devices

_HALVINGS, _TIGHTEST = 42, 32


class Sweep(NamedTuple):
    """What `certify.is_kept` is given, for each query. The log-sum of one that it left is NaN."""

    limits: Limits
    radius: Floats
    log_sum: Floats
    farthest: float
    spread: Floats

    def only(self, rows: Any) -> "Sweep":
        radius, log_sum, spread = (x[rows] for x in (self.radius, self.log_sum, self.spread))
        return self._replace(radius=radius, log_sum=log_sum, spread=spread)

    def is_kept(self, **changed: Any) -> Any:
        """The library's verdicts, with some of the limits changed."""
        limits, radius, log_sum, farthest, spread = self
        with np.errstate(all="ignore"):
            return certify.is_kept(
                limits._replace(**changed), radius, log_sum, 0.0, farthest, spread, "density"
            )

    def bounds(self) -> Floats:
        """Of queries that were kept: the error that the rule allows, less the room left over."""
        exact = dict.fromkeys(set(Rounding._fields) - {"clip"}, 0.0)
        allowed = self._most_skipped(**exact) + certify.SUMMATION
        return allowed - (self._most_skipped() - self.limits.skipped)

    def _most_skipped(self, **changed: float) -> Floats:
        """By bisection. A skipped share adds to the bound one for one."""
        low, high = np.zeros_like(self.log_sum), 1 + np.abs(self.log_sum)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            holds = self.is_kept(**changed, skipped=middle)
            low, high = np.where(holds, middle, low), np.where(holds, high, middle)
        return low


def over_errors(task: Task) -> Tensor:
    """For every query that the first stage keeps, if that is a cheap sweep.

    The task is a Gaussian density with no weights. Errors are from the library's float64, and those
    of the tightest queries from direct sums, which do not rest on the library.
    """
    if (found := first_sweep(partial(_kde.log_density, task))) is None:
        return torch.zeros(0)
    problem, sweep = found
    if not len(rows := np.flatnonzero(~np.isnan(sweep.log_sum))):
        return torch.zeros(0)
    exact = kde.log_density(task.data.double(), task.queries.double(), task.bandwidth).cpu()
    bounds = torch.from_numpy(sweep.only(rows).bounds())
    values = torch.from_numpy(sweep.log_sum[rows] - problem.log_constant)
    ratios = bounds / (values - exact[rows]).abs()
    tightest = ratios.topk(min(_TIGHTEST, len(rows)), largest=False).indices
    direct = SampledOracle(task, torch.from_numpy(rows)[tightest]).log_density
    ratios[tightest] = bounds[tightest] / (values[tightest] - torch.from_numpy(direct)).abs()
    return ratios


def first_sweep(log_density: Callable[[], object]) -> tuple[Problem, Sweep] | None:
    """The call's first stage, run again. It is None for a grid, nearest samples or float64."""
    with calls_of(run, "run_stage") as stages:
        log_density()
    stage, problem, *_ = arguments = stages.call_args_list[0].args
    if stage.schedule not in ("all_pairs", "tree") or stage.arithmetic == "float64":
        return None

    def log_sums() -> Tensor:
        return run.run_stage(*arguments).log_sum

    if devices.uses_triton(problem.data.device):
        return problem, _on_a_gpu(log_sums, is_local=stage.arithmetic in LOCAL)
    return problem, _on_a_cpu(log_sums)


def _on_a_cpu(log_sums: Callable[[], Tensor]) -> Sweep:
    # The quick test of all rows at once would spare the rule for each.
    unhurried = patch.object(certify, "keeps_every_density", return_value=False)
    with unhurried, calls_of(certify, "is_kept") as rule:
        log_sum = log_sums().numpy()
    limits, radius, _, _, farthest, spread, _ = rule.call_args.args
    return Sweep(limits, radius, log_sum, farthest, np.full_like(radius, spread))


def _on_a_gpu(log_sums: Callable[[], Tensor], is_local: bool) -> Sweep:
    """There the rule runs inside the last kernel, so its arguments are read from the buffers."""
    from flashkernels._pairs.sums.gpu import finishing, packing, parts

    with calls_of(finishing, "merge") as merges, calls_of(parts, "launch") as launches:
        log_sum = log_sums()
    problem, finisher, _, packed, *_ = merges.call_args.args
    kernel, m = launches.call_args.args[0], len(log_sum)
    order = torch.arange(m, device=log_sum.device)
    order = order if packed.query_order is None else packed.query_order[:m].long()

    # The layout is that of `packing.sections`.
    tile, programs = packing.TILE.value, packing.MOST_PROGRAMS.value
    sample_tiles, query_tiles = (math.ceil(count / tile) for count in (len(problem.data), m))
    radius = packed.queries[2 * programs + query_tiles * tile :][:m].double()
    sides = (packed.samples, sample_tiles), (packed.queries, query_tiles)
    farthest = max(float(side[: min(tiles, programs)].max()) for side, tiles in sides)

    spread = torch.full_like(radius, math.inf)
    if kernel.measures_spread:
        batches = (call.args for call in merges.call_args_list)
        logs = torch.cat([_log_squares(x[2], x[4], kernel.tiles.queries) for x in batches])
        spread = ((logs[:m] - log_sum[order]) / 2).exp() / SCALE

    places = order.argsort()
    return Sweep(
        Limits(*finisher.limits.tolist()), radius[places].cpu().numpy(), log_sum.cpu().numpy(),
        math.inf if is_local else farthest, spread[places].cpu().numpy(),
    )  # fmt: skip


def _log_squares(batch: Any, partials: Tensor, height: int) -> Tensor:
    """For each query of a batch, the log of its terms times their samples' squared norms."""
    from flashkernels._pairs.sums.gpu.parts import MOMENTS, PEAK, SPREAD

    starts = batch.first_parts
    if starts is None:
        starts = torch.arange(0, batch.programs + 1, batch.programs // batch.row_tiles)
    tiles = torch.repeat_interleave(starts.to(partials.device).long().diff())  # that of each part
    sums = partials.view(-1, MOMENTS.value, height)[: len(tiles)]
    peaks, owners = sums[:, PEAK.value] * LN2, tiles[:, None].expand(-1, height)
    tops = peaks.new_full((batch.row_tiles, height), -math.inf)
    tops.scatter_reduce_(0, owners, peaks, "amax")
    squares = sums[:, SPREAD.value] * (peaks - tops[tiles]).exp()
    return (torch.zeros_like(tops).index_add_(0, tiles, squares).log() + tops).flatten()
