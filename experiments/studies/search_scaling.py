"""Exact search against k, the width and the number of queries, on generated and real data."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor

from experiments.baselines import matching
from experiments.baselines import search as peers
from experiments.data import vectors
from experiments.studies import _matching
from experiments.studies._matching import OURS
from flashkernels.bench import Case, Challenge, Method
from flashkernels.neighbors.index import Index, Metric

BUILD, MATCHER = f"{OURS}, build", f"{OURS}, matcher"
_CHECKED = 256  # the first queries, which are in random order


@dataclass
class Point:
    vectors: str  # clusters, patches or mnist
    metric: str
    n: int
    d: int
    m: int
    k: int

    def __post_init__(self) -> None:
        _matching.check_sizes(n=self.n, d=self.d, m=self.m, k=self.k)
        if self.vectors != "clusters" and vectors.WIDTHS.get(self.vectors) != self.d:
            raise ValueError("vectors must be clusters, patches with d=768, or mnist with d=784")
        if self.metric not in ("euclidean", "cosine", "inner_product"):
            raise ValueError("metric must be euclidean, cosine or inner_product")
        if self.k > self.n:
            raise ValueError("k must be n at most")


def case(point: Point, seed: int, device: torch.device) -> Case:
    points, queries = vectors.load(point.vectors, point.n, point.m, point.d, seed, device)
    task = peers.Task(points, queries, point.k, cast(Metric, point.metric))
    oracle, build = Oracle(task), partial(Index, points, task.metric)
    as_matching = matching.Task(points, None, queries, point.k)

    def search(index: Index) -> Tensor:
        return index.search(queries, point.k)[1]

    def assess(name: str, output: Any) -> dict[str, Any]:
        if name == peers.LIMIT:
            return {}
        if name == MATCHER:
            return _matching.Oracle(as_matching, _CHECKED).errors(name, output)
        return oracle.errors(name, search(output) if name == BUILD else output)

    methods = [Method(OURS, partial(search, build()), ours=True), Method(BUILD, build, ours=True)]
    if point.metric == "cosine":  # which the matcher takes without its sign
        methods.append(Method(MATCHER, partial(_matching.matcher(as_matching), queries), ours=True))
    rivals = (peers.eager_torch, peers.flashlib, peers.faiss_flat, peers.one_product)
    return Case(
        [*methods, *(rival(task) for rival in rivals)],
        assess,
        operations=2 * point.m * point.n * point.d,
        bytes=points.nbytes + queries.nbytes + 12 * point.m * point.k,
        challenge=Challenge(task, partial(oracle.errors, OURS), (point.m, point.k)),
    )


class Oracle:
    """A float64 product, which is exact for pixels and within 1e-15 for unit vectors."""

    def __init__(self, task: peers.Task) -> None:
        self._task = task

    @cached_property
    def _scores(self) -> Tensor:
        """Larger is better. They are relative to the size of the products that make them up."""
        task, queries = self._task, self._task.queries[:_CHECKED].double()

        def against(points: Tensor) -> Tensor:
            products, norms = queries @ points.T, points.norm(dim=1)
            if task.metric == "euclidean":
                return products - torch.linalg.vecdot(points, points) / 2
            return products / norms if task.metric == "cosine" else products

        scores = torch.cat([against(block.double()) for block in task.points.split(1 << 16)], 1)
        return scores.div_(scores.abs().amax(1, keepdim=True))

    def errors(self, name: str, indices: Any) -> dict[str, Any]:
        """A row is wrong if any of its places holds a point that scores unlike the right one."""
        scores = self._scores
        found = torch.as_tensor(indices)[:_CHECKED].to(scores.device, torch.int64)
        inside = found.clamp(0, scores.shape[1] - 1)
        gaps = (scores.topk(self._task.k).values - scores.gather(1, inside)).abs().amax(1)
        return _matching.errors(
            name, gaps.masked_fill(_matching.is_invalid(found, inside), torch.inf)
        )
