"""The CUDA back end. None of its functions waits for the device."""

from functools import cache

import torch
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, next_power_of_2
from flashkernels.jagged.bags.gpu import backward, forward, terms
from flashkernels.jagged.bags.rules import ROW_WISE, Rule
from flashkernels.jagged.bags.slots import Batch, Group, Runs, Shape, Terms

RUNS_AHEAD = True  # the host does, and so hears of a bad batch only in a later call

ENTRIES, WARPS, STEP = 1024, 4, 2  # a program's sums, and the ids of a bag that it loads at once
_LOG2_LISTED = 7  # the bags whose terms one program lists
RUN_ENTRIES, CHUNK_ENTRIES = 512, 1 << 21  # of a program's runs, and of enough chunks to fill a GPU


@cache
def example(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Tells a kernel the type of the tables, which it knows only by their addresses."""
    return torch.zeros(1, dtype=dtype, device=device)


def pool(
    group: Group, batch: Batch, out: Tensor, faults: Tensor, base: Tensor | None = None
) -> None:
    """Fill the group's columns of `out`, and write any faults as `Faults` describes.

    The slots' addresses count from the start of any `base`.
    """
    (columns, alignment), bags = group.shape, ENTRIES // group.shape.columns
    with on_device_of(out):
        forward.pool.launch(
            (group.slots.shape[0] * cdiv(batch.height, bags), 1),
            out=out, example=example(group.dtype, out.device), base=base, slots=group.slots,
            faults=faults, ids=batch.ids, ends=batch.ends, weights=batch.weights,
            bounds=batch.bounds, id_count=batch.ids.shape[0], bag_count=batch.ends.shape[0],
            height=batch.height, out_width=out.shape[1],
            BAGS=bags, COLUMNS=columns, ALIGNMENT=alignment, STEP=STEP, num_warps=WARPS,
        )  # fmt: skip


def list_terms(slots: Tensor, batch: Batch, out: Terms) -> None:
    """Fill the places of `out` that have a term, and its last row if the batch is bad."""
    (gradient,) = out.gradients
    with on_device_of(gradient):
        terms.list_terms.launch(
            (slots.shape[0] * cdiv(batch.height, 1 << _LOG2_LISTED), 1),
            rows=out.rows, tables=out.tables, sources=out.sources, scales=out.scales,
            positions=out.positions, slots=slots, ids=batch.ids, ends=batch.ends,
            weights=batch.weights, bounds=batch.bounds, gradient=gradient,
            id_count=batch.ids.shape[0], bag_count=batch.ends.shape[0], height=batch.height,
            width=gradient.shape[1], room=out.rows.shape[0], LOG2_BAGS=_LOG2_LISTED,
        )  # fmt: skip


def in_order(rows: Tensor, total_rows: int) -> tuple[Tensor, Tensor]:
    """The rows sorted, and where each was. Equal ones keep their order."""
    return rows.sort(stable=True)


def count_step(rule: Rule, rate: float | Tensor, trained: Tensor, runs: Runs | None) -> None:
    """Fill the rule's rates, and add 1 to the trained tables' steps unless a batch was bad."""
    given, count = rate if isinstance(rate, Tensor) else None, trained.shape[0]
    with on_device_of(trained):
        backward.count_step.launch(
            (cdiv(count, 128), 1),
            steps=rule.steps, rates=rule.rates, trained=trained, rows=runs and runs.rows,
            given_rate=given, tables=count, rate=rate if given is None else 0.0,
            first_decay=rule.first_decay, second_decay=rule.second_decay, RULE=rule.kind,
            TABLES=128,
        )  # fmt: skip


def add_runs(
    runs: Runs, targets: Tensor, widest: int, shape: Shape, rule: Rule, out: Tensor,
    places: Tensor | None = None,
) -> None:  # fmt: skip
    """Apply the rule to each run's sum. An optimiser's `out` is only an `example`."""
    (rows, order, own), (columns, alignment) = runs, shape
    if rule.kind == ROW_WISE:
        columns = max(next_power_of_2(widest), columns)
    count, slices, together = rows.shape[0], cdiv(widest, columns), cdiv(RUN_ENTRIES, columns)
    size = min(max(count * columns // CHUNK_ENTRIES, 8), 32)
    chunks = cdiv(count, size)
    shared = {
        "out": out, "partials": rows.new_empty(chunks, 2, slices * columns, dtype=torch.float32),
        "rows": rows, "order": order, "tables": own.tables, "targets": targets, "places": places,
        "rates": rule.rates, "steps": rule.steps, "count": count, "size": size,
        "total_rows": own.total_rows, "epsilon": rule.epsilon, "first_decay": rule.first_decay,
        "second_decay": rule.second_decay,
        "RULE": rule.kind, "COLUMNS": columns, "ALIGNMENT": alignment,
    }  # fmt: skip
    with on_device_of(out):
        backward.add_chunks.launch(
            (cdiv(chunks, together), slices),
            sources=own.sources, scales=own.scales, CHUNKS=together, **shared,
        )  # fmt: skip
        backward.join_chunks.launch(
            (chunks, slices),
            CHUNKS=cdiv(1024, columns),
            num_warps=1 if columns <= 512 else 4,
            **shared,
        )


def multiply(own: Terms, targets: Tensor, out: Tensor, dtype: torch.dtype, shape: Shape) -> None:
    """out[i] = the product of term i's row and its bag's gradient, if its target has a width."""
    together = ENTRIES // shape.columns
    with on_device_of(out):
        backward.multiply.launch(
            (cdiv(len(out), together), 1),
            out=out, example=example(dtype, out.device), rows=own.rows, tables=own.tables,
            sources=own.sources, targets=targets, count=len(out), total_rows=own.total_rows,
            TERMS=together, COLUMNS=shape.columns, ALIGNMENT=shape.alignment,
        )  # fmt: skip
