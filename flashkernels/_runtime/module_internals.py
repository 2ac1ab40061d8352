"""Every use of the private API of `torch.nn`. tests/runtime fails if a release changes it."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


def weights_of(modules: Iterable[Any]) -> list[Tensor]:
    """Each module's `weight`. For a parameter, the attribute takes ten times as long to read."""
    weights = []
    for module in modules:
        weight = module._parameters.get("weight")
        weights.append(module.weight if weight is None else weight)
    return weights
