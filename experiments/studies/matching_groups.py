"""What skipping groups of atoms saves, against the dictionary's size and the noise."""

import time
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.matching import Task, torchsim_groups
from experiments.data import dictionary
from experiments.studies import _matching
from experiments.studies._matching import OURS, Oracle
from flashkernels import DictionaryMatcher
from flashkernels.bench import Case, Method
from flashkernels.matching._run import Run
from flashkernels.matching._volume import Volume

read = dictionary.read


@dataclass
class Point:
    voxels: int
    rank: int
    noise: float
    atoms: int

    def __post_init__(self) -> None:
        _matching.check_sizes(voxels=self.voxels, rank=self.rank, atoms=self.atoms)
        if not self.noise >= 0:
            raise ValueError("noise must be 0 or more")


def case(
    point: Point, seed: int, device: torch.device, source: dictionary.Dictionary | None = None
) -> Case:
    atoms = source or _matching.simulated(point.atoms, point.rank)
    task = _matching.benchmark(atoms, point.voxels, seed, device, noise=point.noise)
    exhaustive = partial(_matching.matcher(task, groups=None), task.signals)
    oracle, expected = Oracle(task, 1 << (16 if device.type == "cuda" else 12)), cache(exhaustive)

    def assess(name: str, indices: Tensor) -> dict[str, Any]:
        columns = oracle.errors(name, indices)
        changed = columns["metric_changed"] = float((indices != expected()).double().mean())
        if name == OURS:
            columns |= _pruning(task) | ({"error_contract": torch.inf} if changed else {})
        return columns

    methods = [Method(_matching.EXHAUSTIVE, exhaustive, ours=True), torchsim_groups(task)]
    return _matching.case(task, [_matching.ours(task), *methods], assess, oracle)


def _pruning(task: Task) -> dict[str, float]:
    """The share of pairs that a call skips, chunk by chunk, and the time to make the groups."""
    signals = task.signals
    atoms, searches = DictionaryMatcher(task.atoms)._on(signals.device)
    start = time.perf_counter()
    search = searches.choose(len(task.signals), len(signals))
    seconds = time.perf_counter() - start
    run = Run(Volume(signals, None, signals.shape[1]), atoms, search, None, 1, torch.float32)
    screened = 0.0
    for chunk in signals.split(run.chunk_rows(run.outputs(1, signals.device))):
        shares = search(chunk, chunk.new_empty(len(chunk), 1, dtype=torch.int64))
        screened += len(chunk) * (1 if shares is None else float(shares.mean()))
    return {"metric_skipped": 1 - screened / len(signals), "metric_grouping_ms": 1e3 * seconds}
