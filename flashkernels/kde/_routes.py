"""A density's way to its sums: plain, recorded for autograd, as a batch, or across ranks."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import Method, Precision
from flashkernels._pairs.sums.progress import bar
from flashkernels._pairs.sums.shapes import log_height
from flashkernels._runtime.arrays import Array, real_tensor
from flashkernels._runtime.devices import Device, delivered, home_device
from flashkernels._runtime.groups import Group
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde import _batches, _density, _shards
from flashkernels.kde._autograd import operators
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import Bandwidth, frame_of
from flashkernels.kde._density import Estimate
from flashkernels.kde._inputs import read, require_same_columns, types_of
from flashkernels.kde._spaces.shapes import SpaceOptions

Found = tuple[Tensor, Tensor | None, torch.device, torch.dtype]


class Call(NamedTuple):
    """The arguments of a density."""

    data: Array
    queries: Array
    bandwidth: Bandwidth
    weights: Array | None
    precision: Precision | None
    device: Device | None
    estimate: Estimate
    where: SpaceOptions
    method: Method


@keeps_subnormals
def signed_log(call: Call, group: Group | None, progress: bool, wide: bool) -> Found:
    """The log of each density's size, any sign, and the device and type of the caller's result.

    If `wide`, the first two are left in float64 for more arithmetic.
    """
    with bar(progress):
        if group is None:
            size, sign, home, dtype = _on_this_rank(call, wide)
        else:
            size, sign, home, dtype = _untraced(_on_all_ranks)(call, group)
    if not wide and (size.dtype != dtype or size.device != home):
        size = delivered(size.to(dtype), home)
        sign = None if sign is None else delivered(sign.to(dtype), home)
    return size, sign, home, dtype


def _untraced(route: Callable[..., Found]) -> Callable[..., Found]:
    """For a route that is no operator, and so breaks a compiler's graph."""
    return torch.compiler.disable(route) if torch.compiler.is_compiling() else route


def _on_this_rank(call: Call, wide: bool) -> Found:
    data, queries, bandwidth, weights, precision, device, estimate, where, method = call
    estimate.check()
    require_same_columns(data, queries, where, bandwidth=bandwidth)
    if _batches.is_batch(data) and not estimate.leave_one_out:
        return _untraced(_as_a_batch)(call, wide)
    if where.named:
        return _untraced(_in_a_space)(call, wide)
    if operators.is_recorded(data, queries, bandwidth, weights):
        return operators.recorded_signed_log(
            data, queries, bandwidth, weights, precision, device, method, estimate
        )
    return _plainly(call, wide)


def _plainly(call: Call, wide: bool) -> Found:
    data, queries, bandwidth, weights, precision, device, estimate, where, *_ = call
    inputs = read(data, queries, weights, precision, device, call.method, None, where)
    frame = rules.resolve(inputs, bandwidth, estimate.kernel)
    size, sign = _density.signed_log(
        inputs, frame, estimate, torch.float64 if wide else inputs.dtype
    )
    return size, sign, inputs.home, inputs.dtype


def _in_a_space(call: Call, wide: bool) -> Found:
    if operators.is_recorded(call.data, call.queries, call.bandwidth, call.weights):
        raise NotImplementedError(
            f"there are no gradients with {call.where.named}: {operators.REMEDY}"
        )
    return _plainly(call, wide)


def _as_a_batch(call: Call, wide: bool) -> Found:
    data, queries, bandwidth, weights, precision, device, estimate, where, *_ = call
    if where.named or estimate.laplace:
        refused = where.named or "laplace"
        raise ValueError(f"a batch does not go with {refused}: loop over its problems")
    size, home, dtype = _batches.log_density(
        data, queries, bandwidth, weights, precision, device, estimate, wide
    )
    return size, None, home, dtype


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
