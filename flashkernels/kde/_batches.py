"""Log-densities of a batch of problems, (b, n, d) against (b, m, d), with their gradients.

The launches do not grow with b. `gradients.py` derives the sweeps. Here autograd does the rest:
a bandwidth that needs a gradient, or that is not the same for all, first divides the points.
"""

import math
from typing import Any

import torch
from torch import Tensor

from flashkernels._pairs.sums import batches
from flashkernels._pairs.sums.problem import Precision, Reduction
from flashkernels._pairs.sums.shapes import LN2, Kernel, log_height, log_volume
from flashkernels._runtime import integers
from flashkernels._runtime.arrays import Array, real_tensor, require_finite
from flashkernels._runtime.devices import Device, compute_device, home_device
from flashkernels.kde import _centres
from flashkernels.kde._autograd import operators
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import Bandwidth, frame_of
from flashkernels.kde._density import Estimate, require_held
from flashkernels.kde._inputs import require_same_columns, types_of

_WIDE = torch.float64
_OFFSETS = Reduction(moment="offset")
# On the way back a query weighs 1 / its sum, which must cancel its terms. Each precision does so
# up to this *depth*, which is minus the log of the sum, or about half the squared distance.
_DEEPEST_IN_FLOAT32, _DEEPEST = 100, 1e10
_PROBES = 8  # samples whose median is a problem's centre


def is_batch(data: Array) -> bool:
    if isinstance(data, list | tuple):
        return (
            bool(data)
            and (first := data[0]) is not None
            and operators.tensor("data", first).ndim == 2
        )
    return getattr(data, "ndim", 0) == 3


def log_density(
    data: Array,
    queries: Array,
    bandwidth: Bandwidth,
    weights: Array | None,
    precision: Precision | None,
    device: Device | None,
    estimate: Estimate,
    wide: bool,
) -> tuple[Tensor, torch.device, torch.dtype]:
    """(b, m), and the device and type of the caller's result. If `wide`, it is in float64."""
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
    elif x.dtype in integers.WIDE or q.dtype in integers.WIDE:
        x, q = x.double(), q.double()
    log_w = None
    if weights is not None:
        log_w = _log_weights(operators.tensor("weights", weights).to(x.device), b, n)
    is_recorded = operators.is_recorded(x, q, bandwidth, log_w)
    if is_recorded and estimate.kernel != "gaussian":
        raise NotImplementedError(f"gradients need kernel='gaussian': {operators.REMEDY}")
    if b and q.shape[1] and log_w is None and type(bandwidth) is float and not is_recorded:
        widths = frame_of("bandwidth", bandwidth, x[0]).widths
        _centres.require_resolved(rounding, widths)
        logs = _plainly(x, q, widths, estimate.kernel, precision, _WIDE if wide else dtype)
        height: Tensor | float = log_height(estimate.kernel, widths)
    else:
        logs, height = _in_general(
            x, q, log_w, bandwidth, estimate.kernel, precision, is_recorded, rounding
        )
    if estimate.held_in is not None and b:
        tallest = float(torch.as_tensor(height).detach().max())
        require_held(logs.detach().flatten(), tallest, (n, d), estimate.held_in)
    return logs, home, dtype


