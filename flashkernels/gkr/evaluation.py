"""Every column of a trace, evaluated at a point."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Literal, NamedTuple

from torch import Tensor

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import compute_device
from flashkernels.gkr._backend import backend
from flashkernels.gkr._chunks import CHUNK
from flashkernels.gkr._inputs import points, require_elements
from flashkernels.gkr.trace import JaggedTrace

__all__ = ["evaluate_columns", "evaluate_tables"]

_Method = Literal["dot", "fold"]


class _Tuning(NamedTuple):
    chunk: int = CHUNK


def evaluate_columns(
    trace: JaggedTrace, point: Array, *, method: _Method = "dot", _tuning: _Tuning | None = None
) -> Tensor:
    """The multilinear extension of each column at a point: the sum of column[i] eq[i].

    Columns are padded with zeros to 2^n rows, and `point[0]` binds the top bit of the row. The sum
    is linear in the cells, so cells in Montgomery form give results in that form.

    Args:
        trace: The tables.
        point: n elements of the extension, (n, 4), or a batch of points, (b, n, 4), in canonical
            form and on any device.
        method: "dot" reads the trace once, whatever the batch. "fold" fixes one variable after
            another. It gives the same results more slowly, with three times the trace's memory.

    Returns:
        (columns, 4) or (b, columns, 4), as int32 on the trace's device. The columns are those of
        the tables that have rows: the preprocessed tables, then the main ones.
    """
    if not isinstance(trace, JaggedTrace):
        raise ValueError(f"trace must be a JaggedTrace, not {type(trace).__name__}")
    if method not in ("dot", "fold"):
        raise ValueError(f"method must be 'dot' or 'fold', not {method!r}")
    given, columns, field = points(point), trace._columns, trace.field
    trace._require_room(given.shape[-2])
    place = compute_device(trace.device)
    cells, batch = trace.buffer.to(place), given if given.ndim == 3 else given[None]
    batch = batch.to(
        place, non_blocking=place.type == "cuda" and not batch.is_pinned()
    ).contiguous()

    has_work = columns.count > 0 and batch.shape[0] > 0
    if has_work and method == "dot":
        # The back end looks at coordinates and cells as it goes, which spares a pass over each.
        chunk, check = (_tuning or _Tuning()).chunk, not trace._is_checked
        values, in_field = backend(place).dot(cells, columns, batch, field, chunk, check)
        if not in_field:
            trace._check()
            require_elements({"point": given}, field.p)
        trace._is_checked = True
    else:
        trace._check()
        require_elements({"point": given}, field.p)
        values = cells.new_empty(len(batch), columns.count, 4)
        for z, row in zip(batch, values, strict=True) if has_work else ():
            row.copy_(_folded(trace, cells, z))
    return (values if given.ndim == 3 else values[0]).to(trace.device)


def evaluate_tables(
    trace: JaggedTrace, point: Array, *, method: _Method = "dot"
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """`evaluate_columns`, split into a dict of preprocessed tables and a dict of main ones.

    Each table's name leads to (width, 4), or to (b, width, 4). One with no rows has zeros.
    """
    values = evaluate_columns(trace, point, method=method)
    layout = trace.layout
    widths = [at.width for section in layout for at in section.values() if at.height]
    parts = iter(values.split(widths, -2))
    preprocessed, main = (
        {
            name: next(parts) if at.height else values.new_zeros(*values.shape[:-2], at.width, 4)
            for name, at in section.items()
        }
        for section in layout
    )
    return preprocessed, main


def _folded(trace: JaggedTrace, values: Tensor, point: Tensor) -> Tensor:
    columns, fold = trace._columns, backend(values.device).fold
    # With no variables, a column is its one cell, which is also its value at a coordinate of 0.
    for z in reversed(point.unbind()) if len(point) else point.new_zeros(1, 4):
        values, columns = fold(values, columns, z, trace.field), columns.folded
    return values
