"""The gradients of the tables and of a batch's weights, which have the same bits on every run."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels.jagged.bags import faults
from flashkernels.jagged.bags.pooling import Call, kernels_for, prepared
from flashkernels.jagged.bags.slots import Integers, Runs, Shape, Targets, Terms
from flashkernels.jagged.bags.terms import runs_of, store_sums, terms_of
from flashkernels.jagged.bags.uploads import is_capturing, uploaded

Mask = NDArray[np.bool_]


class Backward:
    """The gradients of one call, given that of its output."""

    def __init__(self, call: Call, gradient: Tensor, of_weights: bool = False) -> None:
        faults.raise_unreported(call.description, gradient.device)
        self._call, self._plan, batch = prepared(call)
        self._ids, self._tables, self._terms = batch.ids, self._plan.tables, None
        if len(call.ids) and call.height and len(gradient):
            self._terms = terms_of(call, self._plan, batch, gradient, with_positions=of_weights)

    def of_dense_tables(self, dtype: torch.dtype, is_wanted: Mask) -> Tensor:
        """Those of some tables of one type, flat and joined."""
        sizes = self._tables.rows * self._tables.width * is_wanted
        out = self._ids.new_zeros(sizes.sum(), dtype=dtype)
        if self._terms is not None:
            targets = self._targets(is_wanted, (sizes.cumsum() - sizes) * dtype.itemsize)
            store_sums(self._runs, targets, self._plan.shape, out)
        return out

    def of_sparse_tables(self, dtype: torch.dtype, is_wanted: Mask) -> list[Tensor]:
        """Those of some tables of one type. Counting the rows that they have waits for a GPU."""
        if is_capturing(self._ids.device):
            raise RuntimeError(
                "a CUDA graph cannot hold a sparse gradient, whose size changes: "
                "train the tables with flashkernels.jagged.optim"
            )
        tables, ids = self._tables, self._ids.new_empty(0).long()
        counts, out = np.zeros_like(tables.rows), ids.to(dtype)
        if self._terms is not None:
            # Each run is one row of the result, and the runs of a table are neighbours.
            rows, run = self._runs.rows.unique_consecutive(return_inverse=True)
            edges = uploaded(np.append(tables.first_row, self._terms.total_rows), rows)
            ends = torch.searchsorted(rows.long(), edges).cpu().numpy()
            counts, targets = np.diff(ends), self._targets(is_wanted, 0 * tables.address)
            table = torch.searchsorted(
                edges, rows.long(), right=True
            )  # plus 1, or an end for no term
            sizes = uploaded(np.pad(targets.width, 1), rows)[table]
            out = out.new_empty(int(counts @ targets.width))
            if len(out):
                places = (sizes.cumsum(0) - sizes)[run]
                store_sums(self._runs, targets, self._plan.shape, out, places)
            ids = (rows - edges[table - 1])[ends[0] : ends[-1]]
        indices = ids.split(counts.tolist())
        values = out.split((counts * tables.width * is_wanted).tolist())
        return [
            torch.sparse_coo_tensor(
                indices[i][None], values[i].view(counts[i], size[1]), size,
                is_coalesced=True, check_invariants=False,
            )
            for i, size in enumerate(zip(tables.rows.tolist(), tables.width.tolist(), strict=True))
            if is_wanted[i]
        ]  # fmt: skip

    def of_weights(self) -> Tensor:
        """For each id: its rows' products with their bags' gradients, summed over its slots."""
        terms, plan, count = self._terms, self._plan, len(self._ids)
        total = self._ids.new_zeros(count, dtype=torch.float32)
        if terms is None:
            return total
        assert terms.positions is not None
        products = total.new_zeros(len(terms.rows))
        for _, dtype, shape in plan.groups:
            own = np.stack(self._targets(plan.has_type(dtype), self._tables.address), 1)
            kernels_for(total.device).multiply(terms, uploaded(own, total), products, dtype, shape)
        # The products are now terms themselves, of a table with one column and a row for each id.
        start, size = products.data_ptr(), products.itemsize
        sources = torch.arange(start, start + products.nbytes, size, device=total.device)
        tables = torch.zeros_like(terms.tables)
        by_id = Terms(terms.positions, tables, sources, None, None, count, (products,))
        targets = Targets.of(*np.array([[0], [1], [0], [count], [1]]))
        store_sums(runs_of([by_id]), targets, Shape(8, 1), total)
        return total

    def _targets(self, is_wanted: Mask, addresses: Integers) -> Targets:
        return self._tables._replace(address=addresses, width=self._tables.width * is_wanted)

    @cached_property
    def _runs(self) -> Runs:
        assert self._terms is not None
        return runs_of([self._terms])
