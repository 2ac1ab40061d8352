"""The definitions, in float64 with the whole score matrix: for checking, not for speed."""

import torch
from torch import Tensor

__all__ = ["match", "scales", "scores"]


def scores(atoms: Tensor, signals: Tensor) -> Tensor:
    """|<atom, signal>| / (|atom| |signal|), (..., n), for atoms (n, t) and signals (..., t)."""
    atoms, signals = _widened(atoms, signals)
    return (_unit(signals) @ _unit(atoms).mH).abs()


def scales(atoms: Tensor, signals: Tensor) -> Tensor:
    """<atom, signal> / |atom|^2, (..., n), with the atom conjugated."""
    atoms, signals = _widened(atoms, signals)
    return signals @ atoms.mH / atoms.abs().square().sum(-1)


def match(atoms: Tensor, signals: Tensor, k: int = 1) -> Tensor:
    """The indices of each signal's k best atoms, (..., k), or -1 if the signal is not finite."""
    order = scores(atoms, signals).argsort(dim=-1, descending=True, stable=True)[..., :k]
    return order.where(signals.isfinite().all(-1, keepdim=True), -1)


def _widened(atoms: Tensor, signals: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.complex128 if atoms.is_complex() or signals.is_complex() else torch.float64
    return atoms.to(dtype), signals.to(dtype)


def _unit(rows: Tensor) -> Tensor:
    """Dividing by the largest entry first keeps the squares in range. A zero row stays zero."""
    rows = rows / rows.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float64).tiny)
    norms = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return rows / norms.where(norms != 0, 1)
