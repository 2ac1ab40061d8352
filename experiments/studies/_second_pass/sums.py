"""The cases of KDE. A cause is removed by leaving its stages out of every plan."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from experiments.baselines.kde import Task
from experiments.data import workloads
from experiments.studies import _kde
from experiments.studies._kde_oracle import ScoreOracle
from experiments.studies._kde_sampled_oracle import SampledOracle
from experiments.studies._second_pass import sum_bounds
from experiments.studies._second_pass.shared import OURS, bound_columns, without
from flashkernels import KernelDensity, kde
from flashkernels._pairs.sums.bounds import LOCAL, PRODUCTS
from flashkernels._pairs.sums.plan import forced
from flashkernels._runtime import devices
from flashkernels.bench import Case, Columns, Method, Unsupported
from flashkernels.kde._explain import Stage, explained

if TYPE_CHECKING:
    from experiments.studies.second_pass import Point

# "estimator" is a fit and a score of `KernelDensity`, at its default precision of float64.
TASKS = ("density", "sd_kde", "estimator")

_FLOAT32 = ("float32", "local float32")
# The schedules and arithmetics that go with each. "cheap" leaves float64, on the tree or not.
CAUSES: dict[str, tuple[str, ...]] = {
    "products": PRODUCTS,
    "local": LOCAL,
    "float32": _FLOAT32,
    "tree": ("tree",),
    "grid": ("grid",),
    "nearest_samples": ("nearest_samples",),
    "cheap": (*PRODUCTS, *_FLOAT32, "grid", "nearest_samples"),
}


def case(point: "Point", seed: int, device: torch.device) -> Case:
    task, is_estimator = _task(point, seed, device), point.task == "estimator"
    precision = "float64" if is_estimator else "float32"
    ours = partial(_fitted_and_scored if is_estimator else _kde.log_density, task)

    def ours_without(cause: str) -> Any:
        if cause == "products" and not devices.uses_triton(device):
            raise Unsupported("a CPU has no tensor cores to leave out")
        with forced(without=CAUSES[cause]):
            return ours()

    # SD-KDE is checked pass by pass, since debiasing a million samples in float64 takes too long.
    @cache
    def last_pass() -> tuple[Task, SampledOracle]:
        data = kde.debias(task.data, task.bandwidth) if task.debias else task.data
        return (plain := replace(task, data=data, debias=False)), SampledOracle(plain)

    @cache
    def stages_and_bounds() -> Columns:
        plain, _ = last_pass()
        pairs = len(task.data) * (len(task.queries) + task.debias * len(task.data))
        found = stage_columns(explained(ours).stages, pairs)
        if not is_estimator:
            found |= bound_columns(sum_bounds.over_errors(plain))
        if task.debias:
            moves = ScoreOracle(task, 256).errors(plain.data, precision)
            found["error_contract"] = moves["error_contract"]
        return found

    def assess(name: str, output: Any) -> Columns:
        errors = last_pass()[1].errors(output, precision)
        if name != OURS:
            return errors
        found = stages_and_bounds()
        worst = max(errors["error_contract"], found.get("error_contract", 0))
        return {**found, **errors, "error_contract": worst}

    # Without the tree, a CPU's estimator takes seconds, and compiles nothing new.
    warms_up = not is_estimator or device.type == "cuda"
    others = (
        Method(without(cause), partial(ours_without, cause), ours=True, warms_up=warms_up)
        for cause in point.causes
    )
    return Case([Method(OURS, ours, ours=True), *others], assess, *_kde.cost(task))


def stage_columns(stages: Sequence[Stage], pairs: int) -> dict[str, float]:
    """Of a call that may take several sums, each of which ends with a stage that keeps all."""
    kept: Counter[str] = Counter()
    passed_on, is_first = 0, True
    for stage in stages:
        is_sweep = stage.schedule in ("all_pairs", "tree")
        kept[stage.arithmetic.replace(" ", "_") if is_sweep else stage.schedule] += stage.kept
        passed_on += is_first * (stage.queries - stage.kept)
        is_first = stage.kept == stage.queries
    return {
        **{f"metric_kept_{name}": count / kept.total() for name, count in kept.items()},
        "metric_passed_on": passed_on / kept.total(),
        "metric_visited": sum(stage.pairs for stage in stages) / pairs,
    }


def _task(point: "Point", seed: int, device: torch.device) -> Task:
    n, m = point.n, point.m
    if point.task == "sd_kde":
        return _kde.benchmark(n, point.d, seed, device, m=m or n)
    rows = workloads.load(point.samples, n + m, point.d, seed, device)
    rows = rows.double() if point.task == "estimator" else rows
    return Task(data := rows[:n], rows[n:] if m else data, point.h, debias=False)


def _fitted_and_scored(task: Task) -> Tensor:
    fitted = KernelDensity(bandwidth=task.bandwidth, device=task.data.device).fit(task.data)
    return torch.as_tensor(fitted.score_samples(task.queries))
