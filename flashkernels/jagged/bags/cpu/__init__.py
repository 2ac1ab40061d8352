"""The CPU back end. Its functions are those of the CUDA one, which describes them."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.threads import for_ranges
from flashkernels.jagged.bags import rules
from flashkernels.jagged.bags.cpu import backward, forward
from flashkernels.jagged.bags.cpu.addresses import EXAMPLES
from flashkernels.jagged.bags.rules import Rule
from flashkernels.jagged.bags.slots import Batch, Group, Runs, Shape, Terms

RUNS_AHEAD = False

_OPERATIONS = 12  # what an entry of a random row counts as, so that a task is worth a thread
_PER_TERM = 256  # and the listing of a term


def _array(tensor: Tensor | None) -> NDArray[Any] | None:
    return None if tensor is None else tensor.detach().numpy()


def example(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device)


def pool(
    group: Group, batch: Batch, out: Tensor, faults: Tensor, base: Tensor | None = None
) -> None:
    arrays = map(_array, (group.slots, *batch[:4], out, faults))
    task = partial(
        forward.pool, EXAMPLES[group.dtype], 0 if base is None else base.data_ptr(), *arrays
    )
    rows = 1 + len(batch.ids) // len(batch.ends)
    for_ranges(task, len(group.slots) * batch.height, _OPERATIONS * rows * group.shape.columns)


def list_terms(slots: Tensor, batch: Batch, out: Terms) -> None:
    (gradient,), arrays = out.gradients, map(_array, (*out[:5], slots, *batch[:4]))
    task = partial(
        backward.list_terms, *arrays, gradient.data_ptr(), batch.height, gradient.shape[1]
    )
    for_ranges(task, len(slots), _PER_TERM * (1 + len(out.rows) // len(slots)))


def in_order(rows: Tensor, total_rows: int) -> tuple[Tensor, Tensor]:
    """NumPy's sort of plain numbers is several times as fast, so each row carries its place."""
    bits = len(rows).bit_length()
    if total_rows.bit_length() + bits > 63:
        return rows.sort(stable=True)
    keys = np.left_shift(rows.numpy(), bits, dtype=np.int64)
    keys |= np.arange(len(keys))
    keys.sort()
    return torch.from_numpy(keys >> bits), torch.from_numpy(
        np.bitwise_and(keys, (1 << bits) - 1, out=keys)
    )


def count_step(rule: Rule, rate: float | Tensor, trained: Tensor, runs: Runs | None) -> None:
    assert rule.steps is not None
    assert rule.rates is not None
    steps = rule.steps.numpy()
    if runs is None or runs.rows[0] >= 0:
        steps += trained.numpy()
    with np.errstate(all="ignore"):  # for a table that has had no step, or a beta of 0
        rule.rates.numpy()[:] = rules.rate_of(float(rate), steps, *rule[2:4], rule.kind)


def add_runs(
    runs: Runs, targets: Tensor, widest: int, shape: Shape, rule: Rule, out: Tensor,
    places: Tensor | None = None,
) -> None:  # fmt: skip
    (rows, order, own), is_gradient = runs, rule.kind == rules.GRADIENT
    if is_gradient:  # to which neither matters
        steps = order.new_zeros(len(targets))
        rule = rule._replace(rates=steps.float(), steps=steps)
    elif rows[0] < 0:
        return
    arrays = map(_array, (rows, order, own.tables, own.sources, own.scales, targets, places))
    kernel = partial(
        backward.add_runs, EXAMPLES[out.dtype], out.data_ptr() * is_gradient, *arrays, rule.kind,
        tuple(map(np.float32, rule[1:4])), *map(_array, rule[4:]), own.total_rows,
    )  # fmt: skip
    for_ranges(
        lambda start, stop: kernel(host_buffer(widest, torch.float64), start, stop),
        len(rows),
        2 * _OPERATIONS * shape.columns,
    )


def multiply(own: Terms, targets: Tensor, out: Tensor, dtype: torch.dtype, shape: Shape) -> None:
    arrays = map(_array, (*own[:3], targets, out))
    task = partial(backward.multiply, EXAMPLES[dtype], *arrays, own.total_rows)
    for_ranges(task, len(out), _OPERATIONS * shape.columns)
