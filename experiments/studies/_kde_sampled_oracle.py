"""The true log-density at a few random queries, for data that is too wide for a float64 product."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from experiments.baselines.kde import Task
from experiments.studies._kde_oracle import TOLERANCES, Floats, columns
from flashkernels._pairs.sums.shapes import COMPACT, log_volume
from flashkernels.kde.reference import _log_kernel

_MOST_AXES = 16  # the wider workloads are near enough to the origin for a float64 product


class SampledOracle:
    """For any kernel, and for leaving one out."""

    def __init__(self, task: Task, rows: Tensor | None = None) -> None:
        """`rows` are the queries to check, in place of random ones."""
        if rows is None:
            count, generator = 512 if task.data.is_cuda else 128, torch.Generator().manual_seed(0)
            rows = torch.randperm(len(task.queries), generator=generator)[:count]
        self._task, self._rows = task, rows

    @property
    def log_density(self) -> Floats:
        return self._references[1]

    def errors(self, output: Any, precision: str | None) -> dict[str, float]:
        """A compact kernel's contract is to lie between the references at two bandwidths."""
        given = torch.as_tensor(output).cpu()[self._rows]
        result, (u_min, expected, *ends) = given.double().numpy(), self._references
        found = columns(distance(result, expected, expected), None)
        if precision is None:
            return found
        (absolute, relative), rounding = TOLERANCES[precision], torch.finfo(given.dtype).eps
        allowed = absolute + rounding * np.abs(np.nan_to_num(expected, neginf=0))
        if ends:
            pair = ends[:2] if precision == "float32" else ends[2:]
            outside = distance(result, np.minimum(*pair), np.maximum(*pair))
        else:
            outside, allowed = result - expected, allowed + relative * u_min
        return found | {"error_contract": columns(outside, allowed)["error_contract"]}

    @cached_property
    def _references(self) -> list[Floats]:
        """The least u, the log-density and, for a compact kernel, that at each contract's ends."""
        task, factors = self._task, [1.0]
        if task.kernel in COMPACT:
            factors += [1 + s * TOLERANCES[x][1] for x in ("float32", "float64") for s in (-1, 1)]
        size = max((1 << (27 if task.data.is_cuda else 21)) // len(task.data), 1)
        blocks = (self._energies(rows) for rows in self._rows.to(task.data.device).split(size))
        fields = [[u.amin(1), *(self._log_density(u, x) for x in factors)] for u in blocks]
        least, *rest = (torch.cat(parts).cpu().numpy() for parts in zip(*fields, strict=True))
        return [np.sqrt(2 * least) if task.kernel == "exponential" else least, *rest]  # its u is r

    def _energies(self, rows: Tensor) -> Tensor:
        x, q = self._task.data.double(), self._task.queries[rows].double()
        if x.shape[1] > _MOST_AXES:
            squares = torch.cdist(q, x).square_()
        else:
            squares = x.new_zeros(len(q), len(x))
            for own, others in zip(q.T, x.T.contiguous(), strict=True):
                squares += (own[:, None] - others).square_()
        if self._task.result == "leave_one_out":
            squares.scatter_(1, rows[:, None], math.inf)
        return squares.div_(2 * self._task.bandwidth**2)

    def _log_density(self, u: Tensor, factor: float) -> Tensor:
        """At this multiple of the bandwidth."""
        task, (n, d) = self._task, self._task.data.shape
        sums = _log_kernel(u / factor**2, task.kernel).logsumexp(1)
        volume = d * math.log(task.bandwidth * factor) + log_volume(task.kernel, d)
        return sums - math.log(n - (task.result == "leave_one_out")) - volume


def distance(result: Floats, low: Floats, high: Floats) -> Floats:
    """From an interval, whose ends may be -inf where a query has no neighbour."""
    nearest = result.clip(low, high)
    return np.subtract(result, nearest, out=np.zeros_like(result), where=result != nearest)
