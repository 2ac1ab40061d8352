"""The CUDA back end. None of its functions waits for the device."""

from functools import cache

import torch
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv
from flashkernels.jagged.bags.gpu import backward, forward
from flashkernels.jagged.bags.slots import Batch, Group, Runs, Shape

RUNS_AHEAD = True  # the host, which so learns of a fault in a later call

ENTRIES, WARPS, STEP = 1024, 4, 2  # a program's sums, and the ids of a bag that it loads at once
CHUNK = 32  # the sorted terms that are added one after another
_JOINED_ENTRIES = 4096


@cache
def _example(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Tells a kernel the type of the tables, which it knows only by their addresses."""
    return torch.zeros(1, dtype=dtype, device=device)


def pool(group: Group, batch: Batch, out: Tensor, faults: Tensor) -> None:
    """Fill the group's columns of `out`, and write any faults as `Faults` describes."""
    (columns, alignment), bags = group.shape, ENTRIES // group.shape.columns
    with on_device_of(out):
        forward.pool.launch(
            (group.slots.shape[0] * cdiv(batch.height, bags), 1),
            out=out, example=_example(group.dtype, out.device), slots=group.slots, faults=faults,
            ids=batch.ids, ends=batch.ends, weights=batch.weights, bounds=batch.bounds,
            id_count=batch.ids.shape[0], bag_count=batch.ends.shape[0],
            height=batch.height, out_width=out.shape[1],
            BAGS=bags, COLUMNS=columns, ALIGNMENT=alignment, STEP=STEP, num_warps=WARPS,
        )  # fmt: skip


def add_runs(runs: Runs, gradient: Tensor, out: Tensor, widest: int, shape: Shape) -> None:
    count, (columns, alignment) = len(runs.rows), shape
    chunks, slices, together = cdiv(count, CHUNK), cdiv(widest, columns), ENTRIES // columns
    shared = {
        "out": out, "partials": gradient.new_empty(chunks, 2, slices * columns),
        "rows": runs.rows, "targets": runs.targets, "widths": runs.widths,
        "count": count, "CHUNK": CHUNK, "COLUMNS": columns, "ALIGNMENT": alignment,
    }  # fmt: skip
    with on_device_of(out):
        backward.add_chunks.launch(
            (cdiv(chunks, together), slices),
            gradient=gradient, sources=runs.sources, scales=runs.scales, CHUNKS=together, **shared,
        )  # fmt: skip
        backward.join_chunks.launch((chunks, slices), CHUNKS=_JOINED_ENTRIES // columns, **shared)


def multiply(
    addresses: Tensor,
    sources: Tensor,
    widths: Tensor,
    gradient: Tensor,
    out: Tensor,
    dtype: torch.dtype,
    shape: Shape,
) -> None:
    """out[i] = the product of the row at `addresses[i]` and `gradient` from `sources[i]` on."""
    terms = ENTRIES // shape.columns
    with on_device_of(out):
        backward.multiply.launch(
            (cdiv(len(out), terms), 1),
            out=out, example=_example(dtype, out.device), gradient=gradient,
            addresses=addresses, sources=sources, widths=widths, count=len(out),
            TERMS=terms, COLUMNS=shape.columns, ALIGNMENT=shape.alignment,
        )  # fmt: skip
