"""What the matching studies share: the benchmark, our own method, its errors and its cost."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.matching import Task
from experiments.data import fisp
from experiments.data.dictionary import Dictionary
from flashkernels import DictionaryMatcher
from flashkernels.bench import Case, Challenge, Method, StudyError

OURS, EXHAUSTIVE = "flashkernels", "flashkernels, exhaustive"
PUBLISHED = {"atoms": 1360, "rank": 7}
NOISE = 0.01
TOLERANCE = 1e-12  # scores this close may swap
MOST_CHECKED = 1 << 20
_MOST_PAIRS = {"cuda": 1 << 34, "cpu": 1 << 29}  # that one check scores in float64


def check_sizes(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} must be 1 or more")


def simulated(atoms: int, rank: int, is_complex: bool = False) -> Dictionary:
    """A FISP dictionary with its T1 and T2."""
    if rank > fisp.PULSES:
        raise StudyError(f"rank must be between 1 and {fisp.PULSES}")
    dictionary = fisp.dictionary(atoms, rank, is_complex)
    return Dictionary(dictionary.atoms, dictionary.tissues[:, :2].contiguous())


def benchmark(
    dictionary: Dictionary,
    voxels: int,
    seed: int,
    device: torch.device,
    mixed: bool = False,
    k: int = 1,
    noise: float = NOISE,
) -> Task:
    """Signals that are each an atom plus noise.

    They are complex, with a random phase, if the atoms are complex or the task is `mixed`.
    """
    dictionary.check_k(k)
    unit = dictionary.atoms.to(device)
    parameters = None if dictionary.parameters is None else dictionary.parameters.to(device)
    generator = torch.Generator(device).manual_seed(seed)
    signals = fisp.noisy_atoms(unit + 0j if mixed else unit, voxels, noise, generator)
    if signals.is_complex():
        signals *= torch.randn(
            voxels, 1, dtype=signals.dtype, device=device, generator=generator
        ).sgn()
    return Task(unit, parameters, signals, k)


def matcher(task: Task, **options: Any) -> Callable[[Any], Tensor]:
    """Our whole `match` call, of which the indices are kept."""
    built = DictionaryMatcher(task.atoms, task.parameters, top_k=task.k, **options)
    return lambda signals: built.match(signals).indices


def ours(task: Task, **options: Any) -> Method:
    return Method(OURS, partial(matcher(task, **options), task.signals), ours=True)


def with_a_new_matcher(task: Task) -> Method:
    """All that one volume costs: checking and packing the atoms, any groups, and `match`."""
    return Method(f"{OURS}, new matcher", lambda: matcher(task)(task.signals), ours=True)


def case(
    task: Task, methods: list[Method], assess: Callable[[str, Tensor], Any], oracle: "Oracle"
) -> Case:
    """Open to a function that gives the indices, which must be float64's as ours are."""
    shape = (len(task.signals), task.k)
    return Case(
        methods, assess, *cost(task), challenge=Challenge(task, partial(oracle.errors, OURS), shape)
    )


def output_bytes(task: Task) -> int:
    """The size of all the fields that our `match` returns."""
    one = DictionaryMatcher(task.atoms, task.parameters, top_k=task.k).match(task.signals[0])
    return len(task.signals) * sum(part.nbytes for part in vars(one).values() if part is not None)


def cost(task: Task) -> tuple[float, float]:
    """Operations, counting a magnitude and a comparison as 16, and bytes."""
    (m, rank), n = task.signals.shape, len(task.atoms)
    products = (1 + task.atoms.is_complex()) * (1 + task.signals.is_complex())
    moved = task.atoms.nbytes + task.signals.nbytes + 8 * m * task.k
    return m * n * (2 * products * rank + 16), moved


class Oracle:
    """The float64 matches of a task's signals, or of about `most` that are evenly spread."""

    def __init__(self, task: Task, most: int | None = None) -> None:
        most = most or min(MOST_CHECKED, _MOST_PAIRS[task.atoms.device.type] // len(task.atoms) + 1)
        self._rows, self._k = slice(None, None, max(1, len(task.signals) // most)), task.k
        self._signals = task.signals[self._rows]
        wide = torch.promote_types(task.signals.dtype, torch.float64)
        self._atoms = fisp.unit(task.atoms.to(wide))
        self._step = max(64, (1 << (27 if task.atoms.is_cuda else 21)) // len(task.atoms))

    @property
    def indices(self) -> Tensor:
        return self._best[1]

    @cached_property
    def _best(self) -> list[Tensor]:
        """The scores and the indices."""
        scores = ((block @ self._atoms.mH).abs() for block in self._unit_blocks())
        best = [x.topk(self._k) if self._k > 1 else x.max(1, keepdim=True) for x in scores]
        return [torch.cat(field) for field in zip(*best, strict=True)]

    def shortfalls(self, indices: Tensor) -> Tensor:
        """For each signal, the most that one of these atoms' scores differs from the right one."""
        indices = indices[self._rows].to(self.indices)
        inside = indices.clamp(0, len(self._atoms) - 1)
        blocks = zip(self._unit_blocks(), inside.split(self._step), strict=True)
        scores = [torch.linalg.vecdot(self._atoms[at], x[:, None]).abs() for x, at in blocks]
        invalid = is_invalid(indices, inside)
        return (self._best[0] - torch.cat(scores)).abs().amax(1).masked_fill(invalid, torch.inf)

    def errors(self, name: str, indices: Tensor) -> dict[str, Any]:
        return errors(name, self.shortfalls(indices))

    def _unit_blocks(self) -> Iterator[Tensor]:
        for block in self._signals.split(self._step):
            yield fisp.unit(block.to(self._atoms.dtype)).nan_to_num()  # background stays zero


def is_invalid(indices: Tensor, inside: Tensor) -> Tensor:
    """The rows that repeat an index, or have one that clamping to the range changed."""
    return (indices.sort().values.diff() == 0).any(1) | (indices != inside).any(1)


def errors(name: str, shortfalls: Tensor) -> dict[str, Any]:
    worst = float(shortfalls.max())
    columns = {
        "error_max": worst,
        "error_share": float((shortfalls > TOLERANCE).double().mean()),
        "metric_checked": len(shortfalls),
    }
    return columns | ({"error_contract": worst / TOLERANCE} if name.startswith(OURS) else {})
