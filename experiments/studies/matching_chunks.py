"""Time and peak memory against the sizes of the chunks of voxels and of atoms."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import matching as peers
from experiments.data import dictionary
from experiments.studies import _matching
from experiments.studies._matching import (
    PUBLISHED,
    Oracle,
    benchmark,
    check_sizes,
    ours,
    simulated,
)
from experiments.studies._memory import resident_growth
from flashkernels.bench import Case, Method

read = dictionary.read


@dataclass
class Point:
    voxels: int
    atoms: int
    atom_chunk: int
    voxel_chunk: int

    def __post_init__(self) -> None:
        check_sizes(**vars(self))


def case(
    point: Point, seed: int, device: torch.device, source: dictionary.Dictionary | None = None
) -> Case:
    task = benchmark(
        source or simulated(point.atoms, PUBLISHED["rank"]), point.voxels, seed, device
    )
    size, oracle = peers.Chunks(point.voxel_chunk, point.atom_chunk), Oracle(task)
    methods = [
        ours(task, groups=None, query_chunk_size=size.voxels, dictionary_chunk_size=size.atoms),
        Method("torch max", partial(peers.chunked, task, peers.by_max, size)),
        peers.torchsim(task, [size]),
    ]

    def assess(name: str, indices: Tensor) -> dict[str, Any]:
        columns = oracle.errors(name, indices)
        if device.type == "cpu":
            (method,) = (method for method in methods if method.name == name)
            columns |= resident_growth(method.run)
        return columns

    return _matching.case(task, methods, assess, oracle)
