"""The published comparison of folding with dot products, beside ours and a plain read."""

import hashlib
from dataclasses import dataclass

import torch

from experiments.data import shards
from experiments.studies._gkr import OURS, Workload
from flashkernels.bench import Case


@dataclass
class Point:
    layout: str  # a generated shape's name, or a file's path
    share: float  # of each table's rows
    tables_digest: str = ""  # so that an edited file is measured again

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise ValueError("share must be above 0, and 1 at most")
        self.tables_digest = hashlib.sha256(repr(shards.load(self.layout)).encode()).hexdigest()[:8]


def case(point: Point, seed: int, device: torch.device) -> Case:
    tables = shards.shortened(shards.load(point.layout), point.share)
    work = Workload(tables, seed, device)
    again = [work.ours(), work.ours(f"{OURS}, 4 points", points=4)]
    new = [work.with_a_new_trace(), work.with_a_new_trace("on_use")]
    return work.case([*again, *new, *work.others()])
