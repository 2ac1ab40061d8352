"""Log-densities of a batch of problems, (b, n, d) against (b, m, d).

They share their launches. A sweep takes one width for each axis. Any other bandwidth, or one
that needs a gradient, first divides the points, where autograd can follow it.
"""

import math

import torch
from torch import Tensor

from flashkernels._pairs.sums import batches
from flashkernels._pairs.sums.problem import LogDensity, Precision, Reduction
from flashkernels._pairs.sums.shapes import Kernel, log_height
from flashkernels._runtime import integers
from flashkernels._runtime.arrays import Array, real_tensor, require_finite
from flashkernels._runtime.devices import compute_device, home_device
from flashkernels.kde import _centres
from flashkernels.kde._autograd import operators
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import Bandwidth, frame_of
from flashkernels.kde._density import Call, Found, batch_of, require_held
from flashkernels.kde._inputs import require_same_columns, types_of

_WIDE = torch.float64
_PROBES = 8  # samples whose median is a problem's centre


def is_batch(data: Array) -> bool:
    if isinstance(data, list | tuple):
        return (
            bool(data)
            and (first := data[0]) is not None
            and operators.tensor("data", first).ndim == 2
        )
    return getattr(data, "ndim", 0) == 3


def log_density(call: Call, keep_float64: bool) -> Found:
    """(b, m), in float64 if `keep_float64`."""
    data, queries, bandwidth, weights, precision, device, estimate, where, _ = call
    if refused := where.named or ("laplace" if estimate.laplace else ""):
        raise ValueError(f"a batch does not go with {refused}: loop over its problems")
    if isinstance(data, list | tuple):
        for other in (*data, *(queries if isinstance(queries, list | tuple) else ())):
            require_same_columns(data[0], other, bandwidth=bandwidth)
    home = home_device(device, data=data, queries=queries)
    given = operators.tensor("data", data), operators.tensor("queries", queries)
    x, q = given[0].to(compute_device(home)), given[1].to(compute_device(home))
    (b, n, d), (precision, dtype) = _shape(x, q), types_of(x.dtype, q.dtype, precision)
    rests = [*map(integers.remainders, (data, queries), given)]
    rounding: list[float] = []
    if rests[0] is not None or rests[1] is not None:
        x, q, (_, _, rounding) = _centres.shifted(x, q, rests)
    elif not all(points.dtype in (torch.float32, _WIDE) for points in (x, q)):
        x, q = x.double(), q.double()
    w = (
        None
        if weights is None
        else _weights(operators.tensor("weights", weights).to(x.device), b, n)
    )
    if operators.is_recorded(x, q, bandwidth, w) and estimate.kernel != "gaussian":
        raise NotImplementedError(f"gradients need kernel='gaussian': {operators.REMEDY}")
    is_empty = not (b and q.shape[1])
    if is_empty or w is not None or isinstance(bandwidth, str):  # or else the sweep looks
        _require_finite(x, q)
    if isinstance(bandwidth, str):
        bandwidth = rules.select_each(bandwidth, x.detach(), w, estimate.kernel)[:, None, None]
    z, y, widths, log_size = _in_bandwidths(_unpadded(x, w), q, bandwidth, rounding)
    if is_empty:
        return y.sum(2).double(), None, home, dtype
    if operators.needs_gradient(log_size):  # which is a small difference of the points' own
        precision = "float64"
    is_final = not keep_float64 and log_size is None
    try:
        logs = _logs(z, y, widths, w, estimate.kernel, precision, dtype if is_final else _WIDE)
    except ValueError:
        _require_finite(x, q)  # to give the index among the caller's points
        raise
    logs = logs.view(b, -1) if log_size is None else logs.view(b, -1) - log_size
    if estimate.held_in is not None:
        least_size = 0 if log_size is None else float(log_size.detach().min())
        tallest = log_height(estimate.kernel, widths) - least_size
        require_held(logs.detach().flatten(), tallest, (n, d), estimate.held_in)
    return logs, None, home, dtype


