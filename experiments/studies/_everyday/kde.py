"""KDE's functions, on float32 tensors that are already on the device."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from experiments.baselines import kde_plain as plain
from experiments.baselines import kde_tasks as task_peers
from experiments.baselines.attention import attention
from experiments.baselines.kde import Task, eager_torch, pykeops
from experiments.baselines.kde_host import scikit_learn, weighted_tree
from experiments.data import workloads
from experiments.studies import _kde, kde_gradients, kde_tasks
from experiments.studies._everyday.kind import Kind, against, keeping, to_numpy, within_the_call
from experiments.studies._kde_oracle import TOLERANCES, Oracle, columns, tolerance
from experiments.studies._kde_sampled_oracle import SampledOracle, distance
from flashkernels import kde
from flashkernels.bench import Case, Columns, Method

TOWN_BANDWIDTH = 0.3
_CHECKED = 64  # the first queries, which are in random order
_CDF_TOLERANCE = 1e-9


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def _errors(task: Task) -> Callable[[Any], Columns]:
    oracle = Oracle(task, _CHECKED) if task.debias else SampledOracle(task)
    return partial(oracle.errors, precision="float32")


def _fused(task: Task) -> Method:
    """The best peer that stores no pairs and stays in float32."""
    return pykeops(task) if task.data.is_cuda else attention(task)


def log_density(seed: int, device: torch.device, n: int, m: int, d: int) -> Case:
    task = _kde.benchmark(n, d, seed, device, debias=False, m=m)
    ours = partial(kde.log_density, task.data, task.queries, task.bandwidth)
    return against(ours, [plain.log_density(task), _fused(task)], _errors(task))


def sd_kde(seed: int, device: torch.device, n: int, m: int, d: int) -> Case:
    task = _kde.benchmark(n, d, seed, device, m=m)

    def ours() -> Tensor:
        return kde.log_density(kde.debias(task.data, task.bandwidth), task.queries, task.bandwidth)

    return against(ours, [eager_torch(task), _fused(task)], _errors(task))


def laplace(seed: int, device: torch.device, n: int, m: int, d: int) -> Case:
    task = _kde.benchmark(n, d, seed, device, debias=False, m=m)
    ours = partial(kde.density, task.data, task.queries, task.bandwidth, laplace=True)
    errors = partial(Oracle(task, _CHECKED).laplace_errors, precision="float32")
    return against(ours, [plain.laplace(task)], errors)


def weighted_compact(seed: int, device: torch.device, n: int, m: int) -> Case:
    """Epanechnikov's kernel in the unit square, where a query has some 100 samples in reach."""
    generator, h = _generator(seed), math.sqrt(32 / n)
    data, queries = torch.rand(n + m, 2, generator=generator).to(device).split([n, m])
    weights = (0.1 + torch.rand(n, generator=generator)).to(device)
    task, slack = Task(data, queries, h, False, "epanechnikov"), TOLERANCES["float32"][1]
    references = [
        kde.reference.log_density(data, queries[:_CHECKED], h * x, weights, task.kernel)
        for x in (1, 1 - slack, 1 + slack)
    ]
    expected, *ends = map(to_numpy, references)  # the contract is to lie between the ends

    def errors(found: Any) -> Columns:
        result = to_numpy(torch.as_tensor(found)[:_CHECKED].double())
        outside = distance(result, np.minimum(*ends), np.maximum(*ends))
        contract = columns(outside, tolerance("float32", np.zeros(1)))
        return contract | columns(result - expected, None)

    peers = [plain.epanechnikov(task, weights)]
    peers += [weighted_tree(task, weights)] * (not data.is_cuda)
    ours = partial(kde.log_density, data, queries, h, weights=weights, kernel=task.kernel)
    return against(ours, peers, errors)


def silverman(seed: int, device: torch.device, n: int, m: int, d: int) -> Case:
    """A log-density whose bandwidth is the rule's name."""
    task = _kde.benchmark(n, d, seed, device, debias=False, m=m)

    def with_the_rule(data: Tensor) -> Task:
        return replace(task, bandwidth=plain.silverman(data))

    chosen = partial(with_the_rule, task.data)
    peers = [within_the_call(peer, chosen) for peer in (plain.log_density, _fused)]
    ours = partial(kde.log_density, task.data, task.queries, "silverman")
    return against(ours, peers, _errors(with_the_rule(task.data.double())))


