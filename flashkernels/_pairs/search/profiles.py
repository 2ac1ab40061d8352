"""What each search costs on each kind of device. No result rests on these figures, only its time.

`python -m experiments.fit_search_profile` measures the paces, and prints a table to paste here.
"""

from typing import Literal, NamedTuple

import torch

from flashkernels._runtime import devices

Search = Literal["shortlist", "8-bit shortlist", "tree", "cells", "groups"]


class Pace(NamedTuple):
    """The microseconds that a search takes for each of the amounts in `plan.amounts`."""

    search: Search
    fewest_queries: int  # fewer take as long, since they wait for memory or leave lanes empty
    call: float
    query: float
    query_entry: float
    neighbour: float
    neighbour_entry: float
    pair: float
    pair_entry: float


class Making(NamedTuple):
    """The microseconds that it takes to make a tree, or groups."""

    call: float
    point: float
    entry: float

    def time(self, n: int, width: int) -> float:
        return self.call + n * (self.point + width * self.entry)


class Profile(NamedTuple):
    """Times are in microseconds."""

    paces: tuple[Pace, ...]  # of the searches that the device has, but for the tree
    groups: Making
    fewest_grouped: int  # queries. The blocks of fewer would each need most of the groups.
    tree: Making
    marking: Making  # of the points that are not allowed, in a tree and beyond the screen's time
    walk: float  # however few the queries are
    fewest_walks: int  # fewer queries take as long, since they go side by side
    fewest_tried: int  # fewer queries are taken to be like the points
    lane: float  # to score a point or a box of the tree
    lane_entry: float


# Of an H100.
GPU = Profile(
    paces=(
        Pace("shortlist", 128, 150, 3e-3, 5e-6, 2e-4, 1e-6, 7e-7, 3e-9),
        Pace("8-bit shortlist", 128, 170, 4e-3, 6e-6, 4e-4, 6e-6, 5e-7, 1.3e-9),
        Pace("cells", 256, 80, 5e-4, 1e-5, 2e-4, 3e-5, 6e-8, 8e-9),
        Pace("groups", 16384, 230, 1.3e-3, 1e-5, 2e-4, 3e-5, 8e-9, 1e-9),
    ),
    groups=Making(4000, 1e-2, 2e-4), fewest_grouped=16384,
    tree=Making(600, 1e-3, 5e-5), marking=Making(150, 3e-5, 0),
    walk=80, fewest_walks=4096, fewest_tried=16384, lane=1e-5, lane_entry=5e-7,
)  # fmt: skip
# Of one core with AVX2.
CPU = Profile(
    paces=(
        Pace("shortlist", 6, 0, 0.2, 0, 0.1, 0, 3e-4, 1.4e-5),
        Pace("cells", 64, 0, 0.2, 0, 0.1, 0, 3e-4, 1.4e-5),
        Pace("groups", 2048, 0, 0.2, 0, 0.1, 0, 3e-5, 1.4e-6),
    ),
    groups=Making(2000, 2.6, 0.025), fewest_grouped=2048,
    tree=Making(200, 0.08, 6e-3), marking=Making(0, 3e-3, 0),
    walk=0, fewest_walks=1, fewest_tried=256, lane=1.6e-3, lane_entry=1.3e-4,
)  # fmt: skip


def profile_of(device: torch.device) -> Profile:
    return GPU if devices.uses_triton(device) else CPU
