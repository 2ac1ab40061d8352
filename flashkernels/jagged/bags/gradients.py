"""The backward pass, which gives the same bits on every run.

A *term* is one id in one slot. The gradient of a table's row is a sum over the terms with that id.
Sorting the terms by row makes each such sum a *run* of neighbours, which a kernel adds up in a
fixed order. Adding them as they come would need atomics, whose order changes.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels.jagged.bags import faults
from flashkernels.jagged.bags.pooling import Call, expansion, kernels_for, prepared, uploaded
from flashkernels.jagged.bags.slots import Batch, Integers, Plan, Runs, Shape, Slots

Mask = NDArray[np.bool_]


class _Terms:
    """A batch's terms, in copies of its ids: as many as the most tables that share a key.

    What is left over, and any id outside its table, belongs to a spare slot that has no columns.
    """

    def __init__(self, slots: Slots, batch: Batch, gradient: Tensor) -> None:
        ids, ends, weights, bounds, height = batch
        self.slots, self.gradient = slots, gradient
        at = torch.arange(len(ids), dtype=ends.dtype, device=ids.device)
        bag = torch.searchsorted(ends[:-1], at, right=True)
        if bounds is None:
            keys, place, row = len(ends) // height, bag // height, bag % height
        else:
            keys, place = len(bounds) - 1, torch.searchsorted(bounds[1:-1], bag, right=True)
            row = bag - bounds[place]
        slot = uploaded(_slots_by_place(slots.place, keys), ids).index_select(1, place)
        is_inside = (ids >= 0) & (ids < self.of(slots.rows, slot))
        self.slot = slot.where(is_inside, len(slots.rows)).flatten()
        self.id = ids.where(is_inside, 0).flatten()
        self.source = (row * gradient.shape[1] + self.of(slots.column, slot)).flatten()
        self.scale = None if weights is None else weights.repeat(len(slot))
        if slots.is_mean.any():
            lengths = ends.diff(prepend=ends.new_zeros(1)).index_select(0, bag)
            self.scale = (1 / lengths.float()).where(self.of(slots.is_mean, slot) > 0, 1).flatten()

    def of(self, field: Integers, slot: Tensor, spare: int = 0) -> Tensor:
        """A field of the slots, for each of these terms. The field is copied to their device."""
        return uploaded(np.append(field, spare), slot).take(slot)

    def sorted(self, first_rows: Integers) -> "_Sorted":
        """`first_rows` numbers the slots' tables' rows through."""
        total = int((first_rows + self.slots.rows).max())
        rows = self.of(first_rows, self.slot, spare=total) + self.id
        rows, order = (rows.int() if total < 1 << 31 else rows).sort(stable=True)
        scale = None if self.scale is None else self.scale.take(order)
        slot, ids, source = (x.take(order) for x in (self.slot, self.id, self.source))
        return _Sorted(rows, slot, ids, source, scale)


class _Sorted(NamedTuple):
    rows: Tensor
    slot: Tensor
    id: Tensor
    source: Tensor
    scale: Tensor | None


def _slots_by_place(places: Integers, keys: int) -> Integers:
    """(copies, keys): the slots that look up each key, and then the spare one."""
    order = places.argsort(kind="stable")
    copy = np.arange(len(places)) - places[order].searchsorted(places[order])
    table = np.full((copy.max() + 1, keys), len(places))
    table[copy, places[order]] = order
    return table


def _add_runs(
    terms: _Terms, ordered: _Sorted, widths: Tensor, targets: Tensor, out: Tensor
) -> None:
    runs = Runs(ordered.rows, ordered.source, targets, widths, ordered.scale)
    widest = int(terms.slots.width.max())
    shape = Shape.of_output(terms.slots)
    kernels_for(out.device).add_runs(runs, terms.gradient, out, widest, shape)


def _add_in_place(
    terms: _Terms, ordered: _Sorted, starts: Integers, is_wanted: Mask | bool, out: Tensor
) -> None:
    """Each slot's table has its gradient in `out`, from its start on."""
    slots, slot = terms.slots, ordered.slot
    targets = terms.of(starts, slot) + ordered.id * terms.of(slots.pitch, slot)
    _add_runs(terms, ordered, terms.of(slots.width * is_wanted, slot), targets, out)