def cross_validation(seed: int, device: torch.device, n: int, d: int) -> Case:
    """The error is the mean log-likelihood that a width gives up, in float64.

    The samples are uniform. Among strays, our rule would rightly differ from the plain one.
    """
    data = torch.rand(n, d, generator=_generator(seed)).to(device)
    likelihood = plain.likelihood(data.double())
    best = cache(lambda: likelihood(plain.cross_validated(data.double())))

    def errors(h: float) -> Columns:
        shortfall = best() - likelihood(h) if h > 0 else math.inf
        return columns(np.array([shortfall]), np.array([2 * TOLERANCES["float32"][0]]))

    peer = Method("torch", partial(plain.cross_validated, data), warms_up=False)
    return against(partial(kde.select_bandwidth, data, "cv"), [peer], errors)


def leave_one_out(seed: int, device: torch.device, n: int, d: int) -> Case:
    task = _kde.benchmark(n, d, seed, device, debias=False)
    task = replace(task, queries=task.data, result="leave_one_out")
    ours = partial(kde.leave_one_out, task.data, task.bandwidth)
    return against(ours, [plain.leave_one_out(task)], _errors(task))


def gradients(seed: int, device: torch.device, n: int, d: int) -> Case:
    """A log-density, and its backward pass for the samples, the queries and the bandwidth."""
    case = kde_gradients.case(_kde.Size(d, n), seed, device)
    assert case.challenge is not None
    assert case.challenge.run is not None
    stored = partial(case.challenge.run, plain.differentiable, case.challenge.task)
    case = keeping(case, "torch", *["PyKeOps"] * (device.type == "cuda"))
    return replace(case, methods=[*case.methods, Method("torch, stored", stored, warms_up=False)])


def wide(samples: str, h: float, seed: int, device: torch.device, n: int, d: int) -> Case:
    """The log-density at the samples, which are many bandwidths wide."""
    data = workloads.load(samples, n, d, seed, device)
    task = Task(data, data, h, debias=False)
    if data.is_cuda:  # where torch would take seconds
        peers = [pykeops(task)]
    else:
        peers = [plain.log_density(task, plain.differences), scikit_learn(task)]
    return against(partial(kde.log_density, data, data, h), peers, _errors(task))


def _far_clusters(seed: int, device: torch.device, n: int, m: int, d: int) -> Task:
    generator = _generator(seed)
    centres = 6 * torch.randn(30, d, generator=generator)
    rows = centres[torch.randint(len(centres), (n + m,), generator=generator)]
    data, queries = (rows + torch.randn(n + m, d, generator=generator)).to(device).split([n, m])
    return Task(data, queries, 1.0, debias=False)


def far_clusters(seed: int, device: torch.device, **sizes: int) -> Case:
    task = _far_clusters(seed, device, **sizes)
    ours = partial(kde.log_density, task.data, task.queries, task.bandwidth)
    return against(ours, [eager_torch(task)], _errors(task))


