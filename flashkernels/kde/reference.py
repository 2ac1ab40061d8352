"""The definitions, in float64 from direct differences: slow, and the oracle for every kernel.

Arguments are tensors: `data` (n, d), `queries` (m, d), `weights` (n,), and a bandwidth that is a
number, (d,), or a (d, d) covariance. Each function stores an (m, n, d) array, so give it few
queries at a time.
"""

import math

import torch
from torch import Tensor

from flashkernels._pairs.sums.shapes import Kernel, log_volume

__all__ = [
    "cdf",
    "debias",
    "energies",
    "haversine",
    "images",
    "laplace",
    "leave_one_out",
    "log_density",
    "regress",
    "score",
]

_COMPACT = {
    "tophat": torch.ones_like,
    "epanechnikov": lambda r: 1 - r * r,
    "linear": lambda r: 1 - r,
    "cosine": lambda r: (math.pi / 2 * r).cos(),
}


def energies(data: Tensor, queries: Tensor, bandwidth: float | Tensor) -> Tensor:
    """u = |query - sample|^2 / (2 h^2) for every pair, (m, n)."""
    return _offsets(data, queries, _factor(bandwidth, data)).square().sum(2) / 2


def log_density(
    data: Tensor,
    queries: Tensor,
    bandwidth: float | Tensor,
    weights: Tensor | None = None,
    kernel: Kernel = "gaussian",
) -> Tensor:
    """log(sum w exp(-u) / c), where c makes the density integrate to 1; or by another kernel."""
    return _log_terms(data, queries, bandwidth, weights, kernel).logsumexp(1)


def leave_one_out(
    data: Tensor,
    bandwidth: float | Tensor,
    weights: Tensor | None = None,
    kernel: Kernel = "gaussian",
) -> Tensor:
    """The log-density of the other samples at each sample."""
    scores = []
    for others in ~torch.eye(len(data), dtype=torch.bool, device=data.device):
        w = None if weights is None else weights[others]
        scores.append(log_density(data[others], data[~others], bandwidth, w, kernel))
    return torch.cat(scores)


def laplace(
    data: Tensor, queries: Tensor, bandwidth: float | Tensor, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The log of the size, and the sign, of sum w exp(-u) (1 + d/2 - u) / c."""
    terms = _log_terms(data, queries, bandwidth, weights)
    factors = 1 + data.shape[1] / 2 - energies(data, queries, bandwidth)
    correction = (terms.softmax(1) * factors).sum(1)
    return terms.logsumexp(1) + correction.abs().log(), correction.sign()


def score(
    data: Tensor, queries: Tensor, bandwidth: float | Tensor, weights: Tensor | None = None
) -> Tensor:
    """The gradient of `log_density` at each query."""
    shares = _log_terms(data, queries, bandwidth, weights).softmax(1)
    factor = _factor(bandwidth, data)
    mean = (shares[:, :, None] * _offsets(data, queries, factor)).sum(1)
    return torch.linalg.solve_triangular(factor, mean, upper=False, left=False)


def debias(
    data: Tensor,
    bandwidth: float | Tensor,
    weights: Tensor | None = None,
    score_bandwidth: float | Tensor | None = None,
) -> Tensor:
    """Each sample moved by h^2 / 2 times the score at that sample."""
    factor = _factor(bandwidth, data)
    pilot = bandwidth if score_bandwidth is None else score_bandwidth
    return data + score(data, data, pilot, weights) @ factor @ factor.T / 2


def regress(
    data: Tensor,
    values: Tensor,
    queries: Tensor,
    bandwidth: float | Tensor,
    weights: Tensor | None = None,
) -> Tensor:
    """The mean of the values, (n,) or (n, v), weighted by each query's terms."""
    return _log_terms(data, queries, bandwidth, weights).softmax(1) @ values.double()


def cdf(
    data: Tensor, queries: Tensor, bandwidth: float | Tensor, weights: Tensor | None = None
) -> Tensor:
    """The mean over the samples of the product over axes of Phi((query - sample) / h)."""
    offsets = _offsets(data, queries, _factor(bandwidth, data))
    w = (data.new_ones(len(data)) if weights is None else weights).double()
    return (offsets / math.sqrt(2)).erfc().div(2).prod(2) @ (w / w.sum())


def images(data: Tensor, axis: int, low: float, high: float, wraps: bool, cells: int) -> Tensor:
    """k copies of the samples, (k n, d): wrapped or mirrored, up to `cells` widths to either side.

    Inside the bounds, k times their plain density is the wrapped or the reflected one.
    """
    x, copies = data[:, axis].double(), []
    if high - low == math.inf:
        moved = [x, *(2 * end - x for end in (low, high) if math.isfinite(end))]
    else:
        steps = range(-cells, cells + 1)
        moved = [(x if wraps or k % 2 == 0 else low + high - x) + k * (high - low) for k in steps]
    for column in moved:
        copies.append(data.double().clone())
        copies[-1][:, axis] = column
    return torch.cat(copies)


def haversine(
    data: Tensor,
    queries: Tensor,
    bandwidth: float,
    weights: Tensor | None = None,
    kernel: Kernel = "gaussian",
) -> Tensor:
    """The log-density on the unit sphere, of points that are a latitude and a longitude."""
    from scipy.integrate import quad

    def ring(arc: float) -> float:
        u = torch.tensor((arc / bandwidth) ** 2 / 2, dtype=torch.float64)
        return math.tau * math.sin(arc) * float(_log_kernel(u, kernel).exp())

    x, q = data.double()[None], queries.double()[:, None]
    north, east = ((x - q) / 2).sin().square().unbind(2)
    arcs = 2 * (north + x[..., 0].cos() * q[..., 0].cos() * east).clamp(max=1).sqrt().asin()
    end = min(math.pi, bandwidth * (1 if kernel in _COMPACT else 50))
    area, w = (
        quad(ring, 0, end, epsabs=0, epsrel=1e-12)[0],
        data.new_ones(len(data)) if weights is None else weights,
    )
    terms = w.double().log().log_softmax(0) + _log_kernel((arcs / bandwidth).square() / 2, kernel)
    return terms.logsumexp(1) - math.log(area)


def _log_kernel(u: Tensor, kernel: Kernel) -> Tensor:
    if kernel == "gaussian":
        return -u
    r = (2 * u).sqrt()
    return -r if kernel == "exponential" else _COMPACT[kernel](r).where(r < 1, 0).log()


def _factor(bandwidth: float | Tensor, data: Tensor) -> Tensor:
    """The lower triangular L, such that L L' is the kernel's covariance."""
    h = torch.as_tensor(bandwidth, dtype=torch.float64, device=data.device)
    return torch.linalg.cholesky(h) if h.ndim == 2 else h.expand(data.shape[1]).diag()


def _offsets(data: Tensor, queries: Tensor, factor: Tensor) -> Tensor:
    """sample - query in bandwidths, (m, n, d)."""
    pairs = data.double()[None] - queries.double()[:, None]
    solved = torch.linalg.solve_triangular(factor.T, pairs.flatten(0, 1), upper=True, left=False)
    return solved.reshape(pairs.shape)


def _log_terms(
    data: Tensor,
    queries: Tensor,
    bandwidth: float | Tensor,
    weights: Tensor | None,
    kernel: Kernel = "gaussian",
) -> Tensor:
    log_kernel = _log_kernel(energies(data, queries, bandwidth), kernel)
    w = data.new_ones(len(data)) if weights is None else weights
    volume = _factor(bandwidth, data).diag().log().sum() + log_volume(kernel, data.shape[1])
    return w.double().log().log_softmax(0) + log_kernel - volume
