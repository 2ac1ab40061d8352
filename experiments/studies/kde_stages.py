"""What each stage of a kernel sum is worth: a call that should need it, with and without it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.kde import Task
from experiments.data import workloads
from experiments.studies import _kde
from experiments.studies._kde_sampled_oracle import SampledOracle
from flashkernels import kde
from flashkernels._pairs.sums.bounds import LOCAL, PRODUCTS
from flashkernels._pairs.sums.plan import forced
from flashkernels.bench import Case, Columns, Method, Unsupported
from flashkernels.kde._explain import explained

OURS, WITHOUT = "flashkernels", "flashkernels, without the stage"

# The schedules and arithmetics that go with each. Local products would stand in for the others.
_LEFT_OUT = {
    "products": PRODUCTS,
    "local": LOCAL,
    "float32": ("float32", "local float32"),
    "tree": ("tree",),
    "grid": ("grid",),
    "nearest_samples": ("nearest_samples",),
}


@dataclass
class Point:
    stage: str
    samples: str
    d: int
    h: float
    n: int

    def __post_init__(self) -> None:
        _kde.check_sizes(self.n, self.d)
        if self.stage not in _LEFT_OUT:
            raise ValueError(f"stage must be one of {', '.join(_LEFT_OUT)}")
        workloads.check(self.samples, self.d)


def case(point: Point, seed: int, device: torch.device) -> Case:
    rows = workloads.load(point.samples, point.n + point.n // 2, point.d, seed, device)
    task = Task(rows[: point.n], rows[point.n :], point.h, debias=False)
    oracle = SampledOracle(task)

    def log_density() -> Tensor:
        return kde.log_density(task.data, task.queries, task.bandwidth)

    def without() -> Tensor:
        if point.stage == "products" and device.type != "cuda":
            raise Unsupported("a CPU has no tensor cores to leave out")
        with forced(without=_LEFT_OUT[point.stage]):
            return log_density()

    calls = {OURS: log_density, WITHOUT: without}

    def assess(name: str, output: Any) -> Columns:
        if name not in calls:
            return oracle.errors(output, None)
        stages, left_out = explained(calls[name]).stages, _LEFT_OUT[point.stage]
        kept = sum(x.kept for x in stages if x.schedule in left_out or x.arithmetic in left_out)
        return {**oracle.errors(output, "float32"), "metric_kept": kept / len(task.queries)}

    return Case(
        [Method(name, call, ours=True) for name, call in calls.items()],
        assess,
        *_kde.cost(task),
        challenge=_kde.challenge(task, partial(oracle.errors, precision="float32")),
    )
