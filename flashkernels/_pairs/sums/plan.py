"""The choice of stages for a problem. It changes a call's time, and never its contract.

A small problem is planned from its shape alone. A large one is first surveyed, which on a GPU costs
one wait.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from flashkernels._pairs.sums import grid, nearest_samples
from flashkernels._pairs.sums.bounds import LOCAL, PRODUCTS, Arithmetic, depth_of
from flashkernels._pairs.sums.problem import Problem, Tiles
from flashkernels._pairs.sums.profiles import Pace, Profile, profile_of
from flashkernels._pairs.sums.samples import recall
from flashkernels._pairs.tree.boxes import tree_end

if TYPE_CHECKING:
    from flashkernels._pairs.sums.survey import Survey

Schedule = Literal["all_pairs", "tree", "nearest_samples", "grid"]

# An arithmetic that may leave queries is tried if it takes at most this share of the time of one
# that leaves fewer. The tree and the nearest samples must beat all pairs by the other two.
_WORTH_A_TRY, _TREE_SHARE, _SEARCH_SHARE = 0.75, 0.9, 0.8
# A survey is made if all pairs would take as long as this many, or twice as long as a sort.
_SURVEYS = 20
_BRIEF = 20  # in the times that a sweep takes to start
_LISTED_PER_TERM = 1.25  # the tree visits at least this many pairs for each term that matters
_FEWEST_TILES = 4  # no more than these are all visited, for a lower bound
_FEW_TERMS = 0.04  # a survey that finds no larger share of terms to matter tries the search


class Stage(NamedTuple):
    schedule: Schedule
    arithmetic: Arithmetic
    fewest_queries: float = 0  # if fewer are left, the stage is passed over
    placed: grid.Grid | None = None
    tiles: Tiles | None = None


class Plan(NamedTuple):
    """An arithmetic may be listed with two schedules, and takes the first that has its queries."""

    stages: tuple[Stage, ...]
    survey: Survey | None = None
    # If the first sweep of all pairs leaves this many queries, they get a plan of their own.
    replanned_from: float = math.inf
    is_forced: bool = False


class Forced(NamedTuple):
    """What tests and ablations may fix in every plan. None is left to the planner."""

    schedule: Schedule | None = None
    arithmetic: Arithmetic | None = None  # the first to be tried
    tiles: Tiles | None = None  # of the first arithmetic, on a GPU
    profile: Profile | None = None
    without: tuple[Schedule | Arithmetic, ...] = ()


class CannotApply(ValueError):
    """A stage was forced on a problem that it cannot take."""


class _Outline(NamedTuple):
    """All of a problem that a plan without a survey depends on."""

    n: int  # of each member
    m: int
    d: int
    tile: int
    columns: int
    is_shared: bool  # whether the queries are the samples
    is_exact: bool
    is_prepared: bool
    has_tree: bool
    has_centre: bool  # whether its error bound needs one centre for all queries


_FREE = Forced()
_forced = [_FREE]


@contextmanager
def forced(**choices: object) -> Iterator[None]:
    """Takes the fields of `Forced`. It holds for every thread, and so for autograd's too."""
    _forced.append(_forced[-1]._replace(**choices))  # type: ignore[arg-type]
    try:
        yield
    finally:
        _forced.pop()


def plan_for(problem: Problem, profile: Profile, tried: Arithmetic | None = None) -> Plan:
    """`tried` is an arithmetic that has left these queries."""
    choices, shape = _forced[-1], _shape_of(problem)
    if choices is not _FREE or tried:
        profile = _without(choices.profile or profile, (*choices.without, tried))
        shape = shape._replace(has_tree=shape.has_tree and "tree" not in choices.without)
        if choices.schedule or choices.arithmetic or choices.tiles:
            return _as_forced(problem, shape, profile, choices)
    plan, time, is_long = _by_shape(shape, profile)
    if problem.method == "all_pairs" or problem.members > 1:
        return plan
    has_grid = time > 2 * profile.grid and "grid" not in choices.without and grid.applies(problem)
    has_grid = has_grid and 2 * grid.cost(problem, profile, 0) < time
    if not (is_long or has_grid or tried):
        return plan
    has_search = "nearest_samples" not in choices.without
    return _by_survey(problem, shape, profile, has_grid, has_search)


def for_floors(problem: Problem) -> tuple[Arithmetic, bool]:
    """For the tree's lower bounds: the arithmetic, and whether to take the tree again."""
    shape, profile = _shape_of(problem), _forced[-1].profile or profile_of(problem.data.device)
    name: Arithmetic = "float64" if shape.is_exact else profile.floors
    pace = next(x for x in profile.paces if x.arithmetic == name)
    return name, shape.n > _FEWEST_TILES * shape.tile and _time(pace, shape) > profile.walk