def _plainly(
    data: Tensor, queries: Tensor, widths: tuple[float, ...], kernel: Kernel,
    precision: Precision, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """With equal weights and one bandwidth, where the sweep's own merge gives the log-densities."""
    if not all(x.dtype in (torch.float32, _WIDE) for x in (data, queries)):
        data, queries = data.double(), queries.double()
    try:
        return batches.sums(data, queries, widths, None, Reduction(kernel), precision, dtype)[1][
            ..., 0
        ]
    except ValueError:
        _require_finite(data, queries)  # to give the index among the caller's points
        raise


def _in_general(
    data: Tensor, queries: Tensor, log_w: Tensor | None, bandwidth: Bandwidth, kernel: Kernel,
    precision: Precision, is_recorded: bool, rounding: list[float],
) -> tuple[Tensor, Tensor | float]:  # fmt: skip
    """The log-densities in float64, and the log of the kernel's height in each problem."""
    _require_finite(data, queries)
    b, n, d = data.shape
    if isinstance(bandwidth, str):
        bandwidth = rules.select_each(bandwidth, data.detach(), log_w, kernel)[:, None, None]
    x, q, widths, log_size = _in_bandwidths(data, queries, log_w, bandwidth, rounding)
    if not (b and q.shape[1]):
        logs = q.sum(2)
    elif is_recorded:
        # A bandwidth's gradient is a small difference of the points' own.
        exact = isinstance(log_size, Tensor) and log_size.requires_grad
        logs = _LogSums.apply(x, q, log_w, widths, "float64" if exact else precision)
    else:
        log2 = None if log_w is None else log_w / LN2
        logs, _ = batches.sums(x, q, widths, log2, Reduction(kernel), precision)
    height = -log_size - log_volume(kernel, d)
    log_total = math.log(n) if log_w is None else log_w.logsumexp(1, keepdim=True)
    return logs + (height - log_total), height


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


def _centred(
    data: Tensor, queries: Tensor, log_w: Tensor | None, width: float
) -> tuple[Tensor, Tensor]:
    """In float64, about the median of a few of each problem's samples that have weight.

    `width` is the narrowest of the kernels.
    """
    if log_w is not None:
        heaviest = data.take_along_dim(log_w.argmax(1)[:, None, None], 1)
        data = data.where(log_w.isfinite()[..., None], heaviest.detach())
    centre = _centres.unless_harmful(_centres.middle(data, _PROBES), queries, width)
    return data - centre, queries - centre


def _log_weights(weights: Tensor, b: int, n: int) -> Tensor:
    """Scaled to a largest of 1 in each problem. A weight of 0 gets no gradient."""
    if weights.shape != (b, n):
        raise ValueError(
            f"weights must have shape ({b}, {n}) in a batch, not {tuple(weights.shape)}"
        )
    require_finite("weights", weights)
    if (weights < 0).any() or not weights.any(1).all():
        raise ValueError("weights must not be negative, nor all zero in any problem")
    logs = weights.double().where(weights > 0, 1).log().where(weights > 0, -math.inf)
    return logs - logs.detach().amax(1, keepdim=True)


def _in_bandwidths(
    data: Tensor, queries: Tensor, log_w: Tensor | None, bandwidth: Bandwidth, rounding: list[float]
) -> tuple[Tensor, Tensor, tuple[float, ...], Tensor | float]:
    """The centred points, the widths left for the sweep, and the log of the kernel's size."""
    b, _, d = data.shape
    h = None if type(bandwidth) is float else operators.tensor("bandwidth", bandwidth)
    if h is None or h.ndim < 3:
        frame = frame_of("bandwidth", bandwidth, data.flatten(0, 1))
        _centres.require_resolved(rounding, frame.widths)
        data, queries = _centred(data, queries, log_w, min(frame.widths))
        if h is None or (frame.shear is None and not operators.is_recorded(h)):
            return data, queries, frame.widths, sum(map(math.log, frame.widths))
    elif h.shape in ((b, 1, 1), (b, 1, d)) and ((h > 0) & h.isfinite()).all():
        if any(rounding):
            _centres.require_resolved(rounding, h.expand(b, 1, d).amin((0, 1)).tolist())
        data, queries = _centred(data, queries, log_w, float(h.detach().min()) if b else 1.0)
    else:
        raise ValueError(
            f"a bandwidth for each problem must be positive, of shape ({b}, 1, 1) or ({b}, 1, {d})"
        )
    h = h.to(data.device).double()
    if h.ndim == 2:
        factor = torch.linalg.cholesky(h / 2 + h.T / 2)
        whitener = factor.inverse().T
        return data @ whitener, queries @ whitener, (1.0,) * d, factor.diag().log().sum()
    return data / h, queries / h, (1.0,) * d, h.log().expand(b, 1, d).sum(2)


class _LogSums(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, data: Tensor, queries: Tensor, log_w: Tensor | None,
        widths: tuple[float, ...], precision: Precision,
    ) -> Tensor:  # fmt: skip
        log2 = None if log_w is None else log_w / LN2
        reduction = _OFFSETS if ctx.needs_input_grad[1] else Reduction()
        logs, offsets = batches.sums(data, queries, widths, log2, reduction, precision)
        depth = -float(logs.min())
        if depth > _DEEPEST:
            raise ValueError(
                "in a batch, a gradient needs every query within 1e5 bandwidths of a sample"
            )
        if depth > _DEEPEST_IN_FLOAT32 and precision != "float64":
            precision = "float64"
            logs, offsets = batches.sums(data, queries, widths, log2, reduction, precision)
        ctx.save_for_backward(data, queries, log_w, logs, offsets)
        ctx.widths, ctx.precision = widths, precision
        return logs.clone()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        data, queries, log_w, logs, offsets = ctx.saved_tensors
        of_data, of_queries, of_weights, *_ = ctx.needs_input_grad
        with torch.no_grad():
            scale, dx, dw = (
                1 / g.new_tensor(ctx.widths),
                torch.zeros_like(data),
                torch.zeros_like(data[..., 0]),
            )
            for sign in (1, -1) if of_data or of_weights else ():
                pulls = (sign * g).clamp(min=0).log() - logs
                top = pulls.amax(1, keepdim=True)  # -inf in a problem with no g of this sign
                if (top == -math.inf).all():
                    continue
                log2 = ((pulls - top) / LN2).where(top.isfinite(), 0)
                sums, means = batches.sums(queries, data, ctx.widths, log2, _OFFSETS, ctx.precision)
                shares = sign * (sums + top + (0 if log_w is None else log_w)).exp()
                dx, dw = dx + shares[..., None] * means.nan_to_num(nan=0) * scale, dw + shares
            dq = g[..., None] * offsets * scale if of_queries else None
        sources = g, data, queries, logs if log_w is None else log_w
        found = [dx if of_data else None, dq, dw if of_weights else None]
        return (
            *(x if x is None else operators.first_derivative(x, *sources) for x in found),
            None,
            None,
        )
