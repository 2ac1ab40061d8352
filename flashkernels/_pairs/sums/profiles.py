"""What everything costs on each kind of device. No result rests on these figures, only its time.

`python -m experiments.fit_profile` measures them, and prints a table to paste here.
"""

from typing import NamedTuple

import torch

from flashkernels._pairs.sums.bounds import Arithmetic
from flashkernels._runtime import devices


class Pace(NamedTuple):
    """The picoseconds that one arithmetic takes for a pair."""

    arithmetic: Arithmetic
    pair: float
    axis: float  # for each axis, with those that fill up a product's chunk
    column: float  # for each column of the moment, likewise


class Profile(NamedTuple):
    """Times are in microseconds."""

    paces: tuple[Pace, ...]  # of the arithmetics that the device has, in their order
    stage: float  # for a sweep, however small
    survey: float  # for a look at a few points
    sort: float  # to sort points and find their near tiles, however few they are
    walk: float  # the same if the samples are sorted already
    sorted_point: float
    sorted_entry: float  # for each coordinate of each point
    listed: float  # a pair in a near tile, over one in a sweep of all
    search: float  # to find the nearest samples, however few they are
    searched_entry: float  # for each coordinate of each sample
    searched_axis: float  # for each axis of each pair
    grid: float  # for a grid, however small
    grid_axis: float  # for each coordinate of each point
    grid_term: float  # for each node of each point's window
    grid_node: float
    # Whether its walk skips the tiles that are near a box of queries, and near no query in it.
    tests_each_query: bool
    floors: Arithmetic  # for the tree's lower bounds: the fastest that holds on data of any width


# Of an H100.
GPU = Profile(
    paces=(
        Pace("products", 0.26, 0.01, 0.013),
        Pace("local products", 0.35, 0.018, 0.023),
        Pace("float32", 0.13, 0.11, 0.38),
        Pace("float64", 2.3, 0.29, 0.75),
    ),
    stage=80, survey=250, sort=1400, walk=800, sorted_point=4e-4, sorted_entry=3e-5, listed=1.05,
    search=3000, searched_entry=4.5e-6, searched_axis=9e-9,
    grid=500, grid_axis=4.9e-5, grid_term=2e-6, grid_node=8e-6, tests_each_query=False,
    floors="float32",
)  # fmt: skip
# Of two cores with AVX-512.
CPU = Profile(
    paces=(
        Pace("float32", 230, 19, 19),
        Pace("local float32", 250, 20, 19),
        Pace("float64", 460, 38, 38),
    ),
    stage=100, survey=300, sort=3750, walk=150, sorted_point=0.375, sorted_entry=6e-3, listed=1.3,
    search=25000, searched_entry=0.0125, searched_axis=1.2e-5,
    grid=1250, grid_axis=0.075, grid_term=5e-4, grid_node=2.5e-3, tests_each_query=True,
    floors="float64",
)  # fmt: skip


def profile_of(device: torch.device) -> Profile:
    return GPU if devices.uses_triton(device) else CPU
