"""Launches that `tests.compile_only` compiles."""

import warnings

import torch

from flashkernels._pairs.sums import cumulative, gpu, grid, near_tiles
from flashkernels._pairs.sums.problem import (
    LogDensity,
    Mean,
    MovedSample,
    Problem,
    Purpose,
    Reduction,
    Visits,
)
from flashkernels._pairs.tree.boxes import Sketch, tree_end, tree_of
from flashkernels.kde._inputs import read

# The arithmetic, if on the tree, d, the kernel or the moment, if weighted, the precision, the use,
# and if to leave one out. They use every tile shape at its fullest, and every rule.
CASES = [
    ("float32", True, 2, "offset", False, "float32", "move", False),
    ("float32", False, 40, "values", True, "float32", "result", False),
    ("float64", False, 3, "energy", True, "float64", "second moment", True),
    ("products", False, 16, "gaussian", False, "fast", "result", False),
    ("products", False, 16, "offset", False, "float32", "move", False),
    ("products", True, 32, "offset", True, "float32", "backward", True),
    ("products", False, 64, "energy", True, "float32", "gradient", False),
    ("products", True, 128, "offset", False, "float32", "move", False),
    ("products", False, 128, "cosine", True, "float32", "result", False),
    ("products", False, 1024, "gaussian", True, "float32", "result", False),
    ("products", False, 1024, "values", False, "float32", "result", False),
    ("local products", True, 5, "exponential", False, "float32", "result", True),
    ("local products", True, 100, "offset", True, "float32", "result", False),
    ("local products", True, 1024, "gaussian", True, "float32", "result", False),
]


def problem_of(n, m, d, what, weighted, precision, use, leaves_out):
    dtype = torch.float64 if weighted else torch.float32
    data = torch.ones(n + 1, d, dtype=dtype)[n % 2 :][:n]  # an odd n starts off the alignment
    queries = data if use == "move" else torch.ones(m, d)
    inputs = read(data, queries, torch.ones(n) if weighted else None, precision, "cpu")
    kernel, moment = (
        ("gaussian", what) if what in ("energy", "offset", "values") else (what, "none")
    )
    left_out = torch.zeros(len(queries), dtype=torch.int64) if leaves_out else None
    values = torch.ones(n, 70).double() if moment == "values" else None
    finish, h = (LogDensity if moment == "none" else Mean)(inputs.dtype), (1.0,) * d
    return Problem(
        inputs.data, inputs.queries, h, inputs.weights,
        Reduction(kernel, moment, left_out, use == "move", values),
        MovedSample(inputs.dtype, h) if use == "move" else finish, Purpose(use), precision,
    )  # fmt: skip


def visits_of(problem):
    """No kernel runs here, so the points stay in their order."""
    trees = (
        tree_of(Sketch(x[:, :16].double(), x[:, 0].double()), torch.arange(len(x)))
        for x in (problem.data, problem.queries)
    )
    floors = torch.zeros(len(problem.queries)).double()
    return Visits(*trees, floors, near_tiles._reach(problem), 1e-5)


def launch_all(n, m):
    warnings.filterwarnings("ignore", "data has the shape")
    tree_end(torch.device("cpu")).sort(torch.ones(n + 8192, 5).double())
    for arithmetic, on_tree, *case in CASES:
        problem = problem_of(n, m, *case)
        gpu.sweep(problem, arithmetic, visits_of(problem) if on_tree else None, None)
    flat = problem_of(n, m, 3, "gaussian", False, "float64", "result", False)
    gpu.sweep(flat._replace(reduction=Reduction(on_sphere=True)), "float64", None, None)
    cumulative.shares(*flat[:4])
    for case in CASES[0], CASES[2]:
        problem = problem_of(n, m, *case[2:])
        gpu.grid.convolve(problem, next(grid.placements(problem, problem.queries.numpy()))[0])
