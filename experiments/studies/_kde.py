"""What the KDE studies share: the benchmark, our own methods, and the cost of a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import kde as rivals
from experiments.baselines.attention import attention
from experiments.baselines.kde import Task
from experiments.baselines.kde_host import scikit_learn
from experiments.data.mixture import mixture
from experiments.studies._kde_oracle import Oracle
from flashkernels import kde
from flashkernels._pairs.sums.problem import Mean, Problem, Reduction
from flashkernels._pairs.sums.run import solve
from flashkernels.bench import Case, Challenge, Columns, Method
from flashkernels.kde._inputs import read

PUBLISHED_D = 16
EXHAUSTIVE = "flashkernels, exhaustive"
PRECISIONS = {
    "flashkernels": "float32",
    EXHAUSTIVE: "float32",
    "flashkernels float64": "float64",
    "flashkernels fast": "fast",
}
PEERS = (
    rivals.flash_sd_kde,
    rivals.flash_sd_kde_tuned,
    rivals.flash_sd_kde_exact,
    attention,
    rivals.pykeops,
    rivals.compiled_torch,
    rivals.eager_torch,
    scikit_learn,
)


@dataclass
class Size:
    """The point of a study that sweeps these alone."""

    d: int
    n: int

    def __post_init__(self) -> None:
        check_sizes(self.n, self.d)


def check_sizes(n: int, d: int) -> None:
    if n < 8 or d < 1:
        raise ValueError("n must be 8 or more, and d 1 or more")


def benchmark(
    n: int, d: int, seed: int, device: torch.device, debias: bool = True, m: int | None = None
) -> Task:
    """n samples and m or n / 8 queries from the mixture, with Silverman's bandwidth."""
    generator = torch.Generator().manual_seed(seed)
    data, queries = (mixture(rows, d, generator).to(device) for rows in (n, m or n // 8))
    return Task(data, queries, kde.select_bandwidth(data), debias)


def compare(
    task: Task,
    peers: Sequence[Callable[[Task], Method]],
    ours: Sequence[str] = ("flashkernels",),
    method: str = "auto",
) -> Case:
    """Our methods and the peers on one task, each held against the oracle."""
    oracle = Oracle(task)
    methods = [
        Method(
            name,
            partial(
                log_density, task, PRECISIONS[name], "all_pairs" if name == EXHAUSTIVE else method
            ),
            ours=True,
        )
        for name in ours
    ]
    return Case(
        [*methods, *(peer(task) for peer in peers)],
        lambda name, output: oracle.errors(output, PRECISIONS.get(name)),
        *cost(task),
        challenge=challenge(task, partial(oracle.errors, precision="float32")),
    )


def challenge(task: Task, assess: Callable[[Tensor], Columns]) -> Challenge:
    """For a result with a number for each query. One in half precision gets no more tolerance."""

    def widened(result: Tensor) -> Columns:
        return assess(result if result.dtype == torch.float64 else result.float())

    return Challenge(task, widened, (len(task.queries),))


def cost(task: Task) -> tuple[float, float]:
    """Operations, counting an exponential as 8, and bytes."""
    (n, d), m = task.data.shape, len(task.queries)
    return n * m * (2 * d + 12) + task.debias * n * n * (4 * d + 12), 4 * ((n + m) * d + m)


def log_density(task: Task, precision: Any = "float32", method: str = "auto") -> Tensor:
    options: dict[str, Any] = {"precision": precision, "method": method}
    x = kde.debias(task.data, task.bandwidth, **options) if task.debias else task.data
    return kde.log_density(x, task.queries, task.bandwidth, **options)


def fused_laplace(task: Task) -> Tensor:
    return kde.density(
        task.data,
        task.queries,
        task.bandwidth,
        laplace=True,
        precision="float32",
        method="all_pairs",
    )


def unfused_laplace(task: Task) -> Tensor:
    """One sweep of our kernel for the plain density, and a second for the mean of u."""
    plain = kde.density(
        task.data, task.queries, task.bandwidth, precision="float32", method="all_pairs"
    )
    inputs, d = read(task.data, task.queries, None, "float32", None), task.data.shape[1]
    problem = Problem(
        task.data,
        task.queries,
        (task.bandwidth,) * d,
        inputs.weights,
        Reduction(moment="energy"),
        Mean(plain.dtype),
        method="all_pairs",
    )
    return plain * (1 + d / 2 - solve(problem).value[:, 0])
