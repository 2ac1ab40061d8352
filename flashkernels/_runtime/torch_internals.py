"""Every use of torch's private API. tests/runtime fails if a release changes one of them."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _pytree


def is_transformed() -> bool:
    """Whether a tracer, a dispatch mode, `torch.func` or forward-mode autograd is watching.

    None of them can see into a kernel.
    """
    return bool(
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
    )


def is_dual_or_wrapped(tensor: torch.Tensor) -> bool:
    """Whether it carries a forward-mode tangent, or belongs to a `torch.func` transform."""
    if not torch.compiler.is_compiling() and torch._C._functorch.is_functorch_wrapped_tensor(
        tensor
    ):
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def have_gradient_hooks(tensors: Sequence[torch.Tensor]) -> bool:
    names = "_backward_hooks", "_post_accumulate_grad_hooks"
    return any(any(map(attrgetter(name), tensors)) for name in names)


def layout_test(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A fast test that its arguments have these tensors' types, devices, shapes and strides.

    It also fails under another mode than this call's, such as autocast.
    """
    guards = torch._C._dynamo.guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    return guards.check


def without_entries(kind: type[torch.Tensor], like: torch.Tensor) -> torch.Tensor:
    """An instance of a class with a `__torch_dispatch__`, which has a shape but no memory."""
    return torch.Tensor._make_wrapper_subclass(
        kind, like.shape, dtype=like.dtype, device=like.device
    )


def is_data_parallel(parameters: list[torch.Tensor]) -> bool:
    """Whether this is the forward pass of a `DistributedDataParallel` that averages any of them."""
    wrapper = torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()
    return wrapper is not None and not set(parameters).isdisjoint(wrapper._module_parameters)


def keep_coalesced(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """For tensors and the coalesced gradients that a backward function is about to give them.

    Autograd drops that mark when it makes one a `.grad`, so it is set again after the pass.
    """
    leaves = [(x, own._indices().detach()) for x, own in pairs if x.is_leaf]

    def mark() -> None:
        for leaf, indices in leaves:
            if (found := leaf.grad) is not None and found.is_sparse:
                is_same = found._indices().is_set_to(indices) and found._nnz() == indices.shape[1]
                found._coalesced_(is_same or found.is_coalesced())

    torch.autograd.Variable._execution_engine.queue_callback(mark)


def require_when_run(condition: bool) -> None:
    """Under `torch.compile`, where the condition may be on numbers that are not known yet."""
    torch._check(condition)


def cuda_was_forked() -> bool:
    """Whether this process was forked from one that had started CUDA, and so cannot use it."""
    return bool(torch.cuda._is_in_bad_fork())


@cache
def openmp_function(name: str) -> Callable[..., int] | None:
    """From the OpenMP library that torch is linked to, of which a process may hold several."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


def register_pytree_node(
    node_type: type,
    name: str,
    flatten: Callable[[Any], tuple[dict[str, Any], Any]],
    rebuild: Callable[[dict[str, Any], Any], Any],
) -> None:
    """Make a class a node of torch's pytrees, under a `name` that saved programs will hold.

    `flatten` gives a node's leaves by name, and the rest of it as nested tuples. `rebuild` is its
    inverse. The leaf "x" must be the node's attribute `_x`.
    """

    def leaves_and_context(node: Any) -> tuple[list[Any], Any]:
        leaves, rest = flatten(node)
        return list(leaves.values()), (tuple(leaves), rest)

    def keyed_leaves_and_context(node: Any) -> tuple[list[Any], Any]:
        leaves, context = leaves_and_context(node)
        keys = (_pytree.GetAttrKey(f"_{leaf}") for leaf in context[0])
        return list(zip(keys, leaves, strict=True)), context

    def unflatten(leaves: Any, context: Any) -> Any:
        names, rest = context
        return rebuild(dict(zip(names, leaves, strict=True)), rest)

    _pytree.register_pytree_node(
        node_type,
        leaves_and_context,
        unflatten,
        serialized_type_name=name,
        to_dumpable_context=lambda context: context,
        from_dumpable_context=_as_tuples,
        flatten_with_keys_fn=keyed_leaves_and_context,
    )


def _as_tuples(value: Any) -> Any:
    """JSON turns tuples into lists."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
