"""The true log-density at sizes that `kde.reference` cannot reach, and errors against it.

This uses blocks of the float64 product of centred points, whose error in u is about
1e-16 (extent / h)^2. A test holds it to the reference. Each oracle computes when it is first asked.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from experiments.baselines.kde import Task, operand
from flashkernels import kde
from flashkernels.bench import StudyError

Floats = NDArray[np.floating[Any]]

CHECKED_QUERIES = 4096
_MOST_IN_BLOCKS = 1 << 17
# absolute + relative * u_min, by precision.
TOLERANCES = {"float64": (1e-9, 1e-12), "float32": (1e-3, 1e-5)}


class Oracle:
    """The answer to a task at its first `count` queries, which are in random order."""

    def __init__(self, task: Task, count: int = CHECKED_QUERIES) -> None:
        self._task, self._count, self._d = task, count, task.data.shape[1]

    @property
    def log_density(self) -> Floats:
        return self._sums[0] - self._task.log_constant

    @property
    def u_min(self) -> Floats:
        return self._sums[1]

    @cached_property
    def _points(self) -> tuple[Tensor, Tensor]:
        """The queries and the samples, moved if the task says so, in bandwidths."""
        task, centre = self._task, self._task.data[:CHECKED_QUERIES].double().median(0).values
        z, q = (
            (x.double() - centre) / task.bandwidth for x in (task.data, task.queries[: self._count])
        )
        return q, _debiased(z) if task.debias else z

    @cached_property
    def _sums(self) -> list[Floats]:
        fields = [(block.logsumexp(1), -block.amax(1)) for block in _exponents(*self._points)]
        return [torch.cat(parts).cpu().numpy() for parts in zip(*fields, strict=True)]

    def errors(self, output: Any, precision: str | None) -> dict[str, float]:
        """The error columns. With a precision, they include the worst share of its tolerance."""
        result = self._checked(output)
        rounding = np.finfo(result.dtype).eps * np.abs(self.log_density)
        allowed = tolerance(precision, self.u_min)
        return columns(result - self.log_density, None if allowed is None else allowed + rounding)

    def laplace_errors(self, output: Any, precision: str | None) -> dict[str, float]:
        """The same for signed Laplace densities, relative to the sum of their terms' sizes."""
        relative = self._checked(output) / np.exp(self.log_density)
        middle = 1 + self._d / 2
        error = (relative - (middle - self._mean_u)) / (middle + self._mean_u)
        return columns(error, tolerance(precision, self.u_min))

    @cached_property
    def _mean_u(self) -> Floats:
        blocks = _exponents(*self._points)
        return -torch.cat([(block.softmax(1) * block).sum(1) for block in blocks]).cpu().numpy()

    def _checked(self, output: Any) -> Floats:
        return torch.as_tensor(output)[: len(self.u_min)].cpu().numpy()


class ScoreOracle:
    """Where debiasing moves a task's first `count` samples."""

    def __init__(self, task: Task, count: int = CHECKED_QUERIES) -> None:
        self._task, self._h, self._start = task, task.bandwidth, task.data[:count].double()

    @cached_property
    def _offsets(self) -> Tensor:
        z = (self._task.data - self._start.median(0).values) / self._h
        return _offsets(z[: len(self._start)], z)

    def errors(self, moved: Tensor, precision: str | None) -> dict[str, float]:
        """The error columns of h times the score, relative to 1 + h |score|."""
        offsets = (moved[: len(self._start)] - self._start) * (2 / self._h)
        error = (offsets - self._offsets).norm(dim=1) / (1 + self._offsets.norm(dim=1))
        return columns(error.cpu().numpy(), tolerance(precision, np.zeros(1)))


def tolerance(precision: str | None, u_min: Floats) -> Floats | None:
    if precision not in TOLERANCES:
        return None
    absolute, relative = TOLERANCES[precision]
    return absolute + relative * u_min


def columns(differences: Floats, allowed: Floats | None) -> dict[str, float]:
    """The error columns. NaN counts as infinite."""
    error = np.nan_to_num(np.abs(differences), nan=np.inf, posinf=np.inf)
    median, p99, worst = np.quantile(error, [0.5, 0.99, 1], method="higher")
    found = {"error_median": median, "error_p99": p99, "error_max": worst}
    return found if allowed is None else found | {"error_contract": (error / allowed).max()}


def _debiased(z: Tensor) -> Tensor:
    """Blocks would take minutes for a million samples.

    There the library's float64 kernel moves them, and the blocks check evenly spaced ones.
    """
    if len(z) <= _MOST_IN_BLOCKS:
        return z + _offsets(z, z) / 2
    moved, rows = kde.debias(z, 1.0, precision="float64"), slice(None, None, len(z) // 2048)
    if not (moved[rows] - z[rows] - _offsets(z[rows], z) / 2).abs().max() <= 1e-9:
        raise StudyError("the float64 debiasing disagrees with the blocked product")
    return moved


def _offsets(rows: Tensor, z: Tensor) -> Tensor:
    """The mean of sample - row, for rows that are samples."""
    with_ones = torch.nn.functional.pad(z, (0, 1), value=1)
    sums = torch.cat([_times(block.exp_(), with_ones) for block in _exponents(rows, z)])
    return sums[:, :-1] / sums[:, -1:] - rows


def _exponents(rows: Tensor, z: Tensor) -> Iterator[Tensor]:
    """-u, a block of rows at a time."""
    right = operand(z, right=True).T
    size = max((1 << (28 if z.is_cuda else 21)) // len(z), 32)
    return (block @ right for block in operand(rows, right=False).split(size))


def _times(terms: Tensor, values: Tensor) -> Tensor:
    """terms @ values, cut along the long inner axis so that a GPU has enough to do in parallel."""
    parts = np.gcd(len(values), 64)
    left, right = terms.unflatten(1, (parts, -1)).transpose(0, 1), values.unflatten(0, (parts, -1))
    return (left @ right).sum(0)
