"""The peers' exact search, in their own arithmetic. Each call returns the indices, (m, k).

Whatever depends on the points alone is done beforehand, as it is for our index.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from flashkernels.bench import Method, Unsupported
from flashkernels.neighbors.index import Metric

LIMIT = "one product"
_TILE, _GATHERED = 128, 1 << 28


@dataclass(frozen=True)
class Task:
    """The k best of the (n, d) points for each of the (m, d) queries. See docs/bench.md."""

    points: Tensor
    queries: Tensor
    k: int
    metric: Metric


def _prepared(task: Task) -> Tensor:
    return normalize(task.points) if task.metric == "cosine" else task.points


def _block_rows(task: Task) -> list[int]:
    """From blocks of scores that are small to blocks that keep the product at its peak."""
    powers = (28, 30) if task.points.is_cuda else (23, 25, 27)
    return sorted({min(max((1 << x) // len(task.points), 1), len(task.queries)) for x in powers})


def eager_torch(task: Task) -> Method:
    """Blocks of float32 scores in one buffer, and `topk` or `argmax`."""
    points = _prepared(task)
    offsets = torch.linalg.vecdot(points, points) / -2 if task.metric == "euclidean" else None

    def call(rows: int) -> Tensor:
        buffer, found = points.new_empty(rows, len(points)), []
        for block in task.queries.split(rows):
            scores = buffer[: len(block)]
            if offsets is None:
                torch.mm(block, points.T, out=scores)
            else:
                torch.addmm(offsets, block, points.T, out=scores)
            found.append(scores.topk(task.k)[1] if task.k > 1 else scores.max(1, keepdim=True)[1])
        return torch.cat(found)

    variants = {f"{rows} rows": partial(call, rows) for rows in _block_rows(task)}
    return Method("torch", variants, warms_up=False)


def two_passes(task: Task) -> Method:
    """One product, in float16 on a GPU, and then float32 scores of its best 2 k + 8.

    Those are found through the maxima of tiles, which spares `topk` most of the row. No bound
    says that they hold the k best.
    """
    points, (n, d) = _prepared(task), task.points.shape
    is_distance, wide = task.metric == "euclidean", min(2 * task.k + 8, n)
    dtype = torch.float16 if points.is_cuda else torch.float32
    centre = points.mean(0) * is_distance
    unit = (points - centre).norm(dim=1).max()  # which keeps float16 in its range
    rounded = pad((points - centre) / unit, (0, 0, 0, -n % _TILE))
    offsets = rounded.square().sum(1) * (-0.5 * is_distance)
    offsets[n:] = -torch.inf
    rounded, offsets = rounded.to(dtype), offsets.to(dtype)

    def best(queries: Tensor) -> Tensor:
        own = ((queries - centre) / unit if is_distance else normalize(queries)).to(dtype)
        has_offsets = is_distance or n % _TILE
        rough = torch.addmm(offsets, own, rounded.T) if has_offsets else own @ rounded.T
        rough = rough.view(len(own), -1, _TILE)
        tiles = rough.amax(2).topk(min(wide, rough.shape[1])).indices
        places = rough.gather(1, tiles[..., None].expand(-1, -1, _TILE)).flatten(1).topk(wide)[1]
        listed = tiles.gather(1, places // _TILE) * _TILE + places % _TILE
        if is_distance:
            scores = -(points[listed] - queries[:, None]).norm(dim=2)
        else:
            scores = torch.bmm(points[listed], queries[..., None])[..., 0]
        return listed.gather(1, scores.topk(task.k).indices)

    def call(rows: int) -> Tensor:
        return torch.cat([best(block) for block in task.queries.split(rows)])

    sizes = sorted({min(x, _GATHERED // (wide * max(d, _TILE)) + 1) for x in _block_rows(task)})
    variants = {f"{rows} rows": partial(call, rows) for rows in sizes}
    return Method("torch, two passes", variants, warms_up=False)


def one_product(task: Task) -> Method:
    """The limit: torch's product, in float16 on a GPU and float32 on a CPU, with no selection."""
    dtype = torch.float16 if task.points.is_cuda else torch.float32
    points, queries = task.points.to(dtype), task.queries.to(dtype)

    def call(rows: int) -> None:
        buffer = points.new_empty(rows, len(points))
        for block in queries.split(rows):
            torch.mm(block, points.T, out=buffer[: len(block)])

    variants = {f"{rows} rows": partial(call, rows) for rows in _block_rows(task)}
    return Method(LIMIT, variants, warms_up=False)


def flashlib(task: Task) -> Method:
    """On the same float32 input, and asked for no distances. Its Triton kernels are named."""
    points = cache(partial(_prepared, task))

    def call() -> Tensor:
        if not task.points.is_cuda or task.metric == "inner_product":
            raise Unsupported("flashlib needs CUDA, and has no inner product")
        if task.k > 256:
            raise Unsupported("flashlib unrolls its k places, and compiles for minutes at 1,000")
        from flashlib import flash_knn

        return flash_knn(task.queries, points(), task.k, backend="triton", return_distances=False)

    return Method("flashlib", call)


def faiss_flat(task: Task) -> Method:
    @cache
    def index() -> Any:
        if task.points.is_cuda:
            raise Unsupported("FAISS is run on the CPU only")
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        flat = faiss.IndexFlatL2 if task.metric == "euclidean" else faiss.IndexFlatIP
        built = flat(task.points.shape[1])
        built.add(_prepared(task).numpy())
        return built

    return Method("FAISS", lambda: index().search(task.queries.numpy(), task.k)[1])
