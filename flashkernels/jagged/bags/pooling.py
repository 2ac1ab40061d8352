"""The forward pass, and what it shares with the backward one."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.devices import back_end
from flashkernels.jagged._rows import offset_type
from flashkernels.jagged.bags import faults
from flashkernels.jagged.bags.slots import Batch, Group, Integers, Plan, Shape, Slots, plan_for


class Call(NamedTuple):
    """The arguments of the pooling operator, in its order."""

    tables: list[Tensor]
    ids: Tensor
    lengths: Tensor
    weights: Tensor | None
    inverse: Tensor | None  # (keys, batch): for each row of the output, its bag
    description: str
    places: Sequence[int]  # of each slot's key, among the container's keys
    inverse_places: Sequence[int]  # and among the rows of `inverse`
    strides: Sequence[int]  # each key's number of bags, or none if all have `height`
    height: int  # the most bags of any slot
    sparse: Sequence[bool]  # for each table, whether its gradient is, or none if all are dense


def kernels_for(device: torch.device) -> Any:
    return back_end("jagged.bags", device)


def uploaded(numbers: Integers, like: Tensor) -> Tensor:
    """With no wait for the device."""
    return back_end("jagged", like.device).upload(torch.from_numpy(numbers), like)


def prepared(call: Call) -> tuple[Call, Plan, Batch]:
    """The call, whose tables are now contiguous and must outlive the launches, and its parts."""
    ids, lengths, weights = call.ids, call.lengths, call.weights
    ends = lengths.cumsum(0, dtype=offset_type(lengths, ids))  # first, to run while the host plans
    plan = plan_for(call.description, call.tables, call.places)
    if not plan.is_contiguous:
        return prepared(call._replace(tables=[table.contiguous() for table in call.tables]))
    if ids.device != plan.device:
        raise ValueError(f"the batch is on {ids.device}, but the tables are on {plan.device}")
    bounds = uploaded(np.array([0, *accumulate(call.strides)]), ids) if call.strides else None
    weights = None if weights is None else weights.contiguous()
    return call, plan, Batch(ids.contiguous(), ends, weights, bounds, call.height)


def pooled(call: Call) -> Tensor:
    """(batch, the slots' columns), in float32."""
    if call.ids.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a CUDA graph cannot hold embedding bags: a replay would skip their checks"
        )
    kernels = kernels_for(call.ids.device)
    if kernels.RUNS_AHEAD:
        (found := faults.unreported(call.description, call.ids.device)).raise_any()
    else:
        found = faults.Faults(call.description, call.ids.device)
    call, plan, batch = prepared(call)
    out = call.ids.new_empty(call.height, plan.width, dtype=torch.float32)
    for group in plan.groups if call.height else ():
        kernels.pool(group, batch, out, found.cells)
    if call.inverse is not None:
        slots, batch = expansion(call, plan, out.data_ptr())
        rows = uploaded(slots.as_rows().numpy(), out)
        distinct, out = out, out.new_empty(batch.height, plan.width)
        kernels.pool(Group(rows, out.dtype, Shape.of(slots, out.dtype)), batch, out, found.cells)
        del distinct  # which the launch has read by its address
    if not kernels.RUNS_AHEAD:
        found.raise_any()
    return out


def expansion(call: Call, plan: Plan, address: int) -> tuple[Slots, Batch]:
    """Inverse indices, as a second pooling with one id in each bag.

    A slot's table is now its own columns of the first pooling's output, which is at `address`.
    """
    assert call.inverse is not None
    slots, ones = plan.slots, np.ones_like(plan.slots.rows)
    slots = slots._replace(
        address=address + torch.float32.itemsize * slots.column,
        pitch=plan.width * ones,
        rows=np.array(call.strides)[slots.place] if call.strides else call.height * ones,
        is_mean=0 * ones,
        place=np.array(call.inverse_places),
        number=slots.number + len(ones),
    )
    ids = call.inverse.contiguous().flatten()
    ends = torch.arange(1, len(ids) + 1, device=ids.device)
    return slots, Batch(ids, ends, None, None, call.inverse.shape[1])
