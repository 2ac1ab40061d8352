"""The distribution function's sum: of w times the product over axes of Phi((q - x) / h).

It runs over all pairs in float64. Every factor keeps its relative accuracy in the lower tail.
"""

from torch import Tensor

from flashkernels._pairs.sums.problem import Weights, per_axis
from flashkernels._runtime.devices import back_end, on_device_of


def shares(data: Tensor, queries: Tensor, bandwidth: tuple[float, ...], weights: Weights) -> Tensor:
    """For finite points."""
    x, q = data.double(), queries.double()
    if not len(q):
        return q.new_zeros(0)
    w = x.new_ones(len(x)) if weights.log2 is None else weights.log2.exp2()
    scale = per_axis(bandwidth, x.device, 0.5**0.5, -1)
    with on_device_of(x):
        totals: Tensor = back_end("_pairs.sums", x.device).cumulative.run(x, q, scale, w)
    return (totals / w.sum()).clamp_(max=1)