def is_brief(problem: Problem, sweeps: int) -> bool:
    """Whether this many sweeps of all pairs take less time than a few dozen of torch's calls."""
    profile = _forced[-1].profile or profile_of(problem.data.device)
    return sweeps * _by_shape(_shape_of(problem), profile)[1] < _BRIEF * profile.stage


def surveyed(problem: Problem, of_samples: bool = False) -> Survey:
    from flashkernels._pairs.sums.survey import Survey  # and Numba, which few GPU calls need

    return Survey(problem, of_samples)


def _shape_of(problem: Problem) -> _Outline:
    (n, d), members = problem.data.shape, problem.members
    return _Outline(
        n // members, problem.queries.shape[0], d, tree_end(problem.data.device).TILE,
        problem.columns, problem.queries is problem.data, problem.precision == "float64",
        problem.prepared is not None, problem.method == "auto" and members == 1,
        problem.purpose.use in ("second moment", "backward"),
    )  # fmt: skip


def _without(profile: Profile, names: tuple[str | None, ...]) -> Profile:
    return profile._replace(paces=tuple(x for x in profile.paces if x.arithmetic not in names))


def _time(pace: Pace, shape: _Outline) -> float:
    """For all pairs, in microseconds."""
    axes, columns, sweeps = shape.d, shape.columns, 1
    if pace.arithmetic in PRODUCTS:  # which find the distances anew for each chunk of columns
        axes, columns = (x + -x % depth_of(x) for x in (axes, columns))
        sweeps = max(columns // depth_of(columns), 1)
    pair = (pace.pair + pace.axis * axes) * sweeps + pace.column * columns
    return pair * shape.n * max(shape.m, shape.tile) / 1e6


def _sorting_time(shape: _Outline, profile: Profile) -> float:
    """Samples that are prepared are sorted once for many calls, which counts as nothing."""
    points = shape.m * (not shape.is_shared) + shape.n * (not shape.is_prepared)
    fixed = profile.walk if shape.is_prepared else profile.sort
    return fixed + points * (profile.sorted_point + shape.d * profile.sorted_entry)


def _applicable(shape: _Outline, profile: Profile) -> list[Pace]:
    """The arithmetics that can take the problem, of which float64 is the last."""
    has_local = shape.has_tree and not shape.has_centre
    paces = profile.paces[-1:] if shape.is_exact else profile.paces
    return [pace for pace in paces if has_local or pace.arithmetic not in LOCAL]


def _worth_a_try(shape: _Outline, profile: Profile) -> list[Pace]:
    """Those without the products, if float32 differences are nearly as fast."""
    paces = _applicable(shape, profile)
    surer = next(pace for pace in paces if pace.arithmetic not in PRODUCTS)
    most = _WORTH_A_TRY * (profile.stage + _time(surer, shape)) - profile.stage
    return [x for x in paces if x.arithmetic not in PRODUCTS or _time(x, shape) < most]


def _on_tree(
    paces: list[Pace], shape: _Outline, profile: Profile, listed: float, is_first: bool
) -> list[Stage]:
    """Each arithmetic on the tree, if enough queries are left to repay it, and else on all pairs.

    `listed` is the share of pairs that the tree is expected to visit. It visits a larger one for
    the few queries that a stage leaves, which lie far apart. If the tree `is_first`, its first
    stage sorts the points for them all.
    """
    stages = [Stage("tree", paces[0].arithmetic)] if is_first else []
    start = profile.walk if is_first else profile.walk + _sorting_time(shape._replace(m=0), profile)
    for place in range(len(stages), len(paces)):
        pace, plain = paces[place], next(x for x in paces[place:] if x.arithmetic not in LOCAL)
        saved = _time(plain, shape) - math.sqrt(listed) * profile.listed * _time(pace, shape)
        if saved > 0:
            stages.append(Stage("tree", pace.arithmetic, shape.m * start / saved))
        if pace is plain:
            stages.append(Stage("all_pairs", pace.arithmetic))
    return stages


def _over_all(paces: list[Pace], shape: _Outline, profile: Profile) -> Plan:
    stages = tuple(Stage("all_pairs", pace.arithmetic) for pace in paces)
    if len(paces) == 1 or not shape.has_tree:
        return Plan(stages)
    sorting = _sorting_time(shape._replace(m=0), profile)
    return Plan(stages, replanned_from=2 * shape.m * sorting / _time(paces[1], shape))


@lru_cache(maxsize=256)
def _by_shape(shape: _Outline, profile: Profile) -> tuple[Plan, float, bool]:
    """The plan, the time of its first stage, and whether that is long enough for a survey."""
    paces = _worth_a_try(shape._replace(has_tree=False), profile)
    time, sorting = _time(paces[0], shape), _sorting_time(shape, profile)
    is_long = time > min(2 * sorting, _SURVEYS * profile.survey)
    return _over_all(paces, shape, profile), time, is_long


def _by_survey(
    problem: Problem, shape: _Outline, profile: Profile, has_grid: bool, has_search: bool
) -> Plan:
    if shape.is_prepared and not has_grid:  # later queries are taken to lie as the samples do
        reduction, purpose = problem.reduction, problem.purpose
        version = (
            problem.bandwidth,
            reduction[:2],
            reduction.includes_own_term,
            purpose,
            shape.is_exact,
        )
        survey = recall(
            problem.prepared, "survey", version, lambda: surveyed(problem, of_samples=True)
        )
    else:
        survey = surveyed(problem)
    paces, over_all = _expected(
        _worth_a_try(shape._replace(has_tree=False), profile), shape, survey
    )
    plan, search, listed = _over_all(paces, shape, profile), math.inf, None
    if has_search and survey.terms <= _FEW_TERMS and nearest_samples.is_worth_a_try(problem):
        entries = shape.n * shape.d * (profile.searched_entry + shape.m * profile.searched_axis)
        search = (profile.search + entries) * (1 + shape.columns / shape.d) / _SEARCH_SHARE
    best, to_beat = over_all, min(_TREE_SHARE * over_all, search)
    if shape.has_tree:
        paces, over_near = _expected(_worth_a_try(shape, profile), shape, survey)
        sorting, each = _sorting_time(shape, profile), profile.listed * over_near
        if sorting + min(_LISTED_PER_TERM * survey.least_listed, 1) * each < to_beat:
            share = survey.listed(shape.m, profile.tests_each_query)
            if (time := sorting + share * each) < to_beat:
                best, listed = time, share

    first = list(_grids(problem, profile, survey, over_all, best)) if has_grid else []
    if search < best:
        first.append(Stage("nearest_samples", "float64"))
    if listed is not None:
        plan = Plan(tuple(_on_tree(paces, shape, profile, listed, is_first=not first)))
    return plan._replace(stages=(*first, *plan.stages), survey=survey)


def _expected(paces: list[Pace], shape: _Outline, survey: Survey) -> tuple[list[Pace], float]:
    """Those that should keep enough queries to repay their time, and the time of them all.

    So the arithmetic that is priced is the one that will be certified.
    """
    (pace, *others), own = paces, _time(paces[0], shape)
    if not others or (kept := survey.likely_kept(pace.arithmetic)) == 1:
        return paces, own
    others, time = _expected(others, shape, survey)
    return ([pace, *others], own + (1 - kept) * time) if own < kept * time else (others, time)


def _grids(
    problem: Problem, profile: Profile, survey: Survey, over_all: float, best: float
) -> Iterator[Stage]:
    """One for each crowd of queries, while that takes under half the time of all of its pairs."""
    for placed, share in grid.placements(problem, survey.queries):
        time = grid.cost(problem, profile, math.prod(placed.shape))
        if time >= share * min(over_all / 2, best):
            return
        yield Stage("grid", "float32", placed=placed)


def _as_forced(problem: Problem, shape: _Outline, profile: Profile, choices: Forced) -> Plan:
    schedule = choices.schedule or ("tree" if choices.arithmetic in LOCAL else "all_pairs")
    applies = {"grid": grid.applies, "nearest_samples": nearest_samples.applies}.get(schedule)
    if (schedule != "all_pairs" and problem.members > 1) or (applies and not applies(problem)):
        raise CannotApply(f"the schedule {schedule!r} cannot take this problem")
    shape = shape._replace(has_tree=schedule == "tree")
    names = [
        x.arithmetic for x in (_applicable if choices.arithmetic else _worth_a_try)(shape, profile)
    ]
    if choices.arithmetic not in (None, *names):
        raise CannotApply(f"the arithmetic {choices.arithmetic!r} cannot take this problem here")
    names = names[names.index(choices.arithmetic) if choices.arithmetic else 0 :]
    stages = [Stage("tree" if shape.has_tree else "all_pairs", name) for name in names]
    stages[0] = stages[0]._replace(tiles=choices.tiles)
    if schedule == "grid":
        placed, _ = next(grid.placements(problem, surveyed(problem).queries))
        stages.insert(0, Stage("grid", "float32", placed=placed))
    elif schedule == "nearest_samples":
        stages.insert(0, Stage(schedule, "float64"))
    return Plan(tuple(stages), is_forced=True)