def _logs(
    data: Tensor, queries: Tensor, widths: tuple[float, ...], weights: Tensor | None,
    kernel: Kernel, precision: Precision, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """(b m,), in `dtype` or in float64."""
    if any(needs := [operators.needs_gradient(x) for x in (data, queries, None, weights)]):
        options = precision, "auto", False, None, needs
        logs: Tensor = operators.LogDensities.apply(data, queries, widths, weights, *options)
        return logs
    finish = LogDensity(dtype)
    problem = batch_of(data, queries, widths, weights, Reduction(kernel), finish, precision)
    sums = batches.solve(problem)
    return sums.value if weights is None else batches.log_densities(problem, sums.log_sum)


def _shape(data: Tensor, queries: Tensor) -> torch.Size:
    real_tensor("data", data)
    real_tensor("queries", queries)
    is_matched = data.ndim == queries.ndim == 3 and queries.shape[::2] == data.shape[::2]
    if not is_matched or 0 in data.shape[1:]:
        raise ValueError(
            "a batch needs data (b, n, d) and queries (b, m, d), with n and d of 1 or more, not "
            f"{tuple(data.shape)} and {tuple(queries.shape)}. To share queries, expand them"
        )
    return data.shape


def _require_finite(data: Tensor, queries: Tensor) -> None:
    if not math.isfinite(data.detach().sum() + queries.detach().sum()):
        require_finite("data", data)
        require_finite("queries", queries)


def _unpadded(data: Tensor, w: Tensor | None) -> Tensor:
    """With each problem's heaviest sample in place of those without weight, which may be fills."""
    if w is None:
        return data
    heaviest = data.take_along_dim(w.argmax(1)[:, None, None], 1)
    return data.where((w > 0)[..., None], heaviest.detach())


def _centred(data: Tensor, queries: Tensor, width: float) -> tuple[Tensor, Tensor]:
    """In float64, about the median of a few of each problem's samples.

    `width` is the narrowest of the kernels.
    """
    centre = _centres.unless_harmful(_centres.middle(data, _PROBES), queries, width)
    return data - centre, queries - centre


def _weights(weights: Tensor, b: int, n: int) -> Tensor:
    """Checked, and in float64. A weight of 0 is padding, and gets no gradient."""
    if real_tensor("weights", weights).shape != (b, n):
        raise ValueError(
            f"weights must have shape ({b}, {n}) in a batch, not {tuple(weights.shape)}"
        )
    require_finite("weights", weights)
    if (weights < 0).any() or not weights.any(1).all():
        raise ValueError("weights must not be negative, nor all zero in any problem")
    return weights.double().where(weights > 0, 0)


def _in_bandwidths(
    data: Tensor, queries: Tensor, bandwidth: Bandwidth, rounding: list[float]
) -> tuple[Tensor, Tensor, tuple[float, ...], Tensor | None]:
    """The points and the widths for the sweep, and the log of any volume that divided them."""
    b, _, d = data.shape
    h = None if type(bandwidth) is float else operators.tensor("bandwidth", bandwidth)
    if h is not None and b != d and h.shape in ((b,), (b, d)) and b > 1:
        raise ValueError(
            f"a bandwidth for each problem must have the shape ({b}, 1, 1) or ({b}, 1, {d}), "
            f"not {tuple(h.shape)}"
        )
    if h is None or h.ndim < 3:
        frame = frame_of("bandwidth", bandwidth, data.flatten(0, 1))
        _centres.require_resolved(rounding, frame.widths)
        narrowest = min(frame.widths)
        if h is None or (frame.shear is None and not operators.needs_gradient(h)):
            return data, queries, frame.widths, None
    elif h.shape in ((b, 1, 1), (b, 1, d)) and ((h > 0) & h.isfinite()).all():
        if any(rounding):
            _centres.require_resolved(rounding, h.expand(b, 1, d).amin((0, 1)).tolist())
        narrowest = float(h.detach().min()) if b else 1.0
    else:
        raise ValueError(
            f"a bandwidth for each problem must be positive, of shape ({b}, 1, 1) or ({b}, 1, {d})"
        )
    (data, queries), h = _centred(data, queries, narrowest), h.to(data.device).double()
    if h.ndim == 2:
        factor = torch.linalg.cholesky(h / 2 + h.T / 2)
        whitener = factor.inverse().T
        return data @ whitener, queries @ whitener, (1.0,) * d, factor.diag().log().sum()
    return data / h, queries / h, (1.0,) * d, h.log().expand(b, 1, d).sum(2)
