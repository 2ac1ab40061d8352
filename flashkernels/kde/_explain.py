"""`kde.explain`: what a call did."""

from __future__ import annotations  # so that help() shows the types by their short names

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from flashkernels._pairs.sums import plan, progress
from flashkernels._runtime.arrays import Array
from flashkernels.kde._bandwidth.forms import Bandwidth
from flashkernels.kde.functional import log_density


class Stage(NamedTuple):
    """One pass over the queries that earlier stages left."""

    schedule: str  # "all_pairs", "tree", "nearest_samples" or "grid"
    arithmetic: str  # "products", "local products", "float32", "local float32" or "float64"
    queries: int  # that it was given
    kept: int  # of those, the ones that its error bound covered
    pairs: int  # that it visited, with those that fill up a tile. A grid visits none.


@dataclass(frozen=True)
class Explanation:
    """Printed, it is a table of the stages."""

    stages: tuple[Stage, ...]
    result: Any

    def __repr__(self) -> str:
        line = "{:<17}{:<16}{:>12}{:>12}{:>20}".format
        rows = (line(*x[:2], *(f"{count:,}" for count in x[2:])) for x in self.stages)
        return "\n".join([line(*Stage._fields), *rows])


def explain(data: Array, queries: Array, bandwidth: Bandwidth, **options: Any) -> Explanation:
    """Run `log_density` with these arguments, and say which stages it took.

    The explanation has the `stages`, in order, and the call's `result`. A rule such as "cv", bounds
    and a period each take several sums, whose stages follow one another.
    """
    if options.get("progress"):
        raise ValueError("explain shows no progress bar: leave out progress=True")
    return explained(lambda: log_density(data, queries, bandwidth, **options))


def explained(call: Callable[[], Any]) -> Explanation:
    """The same for any call of this package."""
    with progress.watched_by(recorder := _Recorder()):
        result = call()
    return Explanation(tuple(recorder.stages), result)


class _Recorder(progress.Watcher):
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self._pairs = 0

    def expect(self, pairs: int) -> None:
        self._pairs += pairs

    def end_stage(self, stage: plan.Stage, queries: int, kept: int) -> None:
        self.stages.append(Stage(stage.schedule, stage.arithmetic, queries, kept, self._pairs))
        self._pairs = 0
