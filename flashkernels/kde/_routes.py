"""A density's way to its sums: plain, recorded for autograd, as a batch, or across ranks."""

from collections.abc import Callable

import torch
from torch import Tensor

from flashkernels._pairs.sums.progress import bar
from flashkernels._pairs.sums.shapes import log_height
from flashkernels._runtime.arrays import real_tensor
from flashkernels._runtime.devices import delivered, home_device
from flashkernels._runtime.groups import Group
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde import _batches, _density, _shards
from flashkernels.kde._autograd import operators
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import frame_of
from flashkernels.kde._density import Call, Found
from flashkernels.kde._inputs import read, require_same_columns, types_of


@keeps_subnormals
def signed_log(call: Call, group: Group | None, progress: bool, keep_float64: bool) -> Found:
    """If `keep_float64`, the size and the sign are left in float64, for more arithmetic."""
    with bar(progress):
        if group is None:
            size, sign, home, dtype = _on_this_rank(call, keep_float64)
        else:
            size, sign, home, dtype = _untraced(_on_all_ranks)(call, group)
    if not keep_float64 and (size.dtype != dtype or size.device != home):
        size = delivered(size.to(dtype), home)
        sign = None if sign is None else delivered(sign.to(dtype), home)
    return size, sign, home, dtype


def _untraced(route: Callable[..., Found]) -> Callable[..., Found]:
    """For a route that is no operator, and so breaks a compiler's graph."""
    return torch.compiler.disable(route) if torch.compiler.is_compiling() else route


def _on_this_rank(call: Call, keep_float64: bool) -> Found:
    data, queries, bandwidth, weights, precision, device, estimate, where, method = call
    estimate.check()
    require_same_columns(data, queries, where, bandwidth=bandwidth)
    if _batches.is_batch(data) and not estimate.leave_one_out:
        return _untraced(_batches.log_density)(call, keep_float64)
    if operators.is_recorded(data, queries, bandwidth, weights):
        if not where.named:
            return operators.recorded_signed_log(call)
        if torch.compiler.is_compiling():
            return _untraced(_on_this_rank)(call, keep_float64)
        raise NotImplementedError(f"there are no gradients with {where.named}: {operators.REMEDY}")
    inputs = read(data, queries, weights, precision, device, method, None, where)
    frame, dtype = rules.resolve(inputs, bandwidth, estimate.kernel), inputs.dtype
    size, sign = _density.signed_log(
        inputs, frame, estimate, torch.float64 if keep_float64 else dtype
    )
    return size, sign, inputs.home, dtype


def _on_all_ranks(call: Call, group: Group) -> Found:
    def start() -> tuple[_shards.Shard, Tensor]:
        if operators.is_recorded(call.queries):
            raise NotImplementedError(f"group has no gradients: {operators.REMEDY}")
        return _shards.Shard.of(call.data, call.weights, bandwidth=call.bandwidth), queries()

    def queries() -> Tensor:
        home = home_device(call.device, data=call.data, queries=call.queries)
        return real_tensor("queries", call.queries).to(home)

    def local() -> tuple[Tensor, Tensor | None]:
        return _on_this_rank(call._replace(estimate=call.estimate._replace(held_in=None)), True)[:2]

    options = {"bandwidth": call.bandwidth, "precision": call.precision}
    options |= call.estimate._asdict() | call.where._asdict()
    size, sign, sample_type, n = _shards.signed_log(group, start, local, options)
    points = queries()
    if call.estimate.held_in is not None and len(points):
        points = points.view(len(points), -1)
        widths = frame_of("bandwidth", call.bandwidth, points).widths
        height = log_height(call.estimate.kernel, widths)
        _density.require_held(size, height, (n, len(widths)), call.estimate.held_in)
    dtype = types_of(sample_type, points.dtype, call.precision)[1]
    return size, sign if call.estimate.laplace else None, points.device, dtype
