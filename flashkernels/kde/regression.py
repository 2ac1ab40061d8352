"""Nadaraya-Watson regression: the mean of the samples' values, weighted by their terms."""

from __future__ import annotations  # so that help() shows the types by their short names

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import Mean, Method, Precision, Problem, Reduction
from flashkernels._pairs.sums.progress import bar
from flashkernels._runtime.arrays import Array, real_tensor, require_finite
from flashkernels._runtime.devices import Device, delivered
from flashkernels.kde._autograd import operators
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import Bandwidth, Frame
from flashkernels.kde._inputs import Inputs, read, require_same_columns
from flashkernels.kde._spaces.shapes import Bounds, Metric, PerAxis, SpaceOptions

__all__ = ["regress"]


@operators.untraced
def regress(
    data: Array,
    values: Array,
    queries: Array,
    bandwidth: Bandwidth,
    *,
    weights: Array | None = None,
    precision: Precision | None = None,
    bounds: Bounds | None = None,
    period: PerAxis = None,
    metric: Metric = "euclidean",
    device: Device | None = None,
    method: Method = "auto",
    progress: bool = False,
) -> Tensor:
    """Nadaraya-Watson regression: at each query, sum w exp(-u) y / sum w exp(-u).

    `values` is (n,) or (n, v), and the result (m,) or (m, v). Far from the data it tends to the
    nearest sample's value. It errs by at most the precision's tolerance times the range of that
    column of the values. The other arguments are those of `log_density`. A rule looks at `data`
    alone, and so chooses a width for their density and not for the values.
    """
    where = SpaceOptions(bounds, period, metric)
    require_same_columns(data, queries, where, bandwidth=bandwidth)
    inputs = read(data, queries, weights, precision, device, method, where=where)
    with bar(progress):
        return _means(inputs, rules.resolve(inputs, bandwidth), values)


def _means(inputs: Inputs, frame: Frame, values: Array) -> Tensor:
    given, n = real_tensor("values", values), len(inputs.data)
    if given.ndim not in (1, 2) or len(given) != n or not given.numel():
        raise ValueError(
            f"values must have shape ({n},) or ({n}, v) to match data, not {tuple(given.shape)}"
        )
    y = given.to(inputs.data.device).double().reshape(n, -1)
    require_finite("values", given)
    if inputs.weights.log2 is not None:  # a value without weight must not widen the range
        y = y.where(inputs.weights.log2[:, None].isfinite(), y[inputs.weights.log2.argmax()])
    low, high = y.aminmax(dim=0)
    origin = torch.zeros_like(low).clamp(low, high)  # which keeps the digits of values near 0
    unit = (high - origin).maximum(origin - low)
    unit = unit.where(unit > 0, 1)
    reduction = Reduction(moment="values", values=((y - origin) / unit).contiguous())

    inputs.require_queries_inside()
    problem = Problem(*frame.points(inputs), frame.widths, inputs.weights, reduction, Mean(y.dtype))
    means = inputs.solve(problem).value
    for row in means.isnan().any(1).nonzero()[:1, 0].tolist():
        raise ValueError(f"query {row} lies too far from every sample for this bandwidth")
    dtype = inputs.dtype if given.is_floating_point() and given.itemsize <= 4 else torch.float64
    result = (origin + means * unit).clamp(low, high).to(dtype)
    return delivered(result if given.ndim == 2 else result[:, 0], inputs.home)
