"""SD-KDE's time against the number of samples."""

import torch

from experiments.baselines.kde import PEERS
from experiments.harness.study import Case
from experiments.studies._kde import Size as Point
from experiments.studies._kde import benchmark, compare


def case(point: Point, seed: int, device: torch.device) -> Case:
    return compare(benchmark(point.n, point.d, seed, device), PEERS)
