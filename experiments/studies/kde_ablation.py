"""What the tensor cores, and storing no matrix of pairs, are each worth in time and memory."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.kde import eager_torch, stored_torch
from experiments.studies import _kde
from experiments.studies._memory import resident_growth
from flashkernels._pairs.sums.bounds import PRODUCTS
from flashkernels._pairs.sums.plan import forced
from flashkernels.bench import Case, Method, Unsupported

_NO_TENSOR_CORES = "flashkernels, no tensor cores"


@dataclass
class Point:
    n: int

    def __post_init__(self) -> None:
        _kde.check_sizes(self.n, _kde.PUBLISHED_D)


def case(point: Point, seed: int, device: torch.device) -> Case:
    task = _kde.benchmark(point.n, _kde.PUBLISHED_D, seed, device)
    compared = _kde.compare(task, [eager_torch, stored_torch], method="all_pairs")

    def without_tensor_cores() -> Tensor:
        if device.type != "cuda":
            raise Unsupported("a CPU has no tensor cores to leave out")
        with forced(without=PRODUCTS):
            return _kde.log_density(task, method="all_pairs")

    ours, *peers = compared.methods
    methods = [ours, Method(_NO_TENSOR_CORES, without_tensor_cores, ours=True), *peers]

    def assess(name: str, output: Any) -> dict[str, Any]:
        columns = dict(compared.assess(ours.name if name == _NO_TENSOR_CORES else name, output))
        (call,) = (method.call for method in methods if method.name == name)
        # Of torch's several block sizes, the one that will be kept is not known here.
        return columns | (resident_growth(call) if device.type == "cpu" and callable(call) else {})

    return replace(compared, methods=methods, assess=assess)
