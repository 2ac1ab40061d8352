"""Launches that `tests.compile_only` compiles."""

from dataclasses import replace

import numpy as np
import torch

from flashkernels._pairs.sums import cumulative, gpu, grid
from flashkernels._pairs.sums.gpu import one_launch, wide_products
from flashkernels._pairs.sums.problem import (
    LogDensity,
    Mean,
    MovedSample,
    Problem,
    Purpose,
    Reduction,
    Tuning,
)
from flashkernels._pairs.sums.visits import Visits
from flashkernels._pairs.tile_tree import Sketch
from flashkernels.kde._inputs import read

# d, the kernel or the moment, if weighted, the precision, the use, and if to leave one out.
# They use every tile shape at its fullest.
CASES = [
    (1, "offset", False, "float32", "move", False),
    (3, "energy", True, "float64", "result", False),
    (16, "gaussian", False, "fast", "result", False),
    (16, "energy", True, "float32", "result", False),
    (16, "offset", False, "float32", "move", False),
    (16, "offset", True, "float32", "pull", True),
    (32, "offset", False, "float32", "move", False),
    (1024, "energy", True, "float32", "result", False),
    (1024, "offset", False, "float32", "move", False),
    (1024, "offset", True, "float32", "result", False),
    (4, "cosine", False, "float32", "result", False),
    (4, "exponential", False, "float32", "result", True),
]
LISTED = [CASES[x] for x in (0, 4, 5, 10)]


def problem_of(n, m, d, what, weighted, precision, use, leaves_out):
    data = torch.ones(n + 1, d)[n % 2 :][:n]  # an odd n starts off the allocation's alignment
    queries = data if use == "move" else torch.ones(m, d)
    inputs, h = (
        read(data, queries, torch.ones(n) if weighted else None, precision, "cpu"),
        (1.0,) * d,
    )
    kernel, moment = ("gaussian", what) if what in ("energy", "offset") else (what, "none")
    left_out = torch.arange(len(queries)) if leaves_out else None
    finish = (LogDensity if moment == "none" else Mean)(inputs.dtype)
    return Problem(
        inputs.data, inputs.queries, h, inputs.weights,
        Reduction(kernel, moment, left_out, includes_own_term=use == "move"),
        MovedSample(inputs.dtype, h) if use == "move" else finish, Purpose(use),
    )  # fmt: skip


def visits_of(problem):
    """No kernel runs here, so the counts are made up."""
    sketches = (Sketch(x.double(), x[:, 0].double()) for x in (problem.data, problem.queries))
    visits = Visits.of(problem, *sketches, torch.zeros(len(problem.queries)).double())
    return replace(visits, counts=np.ones_like(visits.counts))


def launch_all(n, m):
    gpu.listing.sort(torch.ones(n, 5).double())
    for case in CASES[:5:2]:
        one_launch.run(problem_of(n, m, *case), None)
    wide_products.run(problem_of(n, m, *CASES[7]), None, reach=torch.inf)
    plain = problem_of(n, m, *CASES[2])
    cumulative.shares(*plain[:4])
    with_values = plain._replace(
        reduction=Reduction(moment="values", values=torch.ones(n, 70).double()),
        finish=Mean(torch.float64),
    )
    for tier in gpu.tiers(with_values, "float32", Tuning())[:2]:
        tier.run(with_values, visits_of(with_values))
    flat = problem_of(n, m, 3, "gaussian", False, "float64", "result", False)
    gpu.tiers(flat, "float64", Tuning())[0].run(
        flat._replace(reduction=Reduction(on_sphere=True)), None
    )
    for case in CASES:
        problem, d, precision = problem_of(n, m, *case), case[0], case[3]
        # The slower tiers differ little from one d to the next.
        for tier in gpu.tiers(problem, precision, Tuning(tensor_cores=d > 3))[
            : 1 if d > 16 else None
        ]:
            tier.run(problem, None)
        if d <= 3:
            gpu.grid.convolve(problem, grid.place(problem)[0])
        if case in LISTED:
            for tier in gpu.near_tiers(problem, precision)[: 2 if d > 3 else None]:
                tier.run(problem.unfinished(), visits_of(problem))
