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
from flashkernels.jagged.bags.slots import Batch, Group, Plan, Slots, plan_for
from flashkernels.jagged.bags.uploads import held, uploaded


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


def checked(call: Call) -> tuple[Call, Plan, Batch, faults.Faults]:
    """The same and a place for its faults, once any of an earlier call have been raised."""
    if kernels_for(device := call.ids.device).RUNS_AHEAD:
        (found := faults.unreported(call.description, device)).raise_any()
    else:
        found = faults.Faults(call.description, device)
    return *prepared(call), found


def pooled(call: Call) -> Tensor:
    """(batch, the slots' columns), in float32."""
    return pooled_from(*checked(call))


def pooled_from(call: Call, plan: Plan, batch: Batch, found: faults.Faults) -> Tensor:
    kernels = kernels_for(plan.device)
    out = call.ids.new_empty(call.height, plan.width, dtype=torch.float32)
    for group in plan.groups if call.height else ():
        kernels.pool(group, batch, out, found.cells)
        held(group.slots)
    if call.inverse is not None:
        slots, batch = expansion(call, plan)
        group = Group(uploaded(slots.as_rows(), out), out.dtype, plan.shape)
        distinct, out = out, out.new_empty(batch.height, plan.width)
        kernels.pool(group, batch, out, found.cells, distinct)
    if not kernels.RUNS_AHEAD:
        found.raise_any()
    return out


def expansion(call: Call, plan: Plan) -> tuple[Slots, Batch]:
    """Inverse indices, as a second pooling with one id in each bag.

    A slot's table is now its own columns of the first pooling's output, from whose start its
    address counts.
    """
    assert call.inverse is not None
    slots, ones = plan.slots, np.ones_like(plan.slots.rows)
    slots = slots._replace(
        address=torch.float32.itemsize * slots.column,
        pitch=plan.width * ones,
        rows=np.array(call.strides)[slots.place] if call.strides else call.height * ones,
        is_mean=0 * ones,
        place=np.array(call.inverse_places),
        number=slots.number + len(ones),
        table=slots.number,
        first_row=call.height * slots.number,
    )
    ids = call.inverse.contiguous().flatten()
    ends = torch.arange(1, len(ids) + 1, device=ids.device)
    return slots, Batch(ids, ends, None, None, call.inverse.shape[1])
