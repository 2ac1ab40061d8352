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
    settled_entry: float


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
    found_in_a_pass: int  # the most neighbours that one way down the tree finds
    lane: float  # to score a point or a box of the tree
    lane_entry: float


# Of an H100.
GPU = Profile(
    paces=(
        Pace("shortlist", 128, 518, 3.05e-3, 5.91e-5, 2.15e-4, 6.23e-7, 3.93e-7, 3.22e-9, 0),
        Pace("8-bit shortlist", 128, 552, 1.55e-3, 1.12e-4, 3.72e-4, 2.76e-7, 4.08e-7, 1.97e-9, 0),
        Pace("cells", 2048, 241, 0, 0, 9.46e-5, 4.09e-6, 0, 1.06e-8, 1.11e-9),
        Pace("groups", 16384, 364, 0, 0, 9.46e-5, 4.09e-6, 0, 1.74e-9, 0),
    ),
    groups=Making(2010, 0, 3.93e-4), fewest_grouped=16384,
    tree=Making(658, 2.33e-4, 1.57e-4), marking=Making(150, 3e-5, 0),
    walk=420, fewest_walks=4096, fewest_tried=16384, found_in_a_pass=32,
    lane=8.5e-6, lane_entry=5e-7,
)  # fmt: skip
# Of one core with AVX2.
CPU = Profile(
    paces=(
        Pace("shortlist", 6, 316, 0.067, 4.9e-3, 0.0454, 1.54e-4, 2.97e-4, 1.35e-5, 9.64e-9),
        Pace("cells", 16, 243, 0, 6.41e-4, 0.0346, 3.08e-4, 1.19e-5, 2.26e-5, 4e-8),
        Pace("groups", 2048, 281, 0, 0.0333, 0.0346, 3.08e-4, 0, 2.52e-6, 0),
    ),
    groups=Making(501, 0.314, 6.13e-3), fewest_grouped=2048,
    tree=Making(101, 0.0765, 6.36e-3), marking=Making(0, 3e-3, 0),
    walk=336, fewest_walks=1, fewest_tried=256, found_in_a_pass=1 << 31,
    lane=1.6e-3, lane_entry=1.3e-4,
)  # fmt: skip


def profile_of(device: torch.device) -> Profile:
    return GPU if devices.uses_triton(device) else CPU
