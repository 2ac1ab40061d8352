"""Every use of the private API of `torch.nn`. tests/runtime fails if a release changes it."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


def children_of(parent: Any, names: Iterable[str]) -> list[Any]:
    """Modules by their names, several times as fast as `parent[name]`."""
    children = parent._modules
    return [children[name] for name in names]


def weights_of(modules: Iterable[Any]) -> list[Tensor]:
    """The `weight` that each module would use. A parameter is slow to read as an attribute.

    The first is read as one all the same. A symbolic trace then gives a proxy for it, and so never
    takes what is computed from the weights for a constant.
    """
    weights: list[Tensor] = []
    for module in modules:
        weight = module._parameters.get("weight")
        if weight is None:
            for hook in module._forward_pre_hooks.values():  # as pruning's, which computes it
                hook(module, ())
        if weight is None or not weights:
            weight = module.weight
        weights.append(weight)
    return weights
