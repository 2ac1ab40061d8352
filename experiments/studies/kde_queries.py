"""SD-KDE's time against the number of queries."""

from dataclasses import dataclass

import torch

from experiments.baselines.attention import attention
from experiments.baselines.kde import eager_torch, flash_sd_kde_tuned, pykeops
from experiments.studies._kde import PUBLISHED_D, benchmark, check_sizes, compare
from flashkernels.bench import Case


@dataclass
class Point:
    n: int
    m: int

    def __post_init__(self) -> None:
        check_sizes(self.n, PUBLISHED_D)
        if self.m < 1:
            raise ValueError("m must be 1 or more")


def case(point: Point, seed: int, device: torch.device) -> Case:
    task = benchmark(point.n, PUBLISHED_D, seed, device, m=point.m)
    return compare(task, [flash_sd_kde_tuned, attention, pykeops, eager_torch])
