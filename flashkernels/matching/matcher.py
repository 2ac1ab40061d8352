"""The dictionary matcher."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Any, Self

import torch
from torch import Tensor

from flashkernels._pairs.search.cells import UnitPoints
from flashkernels._pairs.search.unit_searches import Grouping, Searches
from flashkernels._runtime.arrays import Array, require_finite
from flashkernels._runtime.columns import column_names, entry_names, require_same_order
from flashkernels._runtime.devices import Device, compute_device, delivered, home_device
from flashkernels._runtime.integers import remainders
from flashkernels._runtime.options import require_known_format, whole_number
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.matching import _atoms
from flashkernels.matching._atoms import Atoms, prepare
from flashkernels.matching._inputs import as_tensor, exact_dtype, numbers
from flashkernels.matching._run import LARGEST_IN_A_BASIS, Run
from flashkernels.matching._volume import Volume
from flashkernels.matching.result import MatchResult

__all__ = ["DictionaryMatcher"]

_PICKLE_FORMAT = 2
_SIMULATE_FIRST = """dictionary must hold atoms, and this is an acquisition. Simulate them first:

    tissues = torch.cartesian_prod(t1_values, t2_values)
    atoms = acquisition.simulate(T1=tissues[:, 0], T2=tissues[:, 1])
    t1, t2 = DictionaryMatcher(atoms, tissues).match(volume).parameters[..., 0, :].unbind(-1)"""


class DictionaryMatcher:
    """Finds the atoms with the largest |<atom, signal>| / (|atom| |signal|) for each signal.

    The indices are those that float64 arithmetic gives. Atoms whose scores lie within 1e-12 may
    swap, and identical atoms come in the order of their indices. The matcher keeps its own copy of
    the dictionary and the parameters.

    Args:
        dictionary: The atoms, (n, t), real or complex. Each must be finite and not zero.
        parameters: What each atom stands for, (n, p) or (n,), such as its T1 and T2.
        top_k: How many atoms to find for each signal.
        rank: Compress atoms and signals to the leading `rank` singular vectors of the unit atoms.
            All results are then those of the compressed vectors.
        basis: In place of `rank`, a (t, rank) matrix of your own, by which atoms and signals are
            multiplied. If rank < t, the dictionary may already be compressed, (n, rank).
        device: Where to compute. By default that is the signals' GPU if they are on one, else the
            dictionary's device, which for an array is CUDA if there is one.
        query_chunk_size: How many signals to match at once. The default bounds the extra memory.
        groups: Skip the groups of similar atoms that provably hold no match, which changes no
            result. "auto" does so where it pays, a number asks for at most that many groups, and
            None scores every atom.
        dictionary_chunk_size, prune: Accepted as in torchsim. They change nothing: there is no
            score matrix to bound, and the search is always exact.
    """

    @keeps_subnormals
    def __init__(
        self,
        dictionary: Array,
        parameters: Array | None = None,
        *,
        top_k: int = 1,
        rank: int | None = None,
        basis: Array | None = None,
        device: Device | None = None,
        query_chunk_size: int | None = None,
        dictionary_chunk_size: int | None = None,
        groups: Grouping = "auto",
        prune: float | None = None,
    ) -> None:
        rank, self._chunk_size, _ = (
            None if value is None else whole_number(name, value, least=1)
            for name, value in (
                ("rank", rank),
                ("query_chunk_size", query_chunk_size),
                ("dictionary_chunk_size", dictionary_chunk_size),
            )
        )
        if isinstance(groups, str) and groups != "auto":
            raise ValueError(f"groups must be 'auto', a whole number or None, not {groups!r}")
        is_count = groups is not None and not isinstance(groups, str)
        self._groups = whole_number("groups", groups, least=1) if is_count else groups
        self._home, self._chosen = home_device(device, dictionary=dictionary), device is not None
        atoms = _checked_dictionary(dictionary)
        (n, self._length), self._column_names = atoms.shape, column_names(dictionary)
        self._top_k = whole_number("top_k", top_k, least=1)
        if self._top_k > n:
            raise ValueError(f"top_k is {top_k}, but the dictionary has only {n} atoms")
        self._precision = atoms.dtype.to_real()
        place = compute_device(self._home)
        table = _checked_parameters(parameters, n).to(place, copy=True)
        given = None if basis is None else _checked_basis(basis, self._length).to(place)
        prepared, self._basis = prepare(atoms.to(place), table, rank, given)
        if self._basis is not None and len(self._basis) != self._length:  # compressed already
            self._length, self._column_names = len(self._basis), None
        self._last_search: str | None = None
        self._placed = {prepared.device: self._with_searches(prepared)}

    @property
    def top_k(self) -> int:
        return self._top_k

    @property
    def basis(self) -> Tensor | None:
        """With `rank` or `basis`, the (t, rank) matrix by which `compress` multiplies."""
        return None if self._basis is None else self._basis.clone()

    @property
    def last_search(self) -> str | None:
        """The search that the last `match` used: "cells", "groups" or "shortlist"."""
        return self._last_search

    @keeps_subnormals
    def compress(self, vectors: Array) -> Tensor:
        """Atoms or signals, (..., t), as a matcher with a basis compares them: (..., rank).

        This is their product with `basis`, in double precision and on their own device.
        """
        basis, volume = self._required_basis(), self._volume(vectors, None)
        rows = volume.read(slice(0, volume.count), volume.dtype, pinned=False)
        rows = _atoms.compressed(rows.to(basis.device), basis)
        return volume.shaped(delivered(rows, volume.device))

    @keeps_subnormals
    def match(
        self,
        signals: Array,
        mask: Array | None = None,
        *,
        compressed: bool = False,
        progress: bool = False,
    ) -> MatchResult:
        """The best atoms for signals of shape (..., t), as tensors on the signals' device.

        Signals in host memory, a NumPy memmap included, stream through a GPU in chunks. A zero
        signal gets score 0 and the first atoms. One with NaN or infinity gets index -1 and NaN.

        Args:
            signals: A tensor or an array, real or complex.
            mask: True for the signals to match, of shape (...). The others get index -1 and NaN.
            compressed: Whether the signals are coefficients on the basis already, (..., rank).
            progress: Whether to show a progress bar.
        """
        if compressed:
            volume = Volume(signals, mask, self._required_basis().shape[1])
        else:
            volume = self._volume(signals, mask)
        follows = volume.device.type == "cuda" and not self._chosen
        atoms, searches = self._on(compute_device(volume.device if follows else self._home))
        search = searches.choose(volume.count, min(volume.count, self._chunk_size or volume.count))
        self._last_search = search.name
        basis = None if self._basis is None or compressed else self._basis.to(atoms.device)
        precision = torch.promote_types(self._precision, volume.dtype.to_real())
        run = Run(volume, atoms, search, basis, self._top_k, precision)

        outputs = run.outputs(volume.count, volume.device)
        steps = run.fill(outputs, self._chunk_size) if volume.count else ()
        if progress:
            from tqdm.auto import tqdm

            with tqdm(total=volume.count, unit=" signals", unit_scale=True) as bar:
                for count in steps:
                    if volume.device.type == "cuda":  # or the bar would count launches
                        torch.cuda.current_stream(volume.device).synchronize()
                    bar.update(count)
        else:
            for _ in steps:
                pass
        parameters, *fields = map(volume.shaped, outputs)
        return MatchResult(parameters if parameters.shape[-1] else None, *fields)

    def to(self, device: Device) -> Self:
        """Compute on `device` from now on, and free the memory held on any other."""
        home = home_device(device)
        atoms, searches = self._on(compute_device(home))
        place = atoms.device
        self._home, self._chosen, self._placed = home, True, {place: (atoms, searches)}
        self._basis = None if self._basis is None else self._basis.to(place)
        return self

    def _required_basis(self) -> Tensor:
        if self._basis is None:
            raise ValueError(
                "this matcher compresses nothing: it was made without a rank or a basis"
            )
        return self._basis

    def _volume(self, signals: Array, mask: Array | None) -> Volume:
        values = numbers("signals", signals)
        rank = None if self._basis is None else self._basis.shape[1]
        if values.shape[-1:] == (rank,) != (self._length,):
            raise ValueError(
                f"signals must have shape (..., {self._length}), not {tuple(values.shape)}. "
                "If they are coefficients on the basis, pass compressed=True to match"
            )
        volume = Volume(values, mask, self._length)
        if self._column_names is not None:
            names = column_names(signals) or entry_names(signals)
            require_same_order("signals", names, "the dictionary", self._column_names)
        return volume

    def _on(self, device: torch.device) -> tuple[Atoms, Searches]:
        device = torch.empty(0, device=device).device  # "cuda" gets its index
        if device not in self._placed:
            self._placed[device] = self._with_searches(self._atoms.to(device))
        return self._placed[device]

    def _with_searches(self, atoms: Atoms) -> tuple[Atoms, Searches]:
        return atoms, Searches(atoms.points, self._groups, self._top_k)

    @property
    def _atoms(self) -> Atoms:
        """On any device that has them."""
        return next(iter(self._placed.values()))[0]

    def __repr__(self) -> str:
        rank = "" if self._basis is None else f", rank={self._basis.shape[1]}"
        known = self._atoms.points
        atoms = f"{known.n} {'complex' if known.is_complex else 'real'} atoms"
        return (
            f"<DictionaryMatcher: {atoms} of {self._length} entries{rank}, top_k={self._top_k}, "
            f"on {self._home}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and host tensors, so that a pickle opens on any machine."""
        atoms = self._atoms
        return {
            "format": _PICKLE_FORMAT,
            "unit_atoms": atoms.points.unit.cpu(),
            "is_complex": atoms.points.is_complex,
            "inverse_root_norms": atoms.inverse_roots.cpu(),
            "parameters": atoms.parameters.cpu(),
            "column_names": self._column_names,
            "basis": None if self._basis is None else self._basis.cpu(),
            "length": self._length,
            "precision": self._precision,
            "top_k": self._top_k,
            "query_chunk_size": self._chunk_size,
            "groups": self._groups,
            "device": str(self._home),
            "device_chosen": self._chosen,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("matcher", state["format"], _PICKLE_FORMAT)
        if state["format"] == 1:
            state = _from_format_1(state)
        self._basis, self._length = state["basis"], state["length"]
        self._column_names, self._last_search = state["column_names"], None
        self._precision, self._top_k = state["precision"], state["top_k"]
        self._chunk_size, self._groups = state["query_chunk_size"], state["groups"]
        try:
            self._home, self._chosen = home_device(state["device"]), state["device_chosen"]
        except ValueError:  # this machine lacks the device
            self._home, self._chosen = home_device(None), False
        points = UnitPoints(state["unit_atoms"], state["is_complex"])
        atoms = Atoms(points, state["inverse_root_norms"], state["parameters"])
        atoms = atoms.to(compute_device(self._home))
        self._placed = {atoms.device: self._with_searches(atoms)}


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    atoms = state["atoms"]
    return state | {
        "unit_atoms": state["unit"],
        "is_complex": atoms["is_complex"],
        "inverse_root_norms": atoms["inverse_roots"],
        "parameters": atoms["parameters"],
        "column_names": None,
    }


def _checked_dictionary(dictionary: Array) -> Tensor:
    if hasattr(dictionary, "simulate"):
        raise ValueError(_SIMULATE_FIRST)
    values = numbers("dictionary", dictionary)
    shape = tuple(values.shape)
    if 0 in shape:
        raise ValueError(f"the dictionary is empty: its shape is {shape}")
    if len(shape) != 2:
        raise ValueError(f"dictionary must have shape (atoms, entries), not {shape}")
    return as_tensor(values, exact_dtype(values))


def _checked_basis(basis: Array, entries: int) -> Tensor:
    """A copy in double precision. torchsim's `Subspace` holds its matrix as `basis`."""
    values = numbers("basis", getattr(basis, "basis", basis))
    shape = tuple(values.shape)
    if len(shape) != 2 or entries not in shape or not 1 <= shape[1] <= shape[0]:
        raise ValueError(
            f"basis must have shape (t, rank), with rank <= t and one of them the dictionary's "
            f"{entries} columns, not {shape}"
        )
    matrix = as_tensor(values, torch.promote_types(exact_dtype(values), torch.float64)).clone()
    require_finite("basis", matrix)
    if not 1 / LARGEST_IN_A_BASIS <= (largest := float(matrix.abs().max())) <= LARGEST_IN_A_BASIS:
        raise ValueError(
            f"the largest entry of basis must be from {1 / LARGEST_IN_A_BASIS:g} to "
            f"{LARGEST_IN_A_BASIS:g} in size, and is {largest:g}"
        )
    return matrix


def _checked_parameters(parameters: Array | None, n: int) -> Tensor:
    if parameters is None:
        return torch.empty(n, 0, dtype=torch.float32, device="cpu")
    values = numbers("parameters", parameters)
    if values.ndim not in (1, 2) or len(values) != n:
        raise ValueError(
            f"parameters must have a row for each atom, ({n}, p) or ({n},), "
            f"not {tuple(values.shape)}"
        )
    dtype = exact_dtype(values)
    if dtype.is_complex:
        raise ValueError("parameters must be real: give a complex one as two columns")
    table = values[:, None] if values.ndim == 1 else values
    if (rest := remainders(parameters, values)) is not None and rest.any():
        raise ValueError(
            "parameters has integers beyond 2^53, which its float64 results would round: subtract "
            "each column's least value, or leave them out and look them up by a result's indices"
        )
    return as_tensor(table, dtype)
