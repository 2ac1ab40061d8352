"""The part of a study that is wanted: some of its methods, at some of its points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from flashkernels.bench.study import Case, Method, Row


@dataclass(frozen=True)
class Need:
    """Methods to measure beside the leader, at the points whose values are among those in `at`.

    A need that is not `timed` wants errors and metrics alone, for which one call is enough.
    """

    at: dict[str, list[Any]]
    methods: list[str]
    timed: bool

    def covers(self, point: Row) -> bool:
        return all(point.get(axis) in values for axis, values in self.at.items())


def leader_of(case: Case) -> Method:
    """The first of its methods that is ours, or else the first."""
    return min(case.methods, key=lambda method: not method.ours)


def narrowed(case: Case, needs: Sequence[Need]) -> Case:
    """With only what the needs of its point ask for, or whole if there are none."""
    if not needs:
        return case
    names = {leader_of(case).name, *(name for need in needs for name in need.methods)}
    methods = [method for method in case.methods if method.name in names]
    return replace(case, methods=methods, timed=case.timed and any(need.timed for need in needs))
