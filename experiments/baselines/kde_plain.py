"""KDE in the few lines of torch that a user would write, which are the fastest for small calls."""

import math
from collections.abc import Callable
from functools import partial

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from experiments.baselines.kde import Task
from flashkernels.bench import Method

# From m queries and n samples to their squared distances, (m, n), which the caller may change.
Squares = Callable[[Tensor, Tensor], Tensor]

_LEAST_EXPONENT = -55  # a CPU is much slower wherever a result would underflow


def products(queries: Tensor, data: Tensor) -> Tensor:
    """By one matrix product, which loses the digits of data that is many bandwidths wide."""
    squares = torch.addmm(data.square().sum(1), queries, data.T, alpha=-2)
    return squares.add_(queries.square().sum(1, keepdim=True))


def differences(queries: Tensor, data: Tensor, period: float | None = None) -> Tensor:
    """Axis by axis. With a period, to each sample's nearest image."""
    squares, axes = None, data.T if len(queries) == 1 else data.T.contiguous()
    for own, others in zip(queries.T, axes, strict=True):
        gaps = own[:, None] - others
        if period is not None:
            gaps = torch.minimum(gaps.abs_(), period - gaps)
        squares = gaps.square_() if squares is None else squares.addcmul_(gaps, gaps)
    assert squares is not None
    return squares


def log_density(task: Task, squares: Squares = products) -> Method:
    def rows(part: slice) -> Tensor:
        return _log_sums(squares(task.queries[part], task.data), task.bandwidth)

    return _in_blocks(task, rows, task.log_constant)


def leave_one_out(task: Task) -> Method:
    def rows(part: slice) -> Tensor:
        squares = products(task.data[part], task.data)
        squares.diagonal(part.start).fill_(math.inf)
        return _log_sums(squares, task.bandwidth)

    return _in_blocks(task, rows, task.log_constant + math.log1p(-1 / len(task.data)))


def laplace(task: Task) -> Method:
    """The signed density, in float64 as ours is, from float32 sums."""

    def rows(part: slice) -> Tensor:
        u = products(task.queries[part], task.data).mul_(0.5 / task.bandwidth**2)
        least = u.amin(1, keepdim=True)
        terms = least - u
        terms = (terms if u.is_cuda else terms.clamp_(min=_LEAST_EXPONENT)).exp_()
        sums = terms.mul_(u.sub_(1 + task.data.shape[1] / 2)).sum(1)
        return -sums * (-task.log_constant - least[:, 0].double()).exp_()

    return _in_blocks(task, rows, 0)


def epanechnikov(task: Task, weights: Tensor) -> Method:
    """The weighted log-density in two dimensions."""
    square = task.bandwidth**2

    def rows(part: slice) -> Tensor:
        terms = differences(task.queries[part], task.data).sub_(square).clamp_(max=0)
        return (terms @ weights).div_(-weights.sum()).log_()

    return _in_blocks(task, rows, math.log(math.pi / 2 * square**2))


def haversine(task: Task) -> Method:
    """From the products of unit vectors. The constant is that of a narrow kernel."""

    def rows(part: slice) -> Tensor:
        cosines = _unit_vectors(task.queries[part]) @ _unit_vectors(task.data).T
        return _log_sums(cosines.clamp_(-1, 1).acos_().square_(), task.bandwidth)

    return _in_blocks(task, rows, task.log_constant - task.bandwidth**2 / 3)


def cdf(task: Task) -> Method:
    """In one dimension and in float64, as ours is."""

    def rows(part: slice) -> Tensor:
        scale = 1 / (task.bandwidth * math.sqrt(2))
        data, queries = (x.double() * scale for x in (task.data, task.queries[part]))
        return (data.T - queries).erfc_().mean(1) / 2

    return _in_blocks(task, rows, 0)


def differentiable(task: Task) -> Tensor:
    """The log-density from the whole matrix of pairs, where the bandwidth is a tensor too."""
    (n, d), h = task.data.shape, torch.as_tensor(task.bandwidth)
    exponents = products(task.queries / h, task.data / h) / -2
    return exponents.logsumexp(1) - d * h.log() - math.log(n * math.tau ** (d / 2))


def silverman(data: Tensor) -> float:
    n, d = data.shape
    low, high = data.quantile(data.new_tensor([0.25, 0.75]), dim=0)
    spreads = data.std(0, correction=0).minimum((high - low) / 1.34)
    return 0.9 * n ** (-1 / (d + 4)) * float(spreads.mean())


def likelihood(data: Tensor) -> Callable[[float], float]:
    """From a bandwidth to the mean leave-one-out log-density, less a constant."""
    squares = differences(data, data).fill_diagonal_(math.inf)
    return lambda h: float(_log_sums(squares.clone(), h).mean()) - data.shape[1] * math.log(h)


def cross_validated(data: Tensor) -> float:
    """Brent's search, to 1%, between a 30th of Silverman's width and three times it."""
    at, start = likelihood(data), math.log(silverman(data))
    bounds, options = (start - math.log(30), start + math.log(3)), {"xatol": 0.01}
    best = minimize_scalar(lambda x: -at(math.exp(x)), bounds=bounds, options=options)
    return math.exp(best.x)


def _unit_vectors(places: Tensor) -> Tensor:
    (north, across), (ring, along) = places.sin().T, places.cos().T
    return torch.stack([ring * along, ring * across, north], 1)


def _log_sums(squares: Tensor, h: float) -> Tensor:
    exponents = squares.mul_(-0.5 / h**2)
    if exponents.is_cuda:
        return exponents.logsumexp(1)
    top = exponents.amax(1, keepdim=True)
    return exponents.sub_(top).clamp_(min=_LEAST_EXPONENT).exp_().sum(1).log_().add_(top[:, 0])


def _in_blocks(task: Task, rows: Callable[[slice], Tensor], less: float) -> Method:
    """As many queries at a time as is fastest."""
    n, m = len(task.data), len(task.queries)

    def call(size: int) -> Tensor:
        found = [rows(slice(start, start + size)) for start in range(0, m, size)]
        return (torch.cat(found) if size < m else found[0]).sub_(less)

    powers = (28,) if task.data.is_cuda else (18, 21)
    sizes = sorted({min(max((1 << power) // n, 1), m) for power in powers})
    return Method("torch", {f"{size} rows": partial(call, size) for size in sizes}, warms_up=False)
