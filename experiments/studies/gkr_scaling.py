"""Time against the cells, the tables, the chunk length and the points, beside a plain read."""

from dataclasses import dataclass

import torch

from experiments.data.shards import Table
from experiments.studies._gkr import Workload
from flashkernels.bench import Case
from flashkernels.gkr._chunks import CHUNK, LONGEST_CHUNK, SHORTEST_CHUNK

_WIDTH = 32


@dataclass
class Point:
    tables: int
    chunk: int
    points: int
    log_cells: int

    def __post_init__(self) -> None:
        if self.chunk.bit_count() != 1 or not SHORTEST_CHUNK <= self.chunk <= LONGEST_CHUNK:
            raise ValueError(f"chunk must be a power of two, {SHORTEST_CHUNK} to {LONGEST_CHUNK}")
        if self.points < 1 or not 1 <= self.tables <= 2**self.log_cells // _WIDTH:
            raise ValueError(f"points and tables must be 1 or more, with {_WIDTH} cells a table")


def case(point: Point, seed: int, device: torch.device) -> Case:
    """Equal tables of 32 columns. The other methods have no chunks, and take one point."""
    height = (1 << point.log_cells) // (point.tables * _WIDTH)
    tables = [Table(f"{i:05}", 0, _WIDTH, height) for i in range(point.tables)]
    work = Workload(tables, seed, device)
    is_usual = (point.chunk, point.points) == (CHUNK, 1)
    others = [work.with_a_new_trace(), *work.others()] if is_usual else []
    return work.case([work.ours(points=point.points, chunk=point.chunk), *others], point.points)
