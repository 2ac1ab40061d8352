"""A slice of a head, with known T1 and T2, as an MR-fingerprinting scan would see it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from experiments.data import fisp

# Ellipses, painted in order: centre, half-axes, then T1 and T2 in ms and proton density.
_REGIONS = (
    (0.00, 0.00, 0.72, 0.92, 370, 130, 0.9),  # fat
    (0.00, 0.00, 0.66, 0.86, 3400, 800, 1.0),  # cerebrospinal fluid
    (0.00, 0.00, 0.62, 0.82, 1300, 100, 0.8),  # grey matter
    (0.00, 0.00, 0.48, 0.66, 800, 65, 0.7),  # white matter
    (-0.12, -0.05, 0.07, 0.28, 3400, 800, 1.0),  # ventricles
    (0.12, -0.05, 0.07, 0.28, 3400, 800, 1.0),
    (0.22, 0.40, 0.11, 0.11, 1700, 190, 0.9),  # a lesion
)
_LEVELS = 128  # of each tissue's T1 and T2, which drift by a tenth either way


class Phantom(NamedTuple):
    """Complex signals (side, side, rank), and T1 and T2 (side, side, 2). Background is all zero."""

    signals: Tensor
    truth: Tensor


def phantom(side: int, basis: Tensor, noise: float, generator: torch.Generator) -> Phantom:
    """The tissues lie off any dictionary's grid. `noise` is a coefficient's, for a unit signal."""
    axis = torch.linspace(-1, 1, side, dtype=torch.float64)
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    region = torch.full((side, side), -1)
    for index, (x0, y0, a, b, *_) in enumerate(_REGIONS):
        region[((x - x0) / a) ** 2 + ((y - y0) / b) ** 2 <= 1] = index
    inside = region >= 0

    t1, t2, density = torch.tensor([row[4:] for row in _REGIONS], dtype=torch.float64).T
    drift = torch.linspace(0.9, 1.1, _LEVELS, dtype=torch.float64)
    tissues = torch.stack(
        torch.broadcast_tensors(
            t1[:, None] * drift, t2[:, None] * drift.flip(0), drift[0] ** 0, drift[0] * 0
        ),
        -1,
    ).flatten(0, 1)
    level = ((torch.sin(3 * x + 2 * y) + 1) / 2 * (_LEVELS - 1)).round().long()
    tissue = (region * _LEVELS + level)[inside]

    clean = fisp.unit(fisp.fingerprints(tissues, basis))[tissue]
    clean = clean * torch.polar(density[region], math.pi * (x + y * y))[inside, None]
    signals = torch.zeros(side, side, basis.shape[1], dtype=torch.complex64)
    shape, single = clean.shape, signals.dtype
    signals[inside] = clean.to(single) + noise * torch.randn(
        shape, dtype=single, generator=generator
    )
    truth = torch.zeros(side, side, 2)
    truth[inside] = tissues[tissue, :2].float()
    return Phantom(signals, truth)
