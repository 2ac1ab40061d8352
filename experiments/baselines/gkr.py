"""Other ways to evaluate a trace's columns. Each is a function from a point to (columns, 4).

Folding and the per-table dot product are our versions of SP1's methods, not SP1's binaries.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from flashkernels import gkr
from flashkernels.bench import Method, Unsupported

Evaluate = Callable[[gkr.JaggedTrace, Tensor], Tensor]


def filled_tables(trace: gkr.JaggedTrace) -> list[Tensor]:
    return [table for section in trace.tables for table in section.values() if table.numel()]


def folding(trace: gkr.JaggedTrace) -> Callable[[Tensor], Tensor]:
    """One pass over the whole jagged buffer for each variable."""
    return partial(gkr.evaluate_columns, trace, method="fold")


def per_table_dot(trace: gkr.JaggedTrace) -> Callable[[Tensor], Tensor]:
    """The whole eq table, then a product and a reduction for each table."""
    tables = filled_tables(trace)

    def evaluate(point: Tensor) -> Tensor:
        if trace.device.type != "cuda":
            raise Unsupported("the per-table dot product is a Triton kernel, and needs CUDA")
        from experiments.baselines.gkr_triton import table_dots

        return table_dots(
            tables, gkr.eq_table(point, trace.field, device=trace.device), trace.field
        )

    return evaluate


def torch_int64(trace: gkr.JaggedTrace) -> dict[str, Callable[[Tensor], Tensor]]:
    """In blocks of several sizes, given our eq table. Only a CPU has an int64 matrix product."""
    tables, p, on_gpu = filled_tables(trace), trace.field.p, trace.device.type == "cuda"

    def evaluate(sums: Callable[..., Tensor], cells: int, point: Tensor) -> Tensor:
        eq = gkr.eq_table(point, trace.field, device=trace.device)
        eq = eq[: max(table.shape[1] for table in tables)].T.long().contiguous()
        if sums is _product_sums:
            eq = torch.cat([eq & 0xFFFF, eq >> 16])
        values = eq.new_zeros(sum(map(len, tables)), 4)
        for table, own in zip(tables, values.split([len(t) for t in tables]), strict=True):
            for columns, rows in _blocks(table, cells):
                own[columns] += sums(
                    table[columns, rows].long(), eq[:, : table.shape[1]][:, rows], p
                )
        return (values % p).int()

    forms = {"remainders": _remainder_sums} | ({} if on_gpu else {"product": _product_sums})
    return {
        f"{name}, {1 << power} cells": partial(evaluate, sums, 1 << power)
        for name, sums in forms.items()
        for power in ((22, 26) if on_gpu else (16, 19))
    }


def _blocks(table: Tensor, cells: int) -> Iterator[tuple[slice, slice]]:
    width, height = table.shape
    rows = min(height, cells if table.is_cuda else 1 << 14)
    columns = max(1, cells // rows)
    for column in range(0, width, columns):
        for row in range(0, height, rows):
            yield slice(column, column + columns), slice(row, row + rows)


def _remainder_sums(block: Tensor, eq: Tensor, p: int) -> Tensor:
    return (block[:, None] * eq).remainder_(p).sum(2)


def _product_sums(block: Tensor, halves: Tensor, p: int) -> Tensor:
    """With 16-bit halves of eq, the sums of a block's rows fit in int64 unreduced."""
    low, high = (block @ halves.T % p).chunk(2, 1)
    return (low + (high << 16)) % p


def plain_read(trace: gkr.JaggedTrace) -> Method:
    """The limit: the faster of two reductions that only read the buffer."""
    cells = trace.buffer
    return Method(
        "plain read",
        {"sum": partial(cells.sum, dtype=torch.int32), "max": cells.amax},
        warms_up=False,
    )
