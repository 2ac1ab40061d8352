"""The dictionary matcher."""

from typing import Any, Self

import torch
from torch import Tensor

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import CPU, Device, compute_device, home_device
from flashkernels.matching._atoms import Atoms, prepare
from flashkernels.matching._inputs import as_tensor, exact_dtype, numbers, positive_integer
from flashkernels.matching._run import Run
from flashkernels.matching._search import LAST_ATOM
from flashkernels.matching._searches import Grouping, Searches
from flashkernels.matching._volume import Volume
from flashkernels.matching.result import MatchResult

__all__ = ["DictionaryMatcher"]

_PICKLE_FORMAT = 1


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
        device: Where to compute. By default that is the signals' GPU if they are on one, else the
            dictionary's device, which for an array is CUDA if there is one.
        query_chunk_size: How many signals to match at once. The default bounds the extra memory.
        groups: Skip the groups of similar atoms that provably hold no match, which changes no
            result. "auto" does so where it pays, a number asks for at most that many groups, and
            None scores every atom.
        dictionary_chunk_size, prune: Accepted as in torchsim. They change nothing: there is no
            score matrix to bound, and the search is always exact.
    """

    def __init__(
        self,
        dictionary: Array,
        parameters: Array | None = None,
        *,
        top_k: int = 1,
        rank: int | None = None,
        device: Device | None = None,
        query_chunk_size: int | None = None,
        dictionary_chunk_size: int | None = None,
        groups: Grouping = "auto",
        prune: float | None = None,
    ) -> None:
        rank, self._chunk_size, _ = (
            None if value is None else positive_integer(name, value)
            for name, value in (
                ("rank", rank),
                ("query_chunk_size", query_chunk_size),
                ("dictionary_chunk_size", dictionary_chunk_size),
            )
        )
        if isinstance(groups, str) and groups != "auto":
            raise ValueError(f"groups must be 'auto', a whole number or None, not {groups!r}")
        is_count = groups is not None and not isinstance(groups, str)
        self._groups = positive_integer("groups", groups) if is_count else groups
        self._home, self._chosen = home_device(device, dictionary=dictionary), device is not None
        atoms = _checked_dictionary(dictionary)
        n, self._length = atoms.shape
        self._top_k = positive_integer("top_k", top_k)
        if self._top_k > n:
            raise ValueError(f"top_k is {top_k}, but the dictionary has only {n} atoms")
        if rank is not None and rank > min(atoms.shape):
            raise ValueError(
                f"rank is {rank}, but a dictionary of shape {tuple(atoms.shape)} "
                f"has rank {min(atoms.shape)} at most"
            )
        self._precision = atoms.dtype.to_real()
        place = compute_device(self._home)
        table = _checked_parameters(parameters, n).to(place, copy=True)
        prepared, unit, self._basis = prepare(atoms.to(place), table, rank)
        self._searches = {unit.device: Searches(prepared, unit)}

    @property
    def top_k(self) -> int:
        return self._top_k

    @property
    def basis(self) -> Tensor | None:
        """With `rank`, the (t, rank) matrix that compresses a vector x to `x @ basis`."""
        return None if self._basis is None else self._basis.clone()

    def match(
        self, signals: Array, mask: Array | None = None, *, progress: bool = False
    ) -> MatchResult:
        """The best atoms for signals of shape (..., t), as tensors on the signals' device.

        Signals in host memory, a NumPy memmap included, stream through a GPU in chunks. A zero
        signal gets score 0 and the first atoms. One with NaN or infinity gets index -1 and NaN.

        Args:
            signals: A tensor or an array, real or complex.
            mask: True for the signals to match, of shape (...). The others get index -1 and NaN.
            progress: Whether to show a progress bar.
        """
        volume = Volume(signals, mask, self._length)
        follows = volume.device.type == "cuda" and not self._chosen
        searches = self._search_on(compute_device(volume.device if follows else self._home))
        search = searches.choose(self._groups, self._top_k, volume.count, self._chunk_size)
        device = search.atoms.device
        basis = None if self._basis is None else self._basis.to(device)
        precision = torch.promote_types(self._precision, volume.dtype.to_real())
        run = Run(volume, search, basis, self._top_k, precision)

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
        search = self._search_on(compute_device(home))
        place = search.atoms.device
        self._home, self._chosen, self._searches = home, True, {place: search}
        self._basis = None if self._basis is None else self._basis.to(place)
        return self

    def _search_on(self, device: torch.device) -> Searches:
        device = torch.empty(0, device=device).device  # "cuda" gets its index
        if device not in self._searches:
            known = self._any_search
            self._searches[device] = Searches(known.atoms.to(device), known.unit().to(device))
        return self._searches[device]

    @property
    def _any_search(self) -> Searches:
        return next(iter(self._searches.values()))

    def __repr__(self) -> str:
        rank = "" if self._basis is None else f", rank={self._basis.shape[1]}"
        known = self._any_search.atoms
        atoms = f"{known.n} {'complex' if known.is_complex else 'real'} atoms"
        return (
            f"<DictionaryMatcher: {atoms} of {self._length} entries{rank}, top_k={self._top_k}, "
            f"on {self._home}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and host tensors, so that a pickle opens on any machine."""
        return {
            "format": _PICKLE_FORMAT,
            "atoms": self._any_search.atoms.to(CPU)._asdict(),
            "unit": self._any_search.unit().cpu(),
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
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(
                f"this matcher was pickled in format {state['format']}, "
                f"and this release reads format {_PICKLE_FORMAT}: upgrade flashkernels"
            )
        self._basis, self._length = state["basis"], state["length"]
        self._precision, self._top_k = state["precision"], state["top_k"]
        self._chunk_size, self._groups = state["query_chunk_size"], state["groups"]
        try:
            self._home, self._chosen = home_device(state["device"]), state["device_chosen"]
        except ValueError:  # this machine lacks the device
            self._home, self._chosen = home_device(None), False
        atoms = Atoms(**state["atoms"]).to(compute_device(self._home))
        self._searches = {atoms.device: Searches(atoms, state["unit"].to(atoms.device))}


def _checked_dictionary(dictionary: Array) -> Tensor:
    values = numbers("dictionary", dictionary)
    shape = tuple(values.shape)
    if 0 in shape:
        raise ValueError(f"the dictionary is empty: its shape is {shape}")
    if len(shape) != 2:
        raise ValueError(f"dictionary must have shape (atoms, entries), not {shape}")
    if shape[0] > LAST_ATOM + 1:
        raise ValueError(
            f"the dictionary has {shape[0]:,} atoms, and the limit is {LAST_ATOM + 1:,}"
        )
    return as_tensor(values, exact_dtype(values))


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
    return as_tensor(values[:, None] if values.ndim == 1 else values, dtype)
