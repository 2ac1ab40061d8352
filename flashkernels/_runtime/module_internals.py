"""Every use of the private API of `torch.nn`. tests/runtime fails if a release changes it."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

_PARAMETERS, _WEIGHT = itemgetter("_parameters"), itemgetter("weight")


def children_of(parent: Any, names: Iterable[str]) -> list[Any]:
    """Modules by their names, several times as fast as `parent[name]`."""
    return list(map(parent._modules.__getitem__, names))


def weights_of(modules: list[Any]) -> list[Tensor]:
    """The `weight` that each module would use. A parameter is slow to read as an attribute.

    The first is read as one all the same. A symbolic trace then gives a proxy for it, and so never
    takes what is computed from the weights for a constant.
    """
    if not torch.compiler.is_compiling():
        try:
            _, *others = map(_WEIGHT, map(_PARAMETERS, map(vars, modules)))
        except KeyError:
            pass
        else:
            return [modules[0].weight, *others]
    for module in modules:
        if "weight" not in module._parameters:
            for hook in module._forward_pre_hooks.values():  # as pruning's, which computes it
                hook(module, ())
    return [module.weight for module in modules]
