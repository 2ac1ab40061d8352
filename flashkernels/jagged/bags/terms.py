"""A batch's terms, sorted into runs, from which both the gradients and the optimisers work.

A *term* is one id in one slot. The gradient of a table's row is a sum over the terms with that id.
Sorting the terms by row makes each such sum a *run* of neighbours, which a kernel adds up in a
fixed order. Adding them as they come would need atomics, whose order changes from run to run.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from flashkernels.jagged.bags import rules
from flashkernels.jagged.bags.pooling import Call, expansion, kernels_for
from flashkernels.jagged.bags.slots import Batch, Plan, Readers, Runs, Shape, Targets, Terms
from flashkernels.jagged.bags.uploads import held, is_capturing, uploaded

_FEW_TERMS = 1 << 18  # room for this many costs less than a wait to count them


def terms_of(
    call: Call, plan: Plan, batch: Batch, gradient: Tensor, with_positions: bool = False
) -> Terms:
    """From the gradient of the output, for a call with some ids. `_room` says when it waits."""
    gradient = gradient.contiguous()
    if gradient.data_ptr() % 16:  # the kernels load 16 bytes at a time
        gradient = gradient.clone()
    held(plan.readers.slots)
    if call.inverse is None:
        return _listed(plan.readers, batch, gradient, with_positions)

    # First comes the gradient of the distinct bags, which are the tables of the expansion.
    slots, inverse = expansion(call, plan)
    readers = Readers.of(slots, uploaded(slots.as_rows(), gradient))
    first = runs_of([_listed(readers, inverse, gradient)])
    distinct = gradient.new_zeros(call.height, plan.width)
    targets = Targets.of(slots.address, slots.pitch, slots.first_row, slots.rows, slots.width)
    store_sums(first, targets, plan.shape, distinct)
    terms = _listed(plan.readers, batch, distinct, with_positions)
    terms.rows[-1:].masked_fill_(first.rows[:1] < 0, -1)
    return terms


def _listed(
    readers: Readers, batch: Batch, gradient: Tensor, with_positions: bool = False
) -> Terms:
    ids, room, total = batch.ids, _room(readers, batch) + 1, readers.total_rows
    has_scales = batch.weights is not None or readers.has_mean
    terms = Terms(
        ids.new_full((room,), total, dtype=torch.int32 if total < 1 << 31 else torch.int64),
        ids.new_empty(room, dtype=torch.int32),
        ids.new_empty(room, dtype=torch.int64),
        gradient.new_empty(room) if has_scales else None,
        ids.new_full((room,), len(ids), dtype=torch.int64) if with_positions else None,
        total,
        (gradient,),
    )
    kernels_for(ids.device).list_terms(readers.slots, batch, terms)
    return terms


def _room(readers: Readers, batch: Batch) -> int:
    """For the terms. Counting them waits for a GPU, but only where keys differ in their readers."""
    (ids, ends, _, bounds, height), by_key = batch, readers.by_key
    keys = ends.shape[0] // height if bounds is None else bounds.shape[0] - 1
    most, is_even = readers.most * ids.shape[0], readers.is_even and keys == len(by_key)
    if is_even or (most <= _FEW_TERMS and ids.is_cuda) or is_capturing(ids.device):
        return most
    starts = pad(ends, (1, 0))
    edges = starts[::height] if bounds is None else starts[bounds]
    return int(np.clip(np.diff(edges.cpu().numpy())[: len(by_key)] @ by_key, 0, most))


def runs_of(passes: Sequence[Terms]) -> Runs:
    """Of one or more backward passes through the same tables."""
    terms = passes[0]
    if len(passes) > 1:
        terms = terms._replace(
            rows=torch.cat([x.rows for x in passes]),
            tables=torch.cat([x.tables for x in passes]),
            sources=torch.cat([x.sources for x in passes]),
            scales=None if terms.scales is None else torch.cat([x.scales for x in passes]),  # type: ignore[misc]
            gradients=tuple(gradient for x in passes for gradient in x.gradients),
        )
    rows, order = kernels_for(terms.rows.device).in_order(terms.rows, terms.total_rows)
    return Runs(rows, order, terms)


def store_sums(
    runs: Runs, targets: Targets, shape: Shape, out: Tensor, places: Tensor | None = None
) -> None:
    """The targets' addresses count from the start of `out`.

    `places` may give, for each sorted term, the entry of `out` at which its run's sum starts.
    """
    kernels_for(out.device).add_runs(
        runs, uploaded(np.stack(targets, 1), out), int(targets.width.max()), shape,
        rules.Rule(rules.GRADIENT), out, places,
    )  # fmt: skip
