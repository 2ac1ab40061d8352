"""What a back end offers: its arithmetics, and what its schedules cost."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from flashkernels._pairs.sums.bounds import Rounding
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.visits import Listing

_AXES_IN_A_SORT = 64  # that double its time, with the finding of the principal ones


class Tier(NamedTuple):
    """One arithmetic. With no `rounding`, it meets every contract on every input.

    `run` sweeps the tiles that are listed, or else all pairs. Its coordinates count from one
    `centre` for all queries, or from one for each crowd or each tile of them. The last is a *local*
    tier, and needs the lists.
    """

    run: Callable[[Problem, Listing | None], Sums]
    rounding: Rounding | None
    centre: Literal["all", "crowd", "tile"] = "all"


class Costs(NamedTuple):
    """Times, in units of the time for one pair in a few dimensions."""

    axes_in_a_pair: float  # the further axes that double that time
    sort: float  # to sort points and list their tiles, however few they are
    sorted_point: float
    check: float  # for each query, to vouch for float32: shorter lists go straight to float64
    search: float  # to find the nearest samples, however few they are
    searched_entry: float  # for each coordinate of each sample
    searched_share: float  # of the time for all pairs in float32
    grid: float  # for a grid, however small
    grid_axis: float  # for each coordinate of each point
    grid_term: float  # for each node of each point's window
    grid_node: float

    def all_pairs(self, problem: Problem) -> float:
        return problem.pairs * (1 + (len(problem.bandwidth) - 1) / self.axes_in_a_pair)

    def searching(self, problem: Problem) -> float:
        packing = problem.data.numel() * self.searched_entry
        return self.search + packing + self.searched_share * self.all_pairs(problem)

    def sorting(self, problem: Problem) -> float:
        (n, d), m = problem.data.shape, problem.queries.shape[0]
        points = n if problem.queries is problem.data else n + m
        return (self.sort + points * self.sorted_point) * (1 + d / _AXES_IN_A_SORT)
