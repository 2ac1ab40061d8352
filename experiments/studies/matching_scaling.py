"""The time to find the best atom, against the dictionary's size and rank, real and complex."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import matching as peers
from experiments.data import fisp
from experiments.harness.study import Case
from experiments.studies import _matching
from experiments.studies._matching import NOISE, OURS, Oracle

_PEERS = (
    peers.eager_torch,
    peers.compiled_torch,
    peers.torchsim,
    peers.pykeops,
    peers.flash_kmeans,
)


@dataclass
class Point:
    kind: str
    voxels: int
    checks: int  # our method is checked on this many batches of that size, the first being timed
    atoms: int
    rank: int

    def __post_init__(self) -> None:
        _matching.check_sizes(self.rank, voxels=self.voxels, checks=self.checks, atoms=self.atoms)
        if self.kind not in ("real", "complex"):
            raise ValueError("kind must be real or complex")


def case(point: Point, seed: int, device: torch.device) -> Case:
    is_complex = point.kind == "complex"
    task = _matching.benchmark(point.voxels, point.atoms, point.rank, seed, device, is_complex)
    oracle = Oracle(task)

    def assess(name: str, indices: Tensor) -> dict[str, Any]:
        shortfalls = [oracle.shortfalls(indices)]
        if name == OURS:
            match, generator = _matching.matcher(task), torch.Generator(device).manual_seed(~seed)
            for _ in range(point.checks - 1):
                signals = fisp.noisy_atoms(task.atoms, point.voxels, NOISE, generator)
                shortfalls.append(Oracle(replace(task, signals=signals)).shortfalls(match(signals)))
        return _matching.errors(name, torch.cat(shortfalls))

    methods = [_matching.ours(task), *(peer(task) for peer in _PEERS)]
    return Case(methods, assess, *_matching.cost(task))
