"""Give each query to the fastest schedule that can answer it within the contract."""

import math

import torch
from torch import Tensor

from flashkernels._pairs.sums import all_pairs, bounds, grid, near_tiles, nearest_samples
from flashkernels._pairs.sums.near_tiles import KeptOrder
from flashkernels._pairs.sums.problem import Precision, Problem, Schedule, Sums, Tuning
from flashkernels._pairs.sums.survey import Survey
from flashkernels._runtime.devices import back_end, on_device_of

BY_RULE = Tuning()

_LISTED = 1.3  # the time for a pair in a listed tile, over that in a sweep of all
_IN_FLOAT64 = 8  # the same where only float64 is accurate enough about a tile's centre
_LISTED_PER_TERM = 1.25  # tiles list at least this many pairs for each term that matters
_FEW_TERMS = 0.04  # a survey that finds no larger share of terms to matter tries the search

Partial = tuple[Tensor, Tensor, Tensor]  # log-sums, means, and which of them to keep


def solve(
    problem: Problem, precision: Precision, tuning: Tuning = BY_RULE, kept: KeptOrder | None = None
) -> Sums:
    """The problem's sums, from the back end of its device."""
    if not problem.queries.shape[0]:
        problem.require_finite()
        nothing = problem.data.new_empty(0, dtype=torch.float64)
        value = problem.finished(nothing, nothing.view(0, problem.columns))
        return Sums(nothing, value, nothing.clone(), 0.0)
    plan = _Plan(problem, precision, tuning, kept)
    with on_device_of(problem.data):
        if plan.takes_all_pairs() and not bounds.reads_the_mean(problem):
            return plan.by_all_pairs()  # whose merge finishes the value, and so saves a launch
        found = plan.of(problem.unfinished()).sums()
        return found._replace(value=problem.finished(found.log_sum, found.value))


def solve_by(problem: Problem, precision: Precision, tier: int) -> Sums:
    """The sums over all pairs by one tier, which the caller vouches for."""
    tiers = back_end("_pairs.sums", problem.data.device).tiers(problem, precision, BY_RULE)
    with on_device_of(problem.data):
        return all_pairs.sums_by(problem, tiers[tier])


