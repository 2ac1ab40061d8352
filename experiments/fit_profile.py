"""Measure what each stage of a kernel sum costs here, as a table for `_pairs/sums/profiles.py`.

    python -m experiments.fit_profile [--device cpu]

It times forced stages at a few shapes. The planner's own formulas give each time as a sum of the
profile's fields, so those are found by non-negative least squares.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls

from flashkernels._pairs.sums import grid, near_tiles, plan, progress
from flashkernels._pairs.sums.bounds import LOCAL, Arithmetic
from flashkernels._pairs.sums.plan import Schedule, Stage
from flashkernels._pairs.sums.problem import LogDensity, Mean, Problem, Reduction, Weights
from flashkernels._pairs.sums.profiles import Pace, Profile, profile_of
from flashkernels._pairs.sums.run import run_stage
from flashkernels._pairs.sums.samples import Prepared
from flashkernels._pairs.sums.survey import Survey


class Timing(NamedTuple):
    predict: Callable[[Profile], float]  # linear in the fields that are fitted to it
    microseconds: float


def fitted(profile: Profile, names: Sequence[str], timings: Sequence[Timing]) -> Profile:
    """With the least relative errors. A pace's field is named as in "float32.pair"."""
    none = with_fields(profile, dict.fromkeys(names, 0.0))
    units = [with_fields(none, {name: 1.0}) for name in names]
    rest = np.array([x.predict(none) / x.microseconds for x in timings])
    terms = np.array([[x.predict(unit) / x.microseconds for unit in units] for x in timings])
    terms -= rest[:, None]
    sizes = np.linalg.norm(terms, axis=0)
    values = nnls(terms / sizes, 1 - rest)[0] / sizes
    return with_fields(profile, dict(zip(names, values.tolist(), strict=True)))


def with_fields(profile: Profile, values: dict[str, Any]) -> Profile:
    def changed(old: Any, prefix: str) -> Any:
        return old._replace(**{x: values[prefix + x] for x in old._fields if prefix + x in values})

    paces = tuple(changed(pace, f"{pace.arithmetic}.") for pace in profile.paces)
    return changed(profile, "")._replace(paces=paces)


def table(name: str, profile: Profile) -> str:
    paces = (f'        Pace("{x[0]}", {x[1]:.3g}, {x[2]:.3g}, {x[3]:.3g}),' for x in profile.paces)
    fields = (
        f"    {field}={repr(value) if isinstance(value, bool | str) else format(value, '.3g')},"
        for field, value in zip(Profile._fields[1:], profile[1:], strict=True)
    )
    return "\n".join([f"{name} = Profile(", "    paces=(", *paces, "    ),", *fields, ")"])


