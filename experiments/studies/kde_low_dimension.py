"""The linear-time method beside our sum over all pairs and KDEpy's FFT, with n queries."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.kde import Task
from experiments.baselines.kde_host import kdepy
from experiments.studies import _kde
from experiments.studies._kde_oracle import Oracle, ScoreOracle
from flashkernels import kde
from flashkernels._pairs.sums.grid import MOST_DIMENSIONS, WINDOW
from flashkernels.bench import Case, Method, Unsupported

_METHODS = {"flashkernels": "auto", _kde.EXHAUSTIVE: "all_pairs"}


@dataclass
class Point:
    estimator: str
    d: int
    n: int

    def __post_init__(self) -> None:
        _kde.check_sizes(self.n, self.d)
        if self.estimator not in ("kde", "sd_kde", "laplace") or self.d > MOST_DIMENSIONS:
            raise ValueError("estimator must be kde, sd_kde or laplace, and d at most 3")


def case(point: Point, seed: int, device: torch.device) -> Case:
    n, d, on_gpu = point.n, point.d, device.type == "cuda"
    task, checked = _kde.benchmark(n, d, seed, device, debias=False, m=n), 1024 if on_gpu else 256
    data, queries = (_tails_first(x, checked // 4) for x in (task.data, task.queries))
    task = Task(data, queries, task.bandwidth, debias=False)

    def ours(method: Any) -> tuple[Tensor, Tensor]:
        """The samples that carry the kernels, and the estimate."""
        if method == "all_pairs" and n > 1 << (21 if on_gpu else 17):
            raise Unsupported("all pairs would take minutes")
        x = kde.debias(data, task.bandwidth, method=method) if point.estimator == "sd_kde" else data
        if point.estimator == "laplace":
            return x, kde.density(x, queries, task.bandwidth, laplace=True, method=method)
        return x, kde.log_density(x, queries, task.bandwidth, method=method)

    def assess(name: str, output: Any) -> dict[str, float]:
        if name not in _METHODS:
            return oracle.errors(output, None)
        moved, estimate = output
        if point.estimator != "sd_kde":
            measure = oracle.errors if point.estimator == "kde" else oracle.laplace_errors
            return measure(estimate, "float32")
        # Pass by pass, because the oracle would take hours to debias every sample.
        errors = Oracle(replace(task, data=moved), checked).errors(estimate, "float32")
        moves = ScoreOracle(task, checked).errors(moved, "float32")
        worst = max(errors["error_contract"], moves["error_contract"])
        return errors | {"error_contract": worst, "error_score_max": moves["error_max"]}

    def assess_added(estimate: Tensor) -> dict[str, float]:
        """A debiased estimate is held against that of our own moved samples."""
        moved = kde.debias(data, task.bandwidth) if point.estimator == "sd_kde" else data
        return assess("flashkernels", (moved, estimate))

    oracle = Oracle(task, checked)
    methods = [Method(name, partial(ours, method), ours=True) for name, method in _METHODS.items()]
    if point.estimator == "kde":
        methods.append(kdepy(task))
    whole = replace(task, debias=point.estimator == "sd_kde")
    if point.estimator == "laplace":
        whole = replace(whole, result="laplace")
    challenge = _kde.challenge(whole, assess_added)
    return Case(methods, assess, 4 * n * WINDOW**d, _kde.cost(task)[1], challenge=challenge)


def _tails_first(points: Tensor, count: int) -> Tensor:
    """The errors are taken at the first rows, so move there the points farthest from the origin."""
    chosen = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    chosen[points.norm(dim=1).topk(min(count, len(points))).indices] = True
    return torch.cat([points[chosen], points[~chosen]])