class _Plan:
    """The choices for one problem. What one schedule leaves is a problem with a plan of its own."""

    def __init__(
        self, problem: Problem, precision: Precision, tuning: Tuning, kept: KeptOrder | None
    ) -> None:
        self._problem, self._precision, self._tuning, self._kept = problem, precision, tuning, kept
        self._surveyed: Survey | None = None
        self._back_end = back_end("_pairs.sums", problem.data.device)
        self._costs = self._back_end.COSTS
        self._all_pairs_cost = self._costs.all_pairs(problem) * (2 if precision == "float64" else 1)

    def of(self, problem: Problem) -> "_Plan":
        plan = _Plan(problem, self._precision, self._tuning, self._kept)
        if problem.queries is self._problem.queries:
            plan._surveyed = self._surveyed
        return plan

    def takes_all_pairs(self) -> bool:
        if self._tuning.schedule is not None:
            return self._tuning.schedule == "all_pairs"
        if self._all_pairs_cost < self._costs.grid:  # which is the least that any other costs
            return True
        return not (self._grid_could_pay() or self._near_tiles_pay() or self._search_could_pay())

    def by_all_pairs(self) -> Sums:
        tiers = self._back_end.tiers(self._problem, self._precision, self._tuning)
        return all_pairs.sums(self._problem, tiers)

    def sums(self) -> Sums:
        """Of an unfinished problem."""
        if found := self._by_grids():
            return self._completed(found, "grid")
        return self._by_pairs()

    def _by_pairs(self) -> Sums:
        problem, schedule = self._problem, self._tuning.schedule
        if schedule == "near_tiles" or (schedule is None and self._near_tiles_pay()):
            problem.require_finite()
            tiers = self._back_end.near_tiers(problem, self._precision)
            is_short = not schedule and self._survey.listed * len(problem.data) < self._costs.check
            tiers = tiers[-1:] if is_short or problem.purpose.use == "second moment" else tiers
            kept = self._kept or KeptOrder()
            most = math.inf if schedule else problem.pairs / self._slowdown
            if sums := near_tiles.sums(
                problem, tiers, self._share, self._survey.axes, kept, most, self._rest
            ):
                return sums
        is_forced = schedule == "nearest_samples" and nearest_samples.applies(problem)
        is_tried = is_forced or (schedule is None and self._search_could_pay())
        if is_tried and (found := nearest_samples.sums(problem, self._share, is_forced)):
            return self._completed(found, "nearest_samples")
        return self.by_all_pairs()

    def _rest(self, problem: Problem) -> Sums:
        return self.of(problem).by_all_pairs()

    def _completed(self, found: Partial, schedule: Schedule) -> Sums:
        log_sum, mean, kept = found
        if len(rest := (~kept).nonzero()[:, 0]):
            plan = self.of(self._problem.only(rest))
            redone = plan._by_pairs() if schedule == "grid" else plan.by_all_pairs()
            log_sum[rest] = redone.log_sum
            if self._problem.columns:
                mean[rest] = redone.value
        return Sums(log_sum, mean, schedule=schedule)

    def _by_grids(self) -> Partial | None:
        """A grid for each crowd of queries, while that pays."""
        problem = self._problem
        is_forced = self._tuning.schedule == "grid" and self._grid_applies()
        if not (is_forced or (self._tuning.schedule is None and self._grid_could_pay())):
            return None
        problem.require_finite()
        if (found := self._one_grid(is_forced)) is None:
            return None
        log_sum, mean, kept = found
        while len(rows := log_sum.isnan().nonzero()[:, 0]):  # those outside every grid so far
            plan = self.of(problem.only(rows))
            found = plan._one_grid(is_forced=False) if plan._grid_could_pay() else None
            if found is None or found[0].isnan().all():
                break
            log_sum[rows], mean[rows], kept[rows] = found
        return log_sum, mean, kept

    def _one_grid(self, is_forced: bool) -> Partial | None:
        placed, share = grid.place(self._problem)
        if not (is_forced or self._grid_could_pay(share, math.prod(placed.shape))):
            return None
        return grid.run(self._problem, placed, self._back_end.grid.convolve)

    def _grid_applies(self) -> bool:
        return self._precision != "float64" and grid.applies(self._problem)

    def _grid_could_pay(self, share: float = 1, nodes: int = 0) -> bool:
        """For this share of the queries: under half of all pairs' time, and under near tiles'."""
        if not self._grid_applies():
            return False
        cost = grid.cost(self._problem, self._costs, nodes)
        if 2 * cost >= share * self._all_pairs_cost:
            return False
        sorting = self._costs.sorting(self._problem)
        if cost < share * sorting:  # which spares the survey
            return True
        rest = min((1 - share) * self._all_pairs_cost, sorting + (1 - share) * self._listed_cost)
        return cost + rest < sorting + self._listed_cost

    def _near_tiles_pay(self) -> bool:
        sorting = self._costs.sorting(self._problem)
        if 2 * sorting > self._all_pairs_cost:  # then even the survey could cost a tenth
            return False
        most_listed = (0.9 - sorting / self._all_pairs_cost) / self._slowdown
        could_pay = _LISTED_PER_TERM * self._survey.terms < most_listed  # which is quicker to tell
        return could_pay and self._survey.listed < most_listed

    def _search_could_pay(self) -> bool:
        is_wide = len(self._problem.bandwidth) >= nearest_samples.FEWEST_AXES
        is_long = self._costs.searching(self._problem) < 0.8 * self._all_pairs_cost
        if not (is_wide and is_long and nearest_samples.applies(self._problem)):
            return False
        return self._survey.terms <= _FEW_TERMS

    @property
    def _listed_cost(self) -> float:
        return self._survey.listed * self._all_pairs_cost * self._slowdown

    @property
    def _slowdown(self) -> float:
        is_slow = self._problem.purpose.use == "second moment" and self._precision != "float64"
        return _IN_FLOAT64 if is_slow else _LISTED

    @property
    def _share(self) -> float:
        return bounds.skipped_share(self._problem, self._precision)

    @property
    def _survey(self) -> Survey:
        if self._surveyed is None:
            self._surveyed = Survey(self._problem, self._share, self._back_end.listing.TILE)
        return self._surveyed
