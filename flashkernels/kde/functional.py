"""Densities, scores and debiasing as functions of tensors or arrays."""

from __future__ import annotations  # so that help() shows the types by their short names

import math
from typing import Literal, overload

import torch
from torch import Tensor

from flashkernels._pairs.sums import cumulative
from flashkernels._pairs.sums.problem import Method, Precision
from flashkernels._pairs.sums.progress import bar
from flashkernels._pairs.sums.shapes import Kernel
from flashkernels._runtime.arrays import Array, require_finite
from flashkernels._runtime.devices import Device, delivered, home_device
from flashkernels._runtime.groups import Group
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde import _offsets, _shards
from flashkernels.kde._autograd import operators
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import Bandwidth
from flashkernels.kde._density import Call, Estimate, log_share_of_others
from flashkernels.kde._inputs import Inputs, read, require_same_columns
from flashkernels.kde._routes import signed_log
from flashkernels.kde._spaces.shapes import Bounds, Metric, PerAxis, SpaceOptions

__all__ = [
    "cdf",
    "debias",
    "density",
    "leave_one_out",
    "log_density",
    "score",
    "select_bandwidth",
]


@overload
def log_density(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = ...,
    precision: Precision | None = ...,
    kernel: Kernel = ...,
    laplace: bool = ...,
    return_sign: Literal[False] = ...,
    bounds: Bounds | None = ...,
    period: PerAxis = ...,
    metric: Metric = ...,
    group: Group | None = ...,
    device: Device | None = ...,
    method: Method = ...,
    progress: bool = ...,
) -> Tensor: ...
@overload
def log_density(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = ...,
    precision: Precision | None = ...,
    kernel: Kernel = ...,
    laplace: bool = ...,
    return_sign: Literal[True],
    bounds: Bounds | None = ...,
    period: PerAxis = ...,
    metric: Metric = ...,
    group: Group | None = ...,
    device: Device | None = ...,
    method: Method = ...,
    progress: bool = ...,
) -> tuple[Tensor, Tensor]: ...
def log_density(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = None,
    precision: Precision | None = None,
    kernel: Kernel = "gaussian",
    laplace: bool = False,
    return_sign: bool = False,
    bounds: Bounds | None = None,
    period: PerAxis = None,
    metric: Metric = "euclidean",
    group: Group | None = None,
    device: Device | None = None,
    method: Method = "auto",
    progress: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The log of the kernel density estimate at each query, (m,).

    With u = |query - sample|^2 / (2 h^2), the density is sum w exp(-u) / c, where c makes it
    integrate to 1. No (m, n) matrix is stored, and far queries do not underflow.

    The plain Gaussian estimate has gradients for `data`, `queries`, `bandwidth` and `weights`. A
    bandwidth that a rule chooses counts as a constant.

    Args:
        data: The samples, (n, d), or (n,) in one dimension. A batch of problems is (b, n, d), with
            queries (b, m, d) and weights (b, n), and gives (b, m).
        queries: The points to evaluate, (m, d), or (m,) in one dimension.
        bandwidth: h: a number, one number for each axis, the kernel's (d, d) covariance matrix, or
            a rule of `select_bandwidth`.
        weights: A weight of 0 or more for each sample. They need not sum to 1.
        precision: "float64" errs by at most 1e-9 + 1e-12 u_min, and "float32" by 1e-3 + 1e-5 u_min,
            where u_min is the query's smallest u. "fast" has no bound. The default is "float64" if
            `data` or `queries` is float64, and "float32" otherwise.
        kernel: "gaussian", "tophat", "epanechnikov", "exponential", "linear" or "cosine".
        laplace: Multiply each term by 1 + d/2 - u. Where the sum is negative, the result is -inf.
        return_sign: Return the log of the density's size and its sign, as a pair.
        bounds: (low, high), at which the kernels reflect. Each is None, a number, or one of those
            for each axis. The density is 0 outside, and a sample there is refused.
        period: A length after which all axes wrap around, or one or None for each axis.
        metric: "haversine" takes (latitude, longitude) and the bandwidth in radians, and gives a
            density on the unit sphere.
        group: A `torch.distributed` group, each of whose ranks gives a shard of the samples and
            the same queries. Every rank gets the density of all the shards.
        device: Where to compute. By default tensors stay where they are, and arrays go to CUDA if
            there is one.
        method: "auto" skips the pairs that provably cannot matter, or takes a grid, where that is
            faster. "all_pairs" does neither. The error bound is the same.
        progress: Whether to show a progress bar.

    Raises:
        ValueError: For NaN or infinity, empty data, mismatched shapes, or a bad option.
    """
    estimate = Estimate(kernel, bool(laplace))
    where = SpaceOptions(bounds, period, metric)
    call = Call(data, queries, bandwidth, weights, precision, device, estimate, where, method)
    size, sign, _, _ = signed_log(call, group, progress, keep_float64=False)
    if return_sign:
        return size, torch.ones_like(size) if sign is None else sign
    return size.masked_fill(sign < 0, -math.inf) if laplace and sign is not None else size


def density(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = None,
    precision: Precision | None = None,
    kernel: Kernel = "gaussian",
    laplace: bool = False,
    bounds: Bounds | None = None,
    period: PerAxis = None,
    metric: Metric = "euclidean",
    group: Group | None = None,
    device: Device | None = None,
    method: Method = "auto",
    progress: bool = False,
    _dtype: torch.dtype = torch.float64,
) -> Tensor:
    """The density at each query, (m,), in float64. With `laplace` it can be negative.

    The arguments are those of `log_density`. A density scales as h^-d, so in hundreds of dimensions
    it can be beyond float64's range. That raises a ValueError, and `log_density` still works.
    """
    estimate = Estimate(kernel, bool(laplace), held_in=_dtype)
    where = SpaceOptions(bounds, period, metric)
    call = Call(data, queries, bandwidth, weights, precision, device, estimate, where, method)
    size, sign, home, _ = signed_log(call, group, progress, keep_float64=True)
    return delivered((size.exp() if sign is None else size.exp() * sign).to(_dtype), home)


def leave_one_out(
    data: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = None,
    precision: Precision | None = None,
    kernel: Kernel = "gaussian",
    bounds: Bounds | None = None,
    period: PerAxis = None,
    metric: Metric = "euclidean",
    device: Device | None = None,
    method: Method = "auto",
    progress: bool = False,
) -> Tensor:
    """The log-density at each sample of the estimate from all the other samples, (n,).

    An isolated sample is as accurate as any, and a sample's copies stay in. The arguments and
    gradients are those of `log_density`.
    """
    estimate = Estimate(kernel, leave_one_out=True)
    where = SpaceOptions(bounds, period, metric)
    call = Call(data, data, bandwidth, weights, precision, device, estimate, where, method)
    size, _, home, dtype = signed_log(call, None, progress, keep_float64=True)
    if weights is None:
        log_share = (-1 / size.new_full((), size.shape[0])).log1p()
    else:
        log_share = log_share_of_others(operators.tensor("weights", weights).to(size.device))
    return delivered((size - log_share).to(dtype), home)


@operators.untraced
def score(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = None,
    precision: Precision | None = None,
    bounds: Bounds | None = None,
    period: PerAxis = None,
    device: Device | None = None,
    method: Method = "auto",
    progress: bool = False,
) -> Tensor:
    """The gradient of the log-density at each query, in the shape of `queries`.

    The arguments are those of `log_density`. The error of h times the score is at most the
    precision's tolerance times 1 + h |score|.
    """
    where = SpaceOptions(bounds, period)
    require_same_columns(data, queries, where, bandwidth=bandwidth)
    inputs = read(data, queries, weights, precision, device, method, where=where)
    with bar(progress):
        return inputs.deliver(_offsets.score(inputs, rules.resolve(inputs, bandwidth)))


@operators.untraced
def debias(
    data: Array,
    bandwidth: Bandwidth,
    *,
    score_bandwidth: Bandwidth | None = None,
    weights: Array | None = None,
    precision: Precision | None = None,
    bounds: Bounds | None = None,
    period: PerAxis = None,
    group: Group | None = None,
    device: Device | None = None,
    method: Method = "auto",
    progress: bool = False,
) -> Tensor:
    """The samples moved by h^2 / 2 times their score, in the shape of `data`.

    The plain density of the result, at the same bandwidth, is the score-debiased estimate (SD-KDE).
    A rule would choose anew for the moved samples, so get the number from `select_bandwidth`.
    Float32 data gives a float32 result, unless it lies so far from the origin (some hundreds of
    bandwidths) that float32 cannot hold the moves. The result is then float64. Integers beyond
    2^53 are refused if float64 cannot hold their moves either: `FlashSDKDE` takes those.

    The score uses `score_bandwidth` if given. With `group`, each rank gets its own shard, moved by
    the score of all. The other arguments are those of `log_density`.
    """
    bandwidths = {"bandwidth": bandwidth, "score_bandwidth": score_bandwidth}

    def inputs_of(samples: Array, queries: Array, w: Array | None) -> Inputs:
        where = SpaceOptions(bounds, period)
        require_same_columns(data, None, where, **bandwidths)
        return read(samples, queries, w, precision, device, method, where=where)

    def start() -> tuple[_shards.Shard, torch.device]:
        return _shards.Shard.of(data, weights, **bandwidths), home_device(device, data=data)

    with bar(progress):
        if group is not None:
            options = bandwidths | {"precision": precision, "bounds": bounds, "period": period}
            return _shards.debias(group, start, inputs_of, options)
        inputs = inputs_of(data, data, weights)
        frame = pilot = rules.resolve(inputs, bandwidth)
        if score_bandwidth is not None:
            pilot = rules.resolve(inputs, score_bandwidth, name="score_bandwidth")
        return inputs.deliver_moved(_offsets.debias(inputs, frame, pilot), frame.widths)


@operators.untraced
def cdf(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = None,
    device: Device | None = None,
) -> Tensor:
    """The Gaussian estimate's probability of lying below each query on every axis, (m,).

    It is in float64, with a relative error of at most 1e-9 down to 1e-280. For an upper tail,
    negate the data and the queries. The arguments are those of `log_density`, but the bandwidth
    may have no correlations.
    """
    require_same_columns(data, queries, bandwidth=bandwidth)
    inputs = read(data, queries, weights, None, device)
    frame = rules.resolve(inputs, bandwidth)
    if frame.shear is not None:
        raise ValueError(
            "cdf takes a width for each axis, and no bandwidth matrix with correlations"
        )
    inputs.require_resolved(frame.widths)
    require_finite("data", inputs.data)
    require_finite("queries", inputs.queries.clamp(-1, 1))  # infinity is a fair end
    return inputs.deliver(
        cumulative.shares(inputs.data, inputs.queries, frame.widths, inputs.weights)
    )


@overload
def select_bandwidth(
    data: Array,
    rule: Literal["silverman", "scott", "cv", "isj"] = ...,
    *,
    weights: Array | None = ...,
    sample_size: float | None = ...,
    kernel: Kernel = ...,
    bounds: Bounds | None = ...,
    period: PerAxis = ...,
    metric: Metric = ...,
    device: Device | None = ...,
    method: Method = ...,
    progress: bool = ...,
) -> float: ...
@overload
def select_bandwidth(
    data: Array,
    rule: str,
    *,
    weights: Array | None = ...,
    sample_size: float | None = ...,
    kernel: Kernel = ...,
    bounds: Bounds | None = ...,
    period: PerAxis = ...,
    metric: Metric = ...,
    device: Device | None = ...,
    method: Method = ...,
    progress: bool = ...,
) -> float | Tensor: ...
@keeps_subnormals
def select_bandwidth(
    data: Array,
    rule: str = "silverman",
    *,
    weights: Array | None = None,
    sample_size: float | None = None,
    kernel: Kernel = "gaussian",
    bounds: Bounds | None = None,
    period: PerAxis = None,
    metric: Metric = "euclidean",
    device: Device | None = None,
    method: Method = "auto",
    progress: bool = False,
) -> float | Tensor:
    """The bandwidth that a named rule gives: a number, or a float64 matrix on the CPU.

    "scott" is n^(-1 / (d + 4)) times the mean over axes of the standard deviation. "silverman" has
    0.9 times the mean of min(standard deviation, IQR / 1.34), where an IQR of 0 is passed over.
    "cv" maximises the likelihood of each sample once it and its copies are left out, under
    `kernel`, `bounds`, `period` and `metric`. "isj" is the improved Sheather-Jones rule for one
    dimension, which suits skewed densities and those with several peaks.
    "covariance" and "covariance_silverman" give the matrix of SciPy's `gaussian_kde`, with its
    Scott's or Silverman's factor.

    "silverman", "cv" and "isj" resist outliers, and a value that is far more common than those
    beside it. For every rule, values that differ only by rounding count as equal, a period's seam
    makes no difference, and constant data raises a ValueError.

    With weights the statistics are weighted, and n is (sum w)^2 / sum w^2. Where the weights are
    counts, give their sum as `sample_size`, and the result is that of the repeated values.
    """
    Estimate(kernel).check()
    where = SpaceOptions(bounds, period, metric)
    require_same_columns(data, None, where)
    inputs = read(data, data, weights, None, device, method, where=where)
    with bar(progress):
        return rules.select("rule", rule, inputs, kernel, sample_size)
