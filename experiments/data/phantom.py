"""A slice of a head, with known T1 and T2, as an MR-fingerprinting scan would see it."""

import math
from typing import NamedTuple

import torch
from scipy.spatial import KDTree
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
    tissues = _tissues()
    return _paint(side, fisp.unit(fisp.fingerprints(tissues, basis)), tissues, noise, generator)


def phantom_of_atoms(
    side: int, atoms: Tensor, parameters: Tensor, noise: float, generator: torch.Generator
) -> Phantom:
    """Each tissue is one of these unit atoms, whose two positive parameters may be in any unit.

    It is the atom that lies, within their ranges, nearest to where the tissue lies within those of
    a FISP dictionary's T1 and T2.
    """
    wanted = _places(_tissues()[:, :2], torch.tensor([fisp.T1_RANGE, fisp.T2_RANGE]).T)
    chosen = torch.from_numpy(KDTree(_places(parameters, parameters)).query(wanted)[1])
    return _paint(side, atoms[chosen], parameters[chosen], noise, generator)


def _places(values: Tensor, among: Tensor) -> Tensor:
    """On a log scale: 0 at the least of each column of `among`, and 1 at the greatest."""
    low, high = among.double().log().aminmax(dim=0)
    return ((values.double().log() - low) / (high - low)).nan_to_num()  # a constant is at 0


def _tissues() -> Tensor:
    """Every level of every region."""
    t1, t2 = torch.tensor([row[4:6] for row in _REGIONS], dtype=torch.float64).T
    drift = torch.linspace(0.9, 1.1, _LEVELS, dtype=torch.float64)
    times = (t1[:, None] * drift, t2[:, None] * drift.flip(0))
    b1, hertz = torch.ones_like(times[0]), torch.zeros_like(times[0])
    return torch.stack([*times, b1, hertz], -1).flatten(0, 1)


def _paint(
    side: int, atoms: Tensor, parameters: Tensor, noise: float, generator: torch.Generator
) -> Phantom:
    """From a unit atom and its parameters for each row of `_tissues`."""
    axis = torch.linspace(-1, 1, side, dtype=torch.float64)
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    region = torch.full((side, side), -1)
    for index, (x0, y0, a, b, *_) in enumerate(_REGIONS):
        region[((x - x0) / a) ** 2 + ((y - y0) / b) ** 2 <= 1] = index
    inside = region >= 0

    density = torch.tensor([row[6] for row in _REGIONS], dtype=torch.float64)
    level = ((torch.sin(3 * x + 2 * y) + 1) / 2 * (_LEVELS - 1)).round().long()
    tissue = (region * _LEVELS + level)[inside]

    clean = atoms[tissue] * torch.polar(density[region], math.pi * (x + y * y))[inside, None]
    signals = torch.zeros(side, side, atoms.shape[1], dtype=torch.complex64)
    shape, single = clean.shape, signals.dtype
    signals[inside] = clean.to(single) + noise * torch.randn(
        shape, dtype=single, generator=generator
    )
    truth = torch.zeros(side, side, 2)
    truth[inside] = parameters[tissue, :2].float()
    return Phantom(signals, truth)
