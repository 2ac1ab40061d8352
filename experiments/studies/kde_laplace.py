"""The time of the Laplace correction, in the density's own sweep or in a second one."""

from dataclasses import replace
from functools import partial

import torch

from experiments.baselines.kde import flash_laplace
from experiments.studies import _kde
from experiments.studies._kde import Size as Point
from experiments.studies._kde_oracle import Oracle
from flashkernels.bench import Case, Method


def case(point: Point, seed: int, device: torch.device) -> Case:
    task = replace(_kde.benchmark(point.n, point.d, seed, device, debias=False), result="laplace")
    oracle = Oracle(task, 1024)
    ours = {"flashkernels": _kde.fused_laplace, "flashkernels, unfused": _kde.unfused_laplace}
    methods = [Method(name, partial(call, task), ours=True) for name, call in ours.items()]
    return Case(
        [*methods, flash_laplace(task, fused=True), flash_laplace(task, fused=False)],
        lambda name, output: oracle.laplace_errors(output, "float32" if name in ours else None),
        *_kde.cost(task),
        challenge=_kde.challenge(task, partial(oracle.laplace_errors, precision="float32")),
    )
