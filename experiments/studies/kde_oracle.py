"""Each estimator's distance from the true density of a Gaussian mixture. Nothing is timed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.kde import Task
from experiments.data.targets import Mixture, skewed, target
from experiments.studies import _kde
from experiments.studies._kde_oracle import Oracle, ScoreOracle
from flashkernels import kde
from flashkernels.bench import Case, Method

_QUERIES, _CHECKED = 8192, 256
_STEP = 0.005  # in the log of a variance, for a central difference


@dataclass
class Point:
    shape: str  # "peaks", or in one dimension "skewed"
    d: int
    factor: float
    n: int

    def __post_init__(self) -> None:
        _kde.check_sizes(self.n, self.d)
        if not self.factor > 0:
            raise ValueError("factor must be positive")
        if self.shape != "peaks" and (self.shape, self.d) != ("skewed", 1):
            raise ValueError("shape must be peaks or, for d = 1, skewed")


def case(point: Point, seed: int, device: torch.device) -> Case:
    truth = skewed(device) if point.shape == "skewed" else target(point.d, device)
    generator = torch.Generator().manual_seed(seed)
    data = truth.sample(point.n, generator)
    h = point.factor * kde.select_bandwidth(data)
    # Half of the queries come from a wider mixture, which reaches where Laplace is negative.
    wide = truth.blurred(2 * h * h)
    halves = [source.sample(_QUERIES // 2, generator) for source in (truth, wide)]
    queries = torch.stack(halves, 1).flatten(0, 1)
    exact = truth.density(queries)
    volumes = 2 / (exact + wide.density(queries)) / _QUERIES  # for importance sampling

    plain = Task(data, queries, h, debias=False)
    debiased = replace(plain, data=kde.debias(data, h, precision="float32"))
    oracle = Oracle(plain, _CHECKED)
    plains = {"KDE": plain}
    if (point.d, point.factor) == (1, 1):
        for rule in ("isj", "cv"):
            plains[f"KDE, {rule}"] = replace(plain, bandwidth=kde.select_bandwidth(data, rule))
    laplace_error = cache(partial(squared_error, truth, data, h, laplace=True))

    def assess(name: str, estimate: Tensor) -> dict[str, float]:
        if "Laplace" in name:
            errors, squared = oracle.laplace_errors(estimate, "float32"), laplace_error()
        elif name in plains:
            errors = Oracle(plains[name], _CHECKED).errors(estimate.log(), "float32")
            squared = squared_error(truth, data, plains[name].bandwidth)
        else:  # pass by pass, because the oracle takes long to debias a million samples
            errors = Oracle(debiased, _CHECKED).errors(estimate.log(), "float32")
            moves = ScoreOracle(plain, _CHECKED).errors(debiased.data, "float32")
            errors["error_contract"] = max(errors["error_contract"], moves["error_contract"])
            squared = squared_error(truth, debiased.data, h)
        return errors | {
            "metric_ise": squared,
            "metric_ise_of_zero": truth.squared_norm(),
            # Both integrate to 1, so the estimate's shortfall is half of the absolute error.
            "metric_iae": 2 * float((exact - estimate).clamp(min=0) @ volumes),
            "metric_negative_mass": float((-estimate).clamp(min=0) @ volumes),
            "metric_bandwidth": plains.get(name, plain).bandwidth,
        }

    calls: dict[str, Callable[[], Tensor]] = {
        **{name: lambda own=own: _kde.log_density(own).exp() for name, own in plains.items()},
        "SD-KDE": lambda: _kde.log_density(debiased).exp(),
        "Laplace, fused": lambda: _kde.fused_laplace(plain),
        "Laplace, unfused": lambda: _kde.unfused_laplace(plain),
    }
    methods = [Method(name, call, ours=True) for name, call in calls.items()]
    return Case(methods, assess, *_kde.cost(replace(plain, debias=True)), timed=False)


def squared_error(truth: Mixture, data: Tensor, h: float, laplace: bool = False) -> float:
    """The integral of (estimate - truth)^2, from the convolutions of Gaussians.

    With t = h^2, the Laplace kernel is (1 - t d/dt) of the Gaussian one. Convolved with itself it
    is (1 - s/4 d/ds) of the Laplace kernel of variance s = 2 t.
    """
    # In one dimension the three terms nearly cancel.
    precision: Any = "float64" if data.shape[1] == 1 else "float32"

    def own(log_ratio: float) -> float:
        width = h * math.sqrt(2 * math.exp(log_ratio))
        return float(kde.density(data, data, width, laplace=laplace, precision=precision).mean())

    t = data.new_tensor(h * h, requires_grad=laplace)
    cross, square = truth.blurred(t).density(data).mean(), own(0)
    if laplace:
        cross = cross - t * torch.autograd.grad(cross, t)[0]
        square -= (own(_STEP) - own(-_STEP)) / (8 * _STEP)
    return square - 2 * cross.item() + truth.squared_norm()