class Backward:
    """The gradients of one call, given that of its output."""

    def __init__(self, call: Call, gradient: Tensor) -> None:
        if kernels_for(gradient.device).RUNS_AHEAD:
            faults.unreported(call.description, gradient.device).raise_any()
        self._call, plan, self._batch = prepared(call)
        self._plan, self._terms, gradient = plan, None, gradient.contiguous()
        self._sizes = np.array([table.shape for table in call.tables])
        self._first_rows = self._sizes[:, 0].cumsum() - self._sizes[:, 0]
        self._ordered: _Sorted | None = None
        if not (len(call.ids) and call.height):
            return
        if gradient.data_ptr() % 16:  # the kernels load 16 bytes at a time
            gradient = gradient.clone()
        if call.inverse is not None:
            gradient = _before_expansion(call, plan, gradient)
        self._terms = _Terms(plan.slots, self._batch, gradient)

    def of_dense_tables(self, dtype: torch.dtype, is_wanted: Mask) -> Tensor:
        """Those of some tables of one type, flat and joined."""
        sizes, table = self._sizes.prod(1) * is_wanted, self._plan.table
        out = self._batch.ids.new_zeros(sizes.sum(), dtype=dtype)
        if self._terms is not None:
            starts = (sizes.cumsum() - sizes)[table]
            _add_in_place(self._terms, self._sorted(), starts, is_wanted[table], out)
        return out

    def of_sparse_tables(self, dtype: torch.dtype, is_wanted: Mask) -> list[Tensor]:
        """Those of some tables of one type. Counting the rows that they have waits for a GPU."""
        ids, terms, first_rows = self._batch.ids.new_empty(0).long(), self._terms, self._first_rows
        counts, out = np.zeros_like(first_rows), ids.to(dtype)
        if terms is not None:
            # Each run is one row of the result, and the runs of a table are neighbours.
            ordered, width = self._sorted(), terms.slots.width * is_wanted[self._plan.table]
            rows, run, lengths = ordered.rows.unique_consecutive(
                return_inverse=True, return_counts=True
            )
            widths, firsts = terms.of(width, ordered.slot), lengths.cumsum(0) - lengths
            sizes = widths.take(firsts)
            out = out.new_empty(int(sizes.sum()))
            if len(out):
                _add_runs(terms, ordered, widths, (sizes.cumsum(0) - sizes).take(run), out)
            ends = rows.cpu().numpy().searchsorted(first_rows + self._sizes[:, 0])
            ids, counts = ordered.id.take(firsts[: ends[-1]]).long(), np.diff(ends, prepend=0)
        indices = ids.split(counts.tolist())
        values = out.split((counts * self._sizes[:, 1] * is_wanted).tolist())
        return [
            torch.sparse_coo_tensor(
                indices[i][None], values[i].view(counts[i], size[1]), size,
                is_coalesced=True, check_invariants=False,
            )
            for i, size in enumerate(self._sizes.tolist())
            if is_wanted[i]
        ]  # fmt: skip

    def of_weights(self) -> Tensor:
        """For each id: its rows' products with their bags' gradients, summed over its slots."""
        terms, plan, ids = self._terms, self._plan, self._batch.ids
        total = ids.new_zeros(len(ids), dtype=torch.float32)
        if terms is None:
            return total
        for _, dtype, shape in plan.groups:
            widths = terms.of(plan.slots.width * plan.has_type(dtype)[plan.table], terms.slot)
            addresses = terms.of(plan.slots.address, terms.slot)
            addresses += terms.id * widths * dtype.itemsize
            products = total.new_empty(len(widths))
            kernels_for(ids.device).multiply(
                addresses, terms.source, widths, terms.gradient, products, dtype, shape
            )
            total += products.view(-1, len(ids)).sum(0)
        return total

    def _sorted(self) -> _Sorted:
        assert self._terms is not None
        if self._ordered is None:
            self._ordered = self._terms.sorted(self._first_rows[self._plan.table])
        return self._ordered


def _before_expansion(call: Call, plan: Plan, gradient: Tensor) -> Tensor:
    """The gradient of the distinct bags, which are the tables of `pooling.expansion`."""
    slots, batch = expansion(call, plan, address=0)
    terms, out = _Terms(slots, batch, gradient), gradient.new_zeros(call.height, plan.width)
    ordered = terms.sorted(call.height * plan.slots.number)
    _add_in_place(terms, ordered, slots.column, True, out.view(-1))
    return out
