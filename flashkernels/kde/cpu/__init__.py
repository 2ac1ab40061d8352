"""The CPU back end."""

from functools import partial

import torch

from flashkernels.kde._bounds import direct_rounding
from flashkernels.kde._problem import Method, Precision, Tuning
from flashkernels.kde.cpu import direct, grid

__all__ = ["grid", "methods"]


def methods(
    d: int, precision: Precision, tuning: Tuning | None, device: torch.device
) -> list[Method]:
    """The ways to sum over all pairs, fastest first. They have nothing to tune."""
    exact = Method(partial(direct.run, dtype=torch.float64), None)
    if precision == "float64":
        return [exact]
    return [Method(partial(direct.run, dtype=torch.float32), direct_rounding(d)), exact]
