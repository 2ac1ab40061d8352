"""Containers as nodes of torch's pytrees."""

from collections.abc import Iterable
from typing import Any

from torch.utils import _pytree as pytree


def register(container: Any) -> None:
    """Its `_leaves` by name and its `_context` of nested tuples are all that `_rebuilt` gets."""

    def flatten(node: Any) -> tuple[list[Any], Any]:
        leaves = node._leaves()
        return list(leaves.values()), (tuple(leaves), node._context())

    def flatten_with_keys(node: Any) -> tuple[list[Any], Any]:
        leaves, context = flatten(node)
        keys = (pytree.GetAttrKey(f"_{name}") for name in context[0])
        return list(zip(keys, leaves, strict=True)), context

    def unflatten(leaves: Iterable[Any], context: Any) -> Any:
        names, rest = context
        return container._rebuilt(dict(zip(names, leaves, strict=True)), rest)

    pytree.register_pytree_node(
        container,
        flatten,
        unflatten,
        serialized_type_name=f"flashkernels.jagged.{container.__name__}",
        to_dumpable_context=lambda context: context,
        from_dumpable_context=_as_tuples,
        flatten_with_keys_fn=flatten_with_keys,
    )


def _as_tuples(value: Any) -> Any:
    """JSON turns tuples into lists."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
