"""A user's dictionary for the matching studies."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from experiments.data import files
from flashkernels.bench import DataFile, StudyError


@dataclass(frozen=True)
class Dictionary:
    """Unit atoms (n, rank) in single precision, and their parameters (n, p) if there are any."""

    atoms: Tensor
    parameters: Tensor | None
    notes: list[str] = field(default_factory=list)

    def check_k(self, k: int) -> None:
        if k > len(self.atoms):
            raise StudyError(f"k is {k}, but there are only {len(self.atoms):,} atoms: lower k")

    def settle(self, point: dict[str, Any]) -> dict[str, Any]:
        """The point with this dictionary's size and kind. Real atoms may meet complex signals."""
        if isinstance(k := point.get("k"), int):
            self.check_k(k)  # now, and not after the smaller values are measured
        decided: dict[str, Any] = {"atoms": len(self.atoms), "rank": self.atoms.shape[1]}
        if self.atoms.is_complex():
            decided["kind"] = "complex"
        elif point.get("kind") == "complex":
            decided["kind"] = "real"
        return {axis: decided.get(axis, value) for axis, value in point.items()}


def read(file: DataFile) -> Dictionary:
    if file.label is not None:
        raise StudyError("a dictionary has no label: leave data.label out")
    if files.holds_arrays(file.path):
        if file.ignore:
            raise StudyError("data.ignore is for a dictionary in CSV or parquet")
        arrays = files.arrays(file.path)
        parameters = arrays.pop("parameters", None)
        atoms = _unit_atoms(files.pop_main(arrays, "atoms"), None)
        notes = [f"left out the array {name!r}" for name in arrays]
    else:
        table = files.table(file)
        for key in file.ignore:
            table.pop(key)
        places = [f"{table.unit} {row}" for row in table.cells.index]
        atoms, parameters, notes = _unit_atoms(table.numbers(), places), None, table.notes
    kind = "complex" if atoms.is_complex() else "real"
    notes.append(f"{len(atoms):,} {kind} atoms of rank {atoms.shape[1]:,}")
    return Dictionary(atoms, _checked_parameters(parameters, len(atoms)), notes)


def _unit_atoms(values: NDArray[Any], places: list[str] | None) -> Tensor:
    if values.dtype.kind not in "biufc":
        raise StudyError(f"atoms must be real or complex numbers, not {values.dtype}")
    if values.ndim != 2 or not values.size:
        raise StudyError(f"atoms must have shape (atoms, rank), not {values.shape}")
    is_complex = values.dtype.kind == "c"
    atoms = values.astype(np.complex128 if is_complex else np.float64, order="C")
    peaks = np.abs(atoms).max(1)
    for wrong, problem in ((~np.isfinite(peaks), "not finite"), (peaks == 0, "all zero")):
        if wrong.any():
            place = places[wrong.argmax()] if places else f"row {wrong.argmax()}"
            raise StudyError(f"{place}: the atom is {problem}, so it has no direction to match")
    atoms /= peaks[:, None]  # or the norm may overflow
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    return torch.from_numpy(atoms).to(torch.complex64 if is_complex else torch.float32)


def _checked_parameters(values: NDArray[Any] | None, n: int) -> Tensor | None:
    if values is None:
        return None
    if values.dtype.kind not in "biuf":
        raise StudyError(f"parameters must be real numbers, not {values.dtype}")
    if values.ndim not in (1, 2) or len(values) != n or not values.size:
        raise StudyError(f"parameters must have a row for each of {n} atoms, not {values.shape}")
    return torch.from_numpy(values.astype(np.float32, order="C")).view(n, -1)
