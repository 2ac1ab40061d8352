"""The time of KDE or SD-KDE against the dimension."""

from dataclasses import dataclass

import torch

from experiments.baselines.attention import attention
from experiments.baselines.kde import eager_torch, flash_sd_kde, flash_sinkhorn, pykeops
from experiments.baselines.kde_host import scikit_learn
from experiments.studies._kde import benchmark, check_sizes, compare
from flashkernels.bench import Case


@dataclass
class Point:
    estimator: str
    n: int
    d: int

    def __post_init__(self) -> None:
        check_sizes(self.n, self.d)
        if self.estimator not in ("kde", "sd_kde"):
            raise ValueError("estimator must be kde or sd_kde")


def case(point: Point, seed: int, device: torch.device) -> Case:
    task = benchmark(point.n, point.d, seed, device, debias=point.estimator == "sd_kde")
    # At the sizes that fill a GPU, scikit-learn needs minutes for a call.
    rivals = [flash_sd_kde, flash_sinkhorn] if device.type == "cuda" else [scikit_learn]
    return compare(task, [attention, pykeops, eager_torch, *rivals])