def microseconds(call: Callable[[], object]) -> float:
    """The least of a few calls, after one that compiles."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times[1:]) < 0.1):
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e6 * min(times[1:])


class Measurements:
    """The timings for each group of fields."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._generator = device, torch.Generator(device).manual_seed(0)
        self._n = 1 << (16 if device.type == "cuda" else 12)  # whose pairs take milliseconds

    def _problem(self, n: int, m: int, d: int, h: float, moment: Any = "none") -> Problem:
        """In a unit cube, so a bandwidth of 1 suits every arithmetic and leaves no pair out."""
        points = torch.rand(n + m, d, generator=self._generator, device=self._device)
        weights = Weights(None, math.log(n), math.log(n))
        finish = (LogDensity if moment == "none" else Mean)(torch.float32)
        return Problem(points[:n], points[n:], (h,) * d, weights, Reduction(moment=moment), finish)

    def _call(self, problem: Problem, stage: Stage) -> Callable[[], object]:
        if stage.schedule != "tree":
            return partial(run_stage, stage, problem, None, False)
        survey = Survey(problem)
        return lambda: run_stage(stage, problem, near_tiles.visits_of(problem, survey), False)

    def sweeps(self, arithmetic: Arithmetic, schedule: Schedule) -> Iterator[Timing]:
        n = self._n
        shapes = [(n, n, 4, "none"), (n, n // 4, 256, "none"), (n, n // 4, 64, "offset")]
        for shape in [(256, 128, 4, "none")] * (schedule == "all_pairs") + shapes:
            yield self._sweep(self._problem(*shape[:3], 1.0, shape[3]), Stage(schedule, arithmetic))

    def trees(self) -> Iterator[Timing]:
        """Kernels so narrow that most of the time goes to sorting, and one that skips none."""
        n = self._n
        for points, d in [(n // 4, 4), (16 * n, 4), (n // 4, 16), (4 * n, 16)]:
            problem = self._problem(points, points, d, 1e-3)
            yield self._sweep(problem._replace(queries=problem.data), Stage("tree", "float32"))
        fitted_once = self._problem(4 * n, 128, 4, 1e-3)._replace(prepared=Prepared())
        yield self._sweep(fitted_once, Stage("tree", "float32"))
        yield self._sweep(self._problem(2 * n, 2 * n, 4, 1.0), Stage("tree", "float32"))

    def _sweep(self, problem: Problem, stage: Stage) -> Timing:
        call, shape = self._call(problem, stage), plan._shape_of(problem)
        with progress.watched_by(tally := _Tally()):
            call()

        def predict(profile: Profile) -> float:
            pace = next(x for x in profile.paces if x.arithmetic == stage.arithmetic)
            over_all = plan._time(pace, shape)
            if stage.schedule == "all_pairs":
                return profile.stage + over_all
            share = tally.pairs / problem.pairs
            return plan._sorting_time(shape, profile) + share * profile.listed * over_all

        return Timing(predict, microseconds(call))

    def surveys(self) -> Iterator[Timing]:
        for d in (4, 64):
            call = partial(Survey, self._problem(self._n, self._n, d, 1.0))
            yield Timing(lambda profile: profile.survey, microseconds(call))

    def searches(self) -> Iterator[Timing]:
        def predict(n: int, m: int, d: int, p: Profile) -> float:
            return p.search + n * d * (p.searched_entry + m * p.searched_axis)

        n = self._n
        for shape in [(n, 256, 256), (4 * n, 256, 256), (n, n // 2, 256), (2 * n, n // 2, 256)]:
            call = self._call(self._problem(*shape, 0.02), Stage("nearest_samples", "float64"))
            yield Timing(partial(predict, *shape), microseconds(call))

    def grids(self) -> Iterator[Timing]:
        n = self._n
        for points, d, h in [
            (n // 16, 1, 0.1), (32 * n, 1, 0.001), (16 * n, 2, 0.02), (n, 2, 0.002),
            (4 * n, 3, 0.05),
        ]:  # fmt: skip
            problem = self._problem(points, points, d, h)
            placed, _ = next(grid.placements(problem, Survey(problem).queries))
            call = self._call(problem, Stage("grid", "float32", placed=placed))
            predict = partial(grid.cost, problem, nodes=math.prod(placed.shape))
            yield Timing(predict, microseconds(call))


class _Tally(progress.Watcher):
    pairs = 0

    def expect(self, pairs: int) -> None:
        self.pairs += pairs


def measured(device: torch.device) -> Iterator[tuple[str, Profile, float]]:
    """After each group of fields: its name, the profile so far, and the group's worst ratio."""
    profile, measure = profile_of(device), Measurements(device)
    local = [x.arithmetic for x in profile.paces if x.arithmetic in LOCAL]
    plain = [x.arithmetic for x in profile.paces if x.arithmetic not in LOCAL]

    def paces(names: Sequence[Arithmetic]) -> list[str]:
        return [f"{name}.{field}" for name in names for field in Pace._fields[1:]]

    def sweeps(names: Sequence[Arithmetic], schedule: Schedule) -> Iterator[Timing]:
        return (timing for name in names for timing in measure.sweeps(name, schedule))

    groups = {  # in this order, since a later one's times include an earlier one's
        "all pairs": (["stage", *paces(plain)], sweeps(plain, "all_pairs")),
        "tree": (["sort", "walk", "sorted_point", "sorted_entry", "listed"], measure.trees()),
        "local arithmetic": (paces(local), sweeps(local, "tree")),
        "survey": (["survey"], measure.surveys()),
        "nearest samples": (["search", "searched_entry", "searched_axis"], measure.searches()),
        "grid": (["grid", "grid_axis", "grid_term", "grid_node"], measure.grids()),
    }
    for group, (names, pending) in groups.items():
        profile = fitted(profile, names, timings := list(pending))
        ratios = [x.predict(profile) / x.microseconds for x in timings]
        yield group, profile, max(max(ratios), 1 / min(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default)
    device = torch.device(parser.parse_args().device)
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU: use --device cpu")
    for group, profile, worst in measured(device):  # noqa: B007
        print(f"# {group}: every time is within a factor of {worst:.2f} of its fit", flush=True)
    print(table("GPU" if device.type == "cuda" else "CPU", profile))


if __name__ == "__main__":
    main()
