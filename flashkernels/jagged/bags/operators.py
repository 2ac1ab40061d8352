"""Pooling as a torch operator, for autograd, `torch.compile` and `torch.export`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.torch_internals import is_transformed, keep_coalesced
from flashkernels.jagged.bags import pooling
from flashkernels.jagged.bags.gradients import Backward, Mask
from flashkernels.jagged.bags.pooling import Call
from flashkernels.jagged.bags.slots import tables_in

_ARGUMENTS = (
    "Tensor[] tables, Tensor ids, Tensor lengths, Tensor? weights, Tensor? inverse, "
    "str description, int[] places, int[] inverse_places, SymInt[] strides, SymInt height, "
    "bool[] sparse"
)
_TAGS = (torch.Tag.cudagraph_unsafe,)  # a replay would skip the look at the faults


def pooled(call: Call) -> Tensor:
    """Unless something is watching, it spares the dispatch, whose time grows with the tables."""
    if torch.compiler.is_compiling() or is_transformed() or call.ids.is_meta:
        return _pool(*call)
    if torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in (*call.tables, call.weights)
    ):
        return _Pool.apply(call[5:], *call[1:5], *call.tables)
    return pooling.pooled(call)


def _call_of(arguments: Sequence[Any]) -> Call:
    call = Call(*arguments)
    return call._replace(places=tuple(call.places))  # as a direct call has them


@torch.library.custom_op(
    "flashkernels::embedding_bags", mutates_args=(), schema=f"({_ARGUMENTS}) -> Tensor", tags=_TAGS
)
def _pool(*arguments: Any) -> Tensor:
    return pooling.pooled(_call_of(arguments))


@_pool.register_fake
def _fake_pool(*arguments: Any) -> Tensor:
    call = Call(*arguments)
    width = sum(table.width * len(table.keys) for table in tables_in(call.description))
    height = call.height if call.inverse is None else call.inverse.shape[1]
    return call.ids.new_empty(height, width, dtype=torch.float32)


def _by_type(tables: list[Tensor], is_wanted: Sequence[bool]) -> Iterator[tuple[torch.dtype, Mask]]:
    """The wanted tables, type by type."""
    types = [x.dtype if wanted else None for x, wanted in zip(tables, is_wanted, strict=True)]
    for dtype in dict.fromkeys(types):
        if dtype is not None:
            yield dtype, np.array([own == dtype for own in types])


@torch.library.custom_op(
    "flashkernels::embedding_bags_backward",
    mutates_args=(),
    schema=f"(Tensor gradient, bool[] dense, bool of_weights, {_ARGUMENTS}) -> Tensor[]",
    tags=_TAGS,
)
def _recorded_gradients(*arguments: Any) -> Any:
    return _dense_gradients(*arguments)


def _dense_gradients(gradient: Tensor, dense: list[bool], of_weights: bool, *rest: Any) -> Any:
    """The tables' gradients, joined for each type, and then the weights'."""
    backward = Backward(call := _call_of(rest), gradient, of_weights)
    joined = [backward.of_dense_tables(*own) for own in _by_type(call.tables, dense)]
    return [*joined, backward.of_weights()] if of_weights else joined


@_recorded_gradients.register_fake
def _fake_gradients(gradient: Tensor, dense: list[bool], of_weights: bool, *rest: Any) -> Any:
    call = Call(*rest)
    joined = [
        gradient.new_empty(sum(call.tables[i].numel() for i in own.nonzero()[0]), dtype=dtype)
        for dtype, own in _by_type(call.tables, dense)
    ]
    return [*joined, gradient.new_empty(call.ids.shape)] if of_weights else joined


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.tables, ids, lengths, weights, inverse, *ctx.rest = inputs
    _save_for_backward(ctx, ids, lengths, weights, inverse)


def _save_for_backward(ctx: Any, *batch: Any) -> None:
    """Only the weights' gradient reads the tables, so otherwise they may change meanwhile."""
    reads_tables = batch[2] is not None and batch[2].requires_grad
    ctx.save_for_backward(*batch, *(ctx.tables if reads_tables else ()))


def _gradients(
    call: Call,
    gradient: Tensor,
    of_tables: Sequence[bool],
    of_weights: bool,
    find_dense: Callable[..., Any],
) -> tuple[list[Tensor | None], Tensor | None]:
    """Those that are wanted, of each table and of the weights."""
    if torch.is_grad_enabled() and gradient.requires_grad:
        raise NotImplementedError("embedding bags have no second derivative")
    tables, is_sparse = call.tables, np.array(call.sparse or False)
    dense, sparse = ((np.array(of_tables) & own).tolist() for own in (~is_sparse, is_sparse))
    found: list[Tensor | None] = [None] * len(tables)
    joined = find_dense(gradient, dense, of_weights, *call) if any(dense) or of_weights else []
    for flat, (_, own) in zip(joined, _by_type(tables, dense), strict=False):
        numbers = own.nonzero()[0].tolist()
        for i, piece in zip(numbers, _cut(flat, [tables[i] for i in numbers]), strict=True):
            found[i] = piece
    if any(sparse):
        backward = Backward(_call_of(call), gradient)
        for dtype, own in _by_type(tables, sparse):
            numbers = own.nonzero()[0].tolist()
            for i, piece in zip(numbers, backward.of_sparse_tables(dtype, own), strict=True):
                found[i] = piece
        keep_coalesced([(tables[i], x) for i, x in enumerate(found) if x is not None and sparse[i]])
    return found, joined[-1] if of_weights else None


def _cut(flat: Tensor, tables: list[Tensor]) -> Iterator[Tensor]:
    """Views in the tables' shapes, with one call for all neighbours of one width."""
    start = 0
    for width, own in groupby((x.shape for x in tables), itemgetter(1)):
        rows = [shape[0] for shape in own]
        end = start + sum(rows) * width
        yield from flat[start:end].view(-1, width).split(rows)
        start = end


def saved_call(ctx: Any) -> Call:
    """From its batch and any tables that were saved, and its other fields in `ctx.rest`."""
    ids, lengths, weights, inverse, *tables = ctx.saved_tensors
    return Call(tables or ctx.tables, ids, lengths, weights, inverse, *ctx.rest)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    call, needs = saved_call(ctx), ctx.needs_input_grad
    found, of_weights = _gradients(call, gradient, needs[0], needs[3], _recorded_gradients)
    # torch takes an empty list for a list of tensors, which has a list for its gradient.
    others: list[Any] = [[] if isinstance(x, list | tuple) and not x else None for x in ctx.rest]
    return found, None, None, of_weights, None, *others


_pool.register_autograd(_backward, setup_context=_save)


class _Pool(torch.autograd.Function):
    """The same for autograd alone. An operator's lists cost microseconds for every table."""

    @staticmethod
    def forward(ctx: Any, rest: tuple[Any, ...], *tensors: Any) -> Tensor:
        (ids, lengths, weights, inverse, *ctx.tables), ctx.rest = tensors, rest
        _save_for_backward(ctx, ids, lengths, weights, inverse)
        return pooling.pooled(Call(ctx.tables, ids, lengths, weights, inverse, *rest))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        call = saved_call(ctx)
        _, _, _, of_weights, _, *of_tables = ctx.needs_input_grad
        # Where the backward pass itself is watched, it must be an operator too.
        is_watched = torch.is_grad_enabled() or is_transformed() or torch.compiler.is_compiling()
        find_dense = _recorded_gradients if is_watched else _dense_gradients
        found, weighted = _gradients(call, gradient, of_tables, of_weights, find_dense)
        return None, None, None, weighted, None, *found
