"""MR fingerprints of an inversion-prepared FISP sequence, from extended phase graphs (EPG).

Times are in milliseconds. A tissue is a row of T1, T2, the flip angles' scale B1, and the
off-resonance in Hz.
"""

import itertools
import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.threads import for_ranges

Floats = NDArray[Any]

PULSES = 1000
STATES = 100  # dephasing orders
T1_RANGE, T2_RANGE = (100, 4000), (10, 1000)  # of a dictionary
_PAIRS_IN_A_LAYER = 6144  # a larger dictionary gains a third parameter, not a finer T1 and T2
_BLOCK = 4096


class Sequence(NamedTuple):
    """Flip angles in degrees, repetition times and echo times, by pulse; and the inversion time."""

    flips: Floats
    tr: Floats
    te: Floats
    ti: float


class Dictionary(NamedTuple):
    """Unit atoms (n, rank), their tissues (n, 4), and the basis (PULSES, rank) of the atoms."""

    atoms: Tensor
    tissues: Tensor
    basis: Tensor


def sequence() -> Sequence:
    """Five lobes of flip angles. The echo time varies, so that off-resonance leaves a mark."""
    t = np.arange(PULSES)
    peaks = np.repeat([30, 45, 65, 55, 20], PULSES // 5)
    flips = 5 + peaks * np.sin(np.pi * (5 * t / PULSES % 1))
    return Sequence(flips, 13 + 1.5 * np.sin(t / 23), 4 + 2 * np.sin(t / 37), 20.0)


def simulate(tissues: Tensor, train: Sequence) -> Tensor:
    """Each tissue's echoes, (n, pulses), in double precision. They are real on resonance."""
    t1, t2, b1, hertz = tissues.double().T.contiguous().numpy()
    echoes = np.empty((len(tissues), len(train.flips)))
    task = partial(_epg, t1, t2, b1, np.deg2rad(train.flips), train.tr, train.te, train.ti, echoes)
    for_ranges(task, len(echoes), echoes.shape[1] * STATES)
    if not hertz.any():
        return torch.from_numpy(echoes)
    phases = torch.from_numpy(math.tau * 1e-3 * np.outer(hertz, train.te))
    return torch.from_numpy(echoes) * torch.complex(phases.cos(), phases.sin())


@cached_kernel(allocates=True, fastmath=True)
def _epg(
    t1: Floats,
    t2: Floats,
    b1: Floats,
    flips: Floats,
    tr: Floats,
    te: Floats,
    ti: float,
    echoes: Floats,
    start: int,
    stop: int,
) -> None:
    """All pulses share one axis, so every state is real.

    The gradient moves each transverse state up one order. Rather than copy them, the windows `up`
    (orders 0, 1, ...) and `down` (orders 0, -1, ...) slide along two longer arrays.
    """
    pulses = len(flips)
    for i in range(start, stop):
        ups, downs, z = np.zeros(pulses + STATES), np.zeros(pulses + STATES), np.zeros(STATES)
        z[0] = 1 - 2 * math.exp(-ti / t1[i])
        for pulse in range(pulses):
            up, down = ups[pulses - pulse :], downs[pulse:]
            up[0] = down[0]
            sin, cos = math.sin(b1[i] * flips[pulse]), math.cos(b1[i] * flips[pulse])
            e1, e2 = math.exp(-tr[pulse] / t1[i]), math.exp(-tr[pulse] / t2[i])
            echoes[i, pulse] = (cos * up[0] + sin * z[0]) * math.exp(-te[pulse] / t2[i])
            for order in range(STATES):
                turning, fixed = (up[order] + down[order]) / 2, (up[order] - down[order]) / 2
                turned = cos * turning + sin * z[order]
                z[order] = e1 * (cos * z[order] - sin * turning)
                up[order], down[order] = e2 * (turned + fixed), e2 * (turned - fixed)
            z[0] += 1 - e1


def grid(n: int, is_complex: bool) -> Tensor:
    """n tissues with T1 from 100 to 4,000 and a shorter T2 from 10 to 1,000, on log scales.

    A complex dictionary also spans off-resonances of 50 Hz either way, and a large real one B1
    from 0.8 to 1.2.
    """
    layers = max(n // _PAIRS_IN_A_LAYER, 4 if is_complex else 1)
    steps = np.linspace(-1, 1, layers) if layers > 1 else np.zeros(1)
    thirds = [(1, 50 * step) if is_complex else (1 + step / 5, 0) for step in steps]
    for side in itertools.count(max(math.isqrt(n // layers), 2)):
        pairs = itertools.product(np.geomspace(*T1_RANGE, side), np.geomspace(*T2_RANGE, side))
        tissues = [(t1, t2, *third) for t1, t2 in pairs if t2 < t1 for third in thirds]
        if len(tissues) >= n:
            break
    return torch.tensor(tissues[:n], dtype=torch.float64)


@cache
def dictionary(n: int, rank: int, is_complex: bool) -> Dictionary:
    """In single precision, on the leading singular vectors of up to about 8,000 of its atoms."""
    tissues = grid(n, is_complex)
    sample = unit(simulate(tissues[:: n // _BLOCK | 1], sequence()))
    basis = torch.linalg.eigh(sample.mH @ sample).eigenvectors.flip(1)[:, :rank]
    atoms = unit(fingerprints(tissues, basis))
    single = torch.complex64 if is_complex else torch.float32
    return Dictionary(atoms.to(single), tissues.float(), basis)


def fingerprints(tissues: Tensor, basis: Tensor) -> Tensor:
    """The tissues' echoes on a basis."""
    blocks = (simulate(block, sequence()) for block in tissues.split(_BLOCK))
    return torch.cat([echoes.to(basis.dtype) @ basis for echoes in blocks])


def noisy_atoms(atoms: Tensor, count: int, noise: float, generator: torch.Generator) -> Tensor:
    """Signals with no background: a random atom each, plus noise of this size a coefficient."""
    options: dict[str, Any] = {"generator": generator, "device": atoms.device}
    signals = torch.randn(count, atoms.shape[1], dtype=atoms.dtype, **options).mul_(noise)
    return signals.add_(atoms[torch.randint(len(atoms), (count,), **options)])


def unit(rows: Tensor) -> Tensor:
    return rows / torch.linalg.vector_norm(rows, dim=1, keepdim=True)