def far_score(seed: int, device: torch.device, **sizes: int) -> Case:
    """At a bandwidth of 1, a score is the regression of the samples, less the query."""
    task = _far_clusters(seed, device, **sizes)
    data, queries, checked = task.data, task.queries, task.queries[: _CHECKED // 4]
    expected = torch.cat([kde.reference.score(data, x, 1.0) for x in checked.split(1)])
    least = torch.cdist(checked.double(), data.double()).amin(1).square().cpu().numpy() / 2

    def errors(found: Tensor) -> Columns:
        error = (found[: len(checked)] - expected).norm(dim=1) / (1 + expected.norm(dim=1))
        return columns(error.cpu().numpy(), tolerance("float32", least))

    regression = partial(task_peers.Task, data, queries, 1.0, data)
    rivals = [task_peers.torch_regression] + [task_peers.attention_regression] * (not data.is_cuda)
    peers = [within_the_call(x, regression, lambda means: means - queries) for x in rivals]
    return against(partial(kde.score, data, queries, 1.0), peers, errors)


def batch(seed: int, device: torch.device, problems: int, n: int, d: int) -> Case:
    case = kde_tasks.case(kde_tasks.Point("batch", problems, d, n), seed, device)
    return keeping(case, "torch", *["PyKeOps"] * (device.type == "cuda"))


def regress(seed: int, device: torch.device, n: int, d: int) -> Case:
    case = kde_tasks.case(kde_tasks.Point("regression", 1, d, n), seed, device)
    return keeping(case, "torch", "PyKeOps" if device.type == "cuda" else "attention")


def cdf(seed: int, device: torch.device, n: int, m: int, d: int) -> Case:
    task = _kde.benchmark(n, d, seed, device, debias=False, m=m)
    expected = kde.reference.cdf(task.data, task.queries[:_CHECKED], task.bandwidth)

    def errors(found: Tensor) -> Columns:
        return columns((found[:_CHECKED] / expected - 1).cpu().numpy(), np.array([_CDF_TOLERANCE]))

    ours = partial(kde.cdf, task.data, task.queries, task.bandwidth)
    return against(ours, [plain.cdf(task)], errors)


def _errors_from(expected: Tensor) -> Callable[[Tensor], Columns]:
    """Of log-densities at queries that lie among the samples."""
    allowed = tolerance("float32", np.zeros(1))
    return lambda found: columns((found[:_CHECKED] - expected).cpu().numpy(), allowed)


def periodic(seed: int, device: torch.device, n: int, m: int) -> Case:
    """Times of day about midnight."""
    hours = (2 * torch.randn(n + m, 1, generator=_generator(seed)) % 24).to(device)
    (data, queries), h = hours.split([n, m]), 0.3
    copies = kde.reference.images(data, 0, 0, 24, wraps=True, cells=1)
    expected = kde.reference.log_density(copies, queries[:_CHECKED], h) + math.log(3)
    peer = plain.log_density(Task(data, queries, h, False), partial(plain.differences, period=24))
    ours = partial(kde.log_density, data, queries, h, period=24)
    return against(ours, [peer], _errors_from(expected))


def bounded(seed: int, device: torch.device, n: int, m: int) -> Case:
    """Positive values. The peers add their mirror images."""
    values = torch.randn(n + m, 1, generator=_generator(seed)).abs().to(device)
    (data, queries), h = values.split([n, m]), 0.2
    copies = kde.reference.images(data, 0, 0, math.inf, wraps=False, cells=0)
    expected = kde.reference.log_density(copies, queries[:_CHECKED], h) + math.log(2)

    def mirrored() -> Task:
        return Task(torch.cat([data, -data]), queries, h, False)

    rivals = (partial(plain.log_density, squares=plain.differences), _fused)
    peers = [within_the_call(x, mirrored, lambda found: found + math.log(2)) for x in rivals]
    ours = partial(kde.log_density, data, queries, h, bounds=(0, None))
    return against(ours, peers, _errors_from(expected))


def haversine(seed: int, device: torch.device, n: int, m: int) -> Case:
    """Places that are uniform in latitude and longitude."""
    shares = torch.rand(n + m, 2, generator=_generator(seed)) - 0.5
    (data, queries), h = (shares * torch.tensor([math.pi, math.tau])).to(device).split([n, m]), 0.05
    expected = kde.reference.haversine(data, queries[:_CHECKED], h)
    ours = partial(kde.log_density, data, queries, h, metric="haversine")
    return against(ours, [plain.haversine(Task(data, queries, h, False))], _errors_from(expected))


_FAR = {"n": 60_000, "m": 20_000, "d": 100}, None, {"n": 8000, "m": 2000}
KINDS = {
    "log_density": Kind(log_density, {"n": 3000, "m": 3000, "d": 6}, {"n": 400, "m": 60}),
    "sd_kde": Kind(sd_kde, {"n": 8192, "m": 1024, "d": 16}, {"n": 600, "m": 100}, {"n": 5000}),
    "laplace": Kind(laplace, {"n": 8192, "m": 1024, "d": 16}),
    "weighted_compact": Kind(weighted_compact, {"n": 20_000, "m": 2000}, on_cpu={"m": 1000}),
    "silverman": Kind(silverman, {"n": 8192, "m": 1024, "d": 16}),
    "cross_validation": Kind(cross_validation, {"n": 4000, "d": 2}, on_cpu={"n": 1000}),
    "leave_one_out": Kind(leave_one_out, {"n": 3000, "d": 6}),
    "gradients": Kind(gradients, {"n": 8000, "d": 8}, {"n": 1000}, {"n": 2500}),
    # The photograph has 262,144 pixels, which the largest draw must not pass.
    "pixels": Kind(partial(wide, "pixels", 8.0), {"n": 174_000, "d": 5}, on_cpu={"n": 6000}),
    "towns": Kind(
        partial(wide, "towns", TOWN_BANDWIDTH), {"n": 700_000, "d": 2}, on_cpu={"n": 10_000}
    ),
    "far_clusters": Kind(far_clusters, *_FAR),
    "far_score": Kind(far_score, *_FAR),
    "batch": Kind(batch, {"problems": 100, "n": 300, "d": 8}, {"problems": 12, "n": 60}),
    "batch_of_tiny": Kind(batch, {"problems": 10_000, "n": 12, "d": 100}, None, {"problems": 1000}),
    "regress": Kind(regress, {"n": 20_000, "d": 2}, {"n": 500}, {"n": 5000}),
    "cdf": Kind(cdf, {"n": 5000, "m": 500, "d": 1}),
    "periodic": Kind(periodic, {"n": 20_000, "m": 500}),
    "bounded": Kind(bounded, {"n": 20_000, "m": 500}),
    "haversine": Kind(haversine, {"n": 20_000, "m": 500}),
}
