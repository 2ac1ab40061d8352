"""The score pass's time against the size of a tile, and of the chunk that one program sweeps."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from experiments.baselines.kde import Task, tiled_debias
from experiments.studies import _kde
from experiments.studies._kde_oracle import ScoreOracle
from flashkernels import kde
from flashkernels._pairs.sums.bounds import WEIGHED_AT_ONCE
from flashkernels._pairs.sums.plan import forced
from flashkernels._pairs.sums.problem import Tiles
from flashkernels.bench import Case, Challenge, Method, Unsupported


@dataclass
class Point:
    n: int
    samples: int
    queries: int
    chunk: int

    def __post_init__(self) -> None:
        _kde.check_sizes(self.n, _kde.PUBLISHED_D)
        if any(size < 32 or size & (size - 1) for size in (self.samples, self.queries, self.chunk)):
            raise ValueError("samples, queries and chunk must be powers of two, from 32")


def case(point: Point, seed: int, device: torch.device) -> Case:
    task = replace(_kde.benchmark(point.n, _kde.PUBLISHED_D, seed, device), result="moved_samples")
    if device.type == "cuda":
        varied = Method("flashkernels, these tiles", partial(_with_tiles, task, point), ours=True)
    else:
        varied = Method(
            "torch", partial(tiled_debias, task, point.queries, point.chunk), warms_up=False
        )
    oracle = ScoreOracle(task, 1024)
    return Case(
        [Method("flashkernels", partial(kde.debias, task.data, task.bandwidth), ours=True), varied],
        lambda name, moved: oracle.errors(moved, None if name == "torch" else "float32"),
        *_kde.cost(task),
        challenge=Challenge(task, partial(oracle.errors, precision="float32"), task.data.shape),
    )


def _with_tiles(task: Task, point: Point) -> Tensor:
    from triton import OutOfResources

    if point.samples > min(point.chunk, WEIGHED_AT_ONCE):
        raise Unsupported(f"a tile has at most {WEIGHED_AT_ONCE} samples, and must fit in a chunk")
    tiles = Tiles(point.queries, point.samples, 8 if point.queries >= 128 else 4, 3, point.chunk)
    try:
        with forced(schedule="all_pairs", arithmetic="products", tiles=tiles):
            return kde.debias(task.data, task.bandwidth)
    except OutOfResources as error:
        raise Unsupported(str(error)) from None
