"""What reduced precision does to the T1 and T2 maps of a phantom."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.matching import Task, reduced_precision
from experiments.data import fisp
from experiments.data.phantom import phantom
from experiments.harness.study import Case
from experiments.studies import _matching
from experiments.studies._matching import OURS, PUBLISHED, TOLERANCE, Oracle

_MAP_SIDE = 128  # maps are stored at about this many voxels a side


@dataclass
class Point:
    noise: float
    side: int

    def __post_init__(self) -> None:
        if self.noise < 0 or not 8 <= self.side <= 1440:  # a larger phantom would only be sampled
            raise ValueError("noise must be 0 or more, and side between 8 and 1440")


def case(point: Point, seed: int, device: torch.device) -> Case:
    dictionary = fisp.dictionary(PUBLISHED["atoms"], PUBLISHED["rank"], False)
    scan = phantom(point.side, dictionary.basis, point.noise, torch.Generator().manual_seed(seed))
    parameters, truth = dictionary.tissues[:, :2].contiguous().to(device), scan.truth.to(device)
    task = Task(dictionary.atoms.to(device), parameters, scan.signals.flatten(0, 1).to(device))
    oracle, tissue = Oracle(task), truth[..., 0] > 0
    exact = parameters[oracle.indices].view_as(truth)

    def stored(image: Tensor) -> list[float]:
        step = max(1, point.side // _MAP_SIDE)
        return image.where(tissue, torch.nan)[::step, ::step].flatten().tolist()

    def assess(name: str, indices: Tensor) -> dict[str, Any]:
        maps, shortfalls = (
            parameters[indices].view_as(truth),
            oracle.shortfalls(indices).view_as(tissue),
        )
        columns = _matching.errors(name, shortfalls[tissue])
        for axis, time in enumerate(("t1", "t2")):
            for measure, target in (("shift", exact), ("error", truth)):
                ratios = (maps[..., axis] / target[..., axis])[tissue]
                columns[f"metric_{time}_{measure}"] = float((ratios - 1).abs().mean())
            if name == OURS:
                columns[f"metric_{time}_map"] = stored(maps[..., axis])
                columns[f"metric_true_{time}_map"] = stored(truth[..., axis])
        return columns | {"metric_wrong_map": stored((shortfalls > TOLERANCE).float())}

    peers = [reduced_precision(task, name) for name in ("bf16", "TF32", "float32")]
    return Case([*peers, _matching.ours(task)], assess, *_matching.cost(task))
