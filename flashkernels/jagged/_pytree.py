"""Containers as nodes of torch's pytrees."""

from collections.abc import Iterable
from typing import Any

from torch.utils import _pytree as pytree


def register(container: Any) -> None:
    """Its `_leaves` by name and its hashable `_context` must be all that `_rebuilt` needs."""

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
        container, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys
    )
