"""What the matching studies share: the benchmark, our own method, its errors and its cost."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.matching import Task
from experiments.data import fisp
from experiments.harness.study import Method
from flashkernels import DictionaryMatcher

OURS = "flashkernels"
PUBLISHED = {"atoms": 1360, "rank": 7}
NOISE = 0.01
TOLERANCE = 1e-12  # scores this close may swap
MOST_CHECKED = 1 << 20


def check_sizes(rank: int = 1, **counts: int) -> None:
    if not 1 <= rank <= fisp.PULSES:
        raise ValueError(f"rank must be between 1 and {fisp.PULSES}")
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} must be 1 or more")


def benchmark(
    voxels: int,
    atoms: int,
    rank: int,
    seed: int,
    device: torch.device,
    kind: str = "real",
    k: int = 1,
) -> Task:
    """A FISP dictionary with its T1 and T2, and signals that are each an atom plus noise.

    The kind is "real", "complex", or "mixed" for real atoms and complex signals. A complex signal
    has a random phase.
    """
    dictionary = fisp.dictionary(atoms, rank, kind == "complex")
    unit, parameters = dictionary.atoms.to(device), dictionary.tissues[:, :2].to(device)
    generator = torch.Generator(device).manual_seed(seed)
    signals = fisp.noisy_atoms(unit + 0j if kind == "mixed" else unit, voxels, NOISE, generator)
    if kind != "real":
        signals *= torch.randn(
            voxels, 1, dtype=signals.dtype, device=device, generator=generator
        ).sgn()
    return Task(unit, parameters.contiguous(), signals, k)


def matcher(task: Task, **options: Any) -> Callable[[Any], Tensor]:
    """Our whole `match` call, of which the indices are kept."""
    built = DictionaryMatcher(task.atoms, task.parameters, top_k=task.k, **options)
    return lambda signals: built.match(signals).indices


def ours(task: Task, **options: Any) -> Method:
    return Method(OURS, partial(matcher(task, **options), task.signals), ours=True)


def output_bytes(task: Task) -> int:
    """The size of all the fields that our `match` returns."""
    one = DictionaryMatcher(task.atoms, task.parameters, top_k=task.k).match(task.signals[0])
    return len(task.signals) * sum(field.nbytes for field in vars(one).values())


def cost(task: Task) -> tuple[float, float]:
    """Operations, counting a magnitude and a comparison as 16, and bytes."""
    (m, rank), n = task.signals.shape, len(task.atoms)
    products = (1 + task.atoms.is_complex()) * (1 + task.signals.is_complex())
    moved = task.atoms.nbytes + task.signals.nbytes + 8 * m * task.k
    return m * n * (2 * products * rank + 16), moved


class Oracle:
    """The float64 matches of a task's signals, or of a million that are evenly spread."""

    def __init__(self, task: Task) -> None:
        self._rows = slice(None, None, max(1, len(task.signals) // MOST_CHECKED))
        self._signals = task.signals[self._rows]
        wide = torch.promote_types(task.signals.dtype, torch.float64)
        self._atoms = fisp.unit(task.atoms.to(wide))
        self._step = max(64, (1 << (27 if task.atoms.is_cuda else 21)) // len(task.atoms))
        scores = ((block @ self._atoms.mH).abs() for block in self._unit_blocks())
        best = [block.topk(task.k) for block in scores]
        self._scores, self.indices = (torch.cat(field) for field in zip(*best, strict=True))

    def shortfalls(self, indices: Tensor) -> Tensor:
        """For each signal, the most that one of these atoms' scores differs from the right one."""
        indices = indices[self._rows].to(self.indices)
        blocks = zip(self._unit_blocks(), indices.split(self._step), strict=True)
        scores = [torch.linalg.vecdot(self._atoms[at], x[:, None]).abs() for x, at in blocks]
        repeated = (indices.sort().values.diff() == 0).any(1) | (indices < 0).any(1)
        return (self._scores - torch.cat(scores)).abs().amax(1).masked_fill(repeated, torch.inf)

    def errors(self, name: str, indices: Tensor) -> dict[str, Any]:
        return errors(name, self.shortfalls(indices))

    def _unit_blocks(self) -> Iterator[Tensor]:
        for block in self._signals.split(self._step):
            yield fisp.unit(block.to(self._atoms.dtype)).nan_to_num()  # background stays zero


def errors(name: str, shortfalls: Tensor) -> dict[str, Any]:
    worst = float(shortfalls.max())
    columns = {
        "error_max": worst,
        "error_share": float((shortfalls > TOLERANCE).double().mean()),
        "metric_checked": len(shortfalls),
    }
    return columns | ({"error_contract": worst / TOLERANCE} if name.startswith(OURS) else {})
