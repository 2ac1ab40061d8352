"""The index and `NearestNeighbors`. Every method gives the indices of the nearest points."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from experiments.baselines import search_trees as low
from experiments.baselines.search import Task, eager_torch, faiss_flat, two_passes
from experiments.data import vectors
from experiments.studies._everyday.kind import OURS, Kind, against, to_numpy, within_the_call
from experiments.studies.search_scaling import Oracle
from flashkernels import NearestNeighbors
from flashkernels.bench import Call, Case, Columns, Method
from flashkernels.neighbors import Index


def _case(task: Task, ours: Call | Method, peers: Sequence[Method]) -> Case:
    return against(ours, peers, partial(Oracle(task).errors, OURS))


def _flat_peers(task: Task) -> list[Callable[[Task], Method]]:
    return [eager_torch, two_passes] if task.points.is_cuda else [eager_torch, faiss_flat]


def _clusters(seed: int, device: torch.device, n: int, m: int, d: int, k: int) -> Task:
    points, queries = vectors.load("clusters", n, m, d, seed, device)
    return Task(points, queries, k, "euclidean")


def search(seed: int, device: torch.device, m: int = 1, **sizes: int) -> Case:
    """Of an index that was built beforehand."""
    task = _clusters(seed, device, m=m, **sizes)
    index, peers = Index(task.points), [peer(task) for peer in _flat_peers(task)]
    return _case(task, lambda: index.search(task.queries, task.k)[1], peers)


def cosine_allowed(seed: int, device: torch.device, n: int, m: int, d: int, k: int) -> Case:
    """Among a random half of an index. The peers keep unit vectors, and copy out that half."""
    directions, queries = vectors.load("clusters", n, m, d, seed, device)
    generator = torch.Generator().manual_seed(seed)
    points = directions * (0.5 + torch.rand(n, 1, generator=generator)).to(device)
    on_host = torch.randperm(n, generator=generator) % 2 == 0
    allowed, places = on_host.to(device), torch.where(on_host, on_host.cumsum(0) - 1, -1)
    index, units = Index(points, metric="cosine"), normalize(points)
    oracle = Oracle(Task(points[allowed], queries, k, "cosine"))
    rows = allowed.nonzero()[:, 0]

    def half() -> Task:
        nonlocal rows
        rows = allowed.nonzero()[:, 0]
        return Task(units.index_select(0, rows), queries, k, "inner_product")

    def errors(found: Tensor) -> Columns:
        return oracle.errors(OURS, places[found.cpu()])

    peers = [within_the_call(x, half, lambda found: rows[found]) for x in _flat_peers(half())]
    return against(lambda: index.search(queries, k, allowed=allowed)[1], peers, errors)


def _build_and_search(task: Task) -> Tensor:
    return Index(task.points).search(task.queries, task.k)[1]


def nearest_centre(seed: int, device: torch.device, **sizes: int) -> Case:
    """A step of k-means, whose centres are new every time."""
    task = _clusters(seed, device, k=1, **sizes)
    peers = [within_the_call(peer, lambda: task) for peer in _flat_peers(task)]
    return _case(task, partial(_build_and_search, task), peers)


def add_and_search(seed: int, device: torch.device, n: int, m: int, d: int, k: int) -> Case:
    """m new points join an index of n, and ask for their neighbours."""
    points, _ = vectors.load("clusters", n + m, 1, d, seed, device)
    (old, new), task = points.split([n, m]), Task(points, points[n:], k, "euclidean")

    def ours(index: Index) -> Tensor:
        index.add(new)
        return index.search(new, k)[1]

    def in_use() -> Index:
        (index := Index(old)).search(new, k)
        return index

    peer = within_the_call(eager_torch, lambda: replace(task, points=torch.cat([old, new])))
    return _case(task, Method(OURS, ours, ours=True, fresh=in_use), [peer])


def graph(samples: str, seed: int, device: torch.device, n: int, d: int, k: int) -> Case:
    """Each point's nearest in a few dimensions, with the build."""
    points = vectors.cloud(samples, n, d, seed, device)
    task = Task(points, points, k, "euclidean")
    peers = [low.kd_tree(task), low.pykdtree(task)] + [low.pykeops(task)] * points.is_cuda
    return _case(task, partial(_build_and_search, task), peers)


def nearest_neighbors(seed: int, device: torch.device, **sizes: int) -> Case:
    """A fit and `kneighbors`, from NumPy arrays to NumPy arrays."""
    task = _clusters(seed, device, **sizes)
    points, queries = to_numpy(task.points), to_numpy(task.queries)

    def ours() -> Any:
        return NearestNeighbors(task.k, device=device).fit(points).kneighbors(queries)[1]

    def copied() -> Task:
        own, asked = (torch.from_numpy(x).to(device) for x in (points, queries))
        return replace(task, points=own, queries=asked)

    peers = [low.scikit_learn(task), within_the_call(eager_torch, copied, to_numpy)]
    return _case(task, ours, peers)


def _graph(samples: str, d: int, n: int) -> Kind:
    return Kind(partial(graph, samples), {"n": n, "d": d, "k": 16}, on_cpu={"n": 15_000})


KINDS = {
    "search": Kind(
        search,
        {"n": 1_000_000, "m": 8192, "d": 128, "k": 10},
        {"n": 5000, "m": 1000, "d": 64},
        {"n": 50_000, "m": 500},
    ),
    "search_wide": Kind(
        search,
        {"n": 1_000_000, "m": 2048, "d": 768, "k": 10},
        on_cpu={"n": 80_000, "m": 300, "d": 384},
    ),
    "one_query": Kind(
        search, {"n": 200_000, "d": 384, "k": 10}, {"n": 1000, "d": 64}, {"n": 50_000}
    ),
    "cosine_allowed": Kind(
        cosine_allowed, {"n": 200_000, "m": 1000, "d": 128, "k": 10}, None, {"n": 20_000, "m": 200}
    ),
    "nearest_centre": Kind(nearest_centre, {"n": 24, "m": 300_000, "d": 20}),
    "add_and_search": Kind(add_and_search, {"n": 20_000, "m": 100, "d": 128, "k": 10}),
    "graph_2d": _graph("uniform", 2, 150_000),
    "graph_3d": _graph("uniform", 3, 150_000),
    "graph_6d": _graph("normal", 6, 100_000),
    "graph_of_towns": _graph("towns", 3, 50_000),
    "nearest_neighbors": Kind(
        nearest_neighbors, {"n": 20_000, "m": 1000, "d": 64, "k": 10}, {"n": 500, "m": 50}
    ),
}
