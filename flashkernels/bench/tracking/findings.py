"""Finds the commits at which a study's times or results changed.

Each point and method is compared, as `flashkernels compare` would, with the commit before and with
its *anchor*: the commit of its last change, or else its first. The anchor shows up a slow drift
that no single step does. Among many points and commits, some times differ by chance or because the
machine drifted. So a change of time is only a suspect until new measurements of both commits, one
right after the other, show it too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from flashkernels.bench import records, results
from flashkernels.bench.reporting import compare
from flashkernels.bench.reporting.compare import FASTER, SLOWER, Change
from flashkernels.bench.study import PEER, Row
from flashkernels.bench.tracking.measurements import Outcome
from flashkernels.bench.tracking.repository import Commit

CONFIRMATIONS, MOST_REPEATS = 2, 3
_UNCLEAR = (compare.INCONCLUSIVE, compare.NOISY)
Again = Callable[[Commit, list[Row], object], Outcome]  # of a commit, its points, and the occasion
_Series = tuple[str, str]  # a point and a method


class Finding(NamedTuple):
    commit: Commit
    since: Commit  # with which it is compared
    change: Change  # as it was last measured


@dataclass
class History:
    """One study's, to which commits are added from the oldest on.

    Attributes:
        steps: Every comparison of a commit's first measurement with that of the one before.
        dismissed: Suspects that new measurements showed to be no change.
        unsettled: Suspects that new measurements neither confirmed nor dismissed.
    """

    threshold: float
    again: Again
    outcomes: list[Outcome] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    steps: list[Change] = field(default_factory=list)
    dismissed: list[Finding] = field(default_factory=list)
    unsettled: list[Finding] = field(default_factory=list)
    _anchors: dict[_Series, Outcome] = field(default_factory=dict)

    @property
    def measured(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.rows is not None]

    def add(self, now: Outcome) -> None:
        earlier = self.measured
        self.outcomes.append(now)
        if now.rows is None:
            return
        if earlier:
            steps = self.changes(earlier[-1], now)
            self.steps += steps
            certain = [change for change in steps if change.ratio is None]  # such as "now wrong"
            self.findings += [Finding(now.commit, earlier[-1].commit, x) for x in certain]
            self._check(earlier[-1], now, steps)
            for anchor in {id(x): x for x in self._anchors.values()}.values():
                if anchor.commit not in (earlier[-1].commit, now.commit):
                    found = self.changes(anchor, now)
                    own = [x for x in found if self._anchors.get(_series(x)) is anchor]
                    self._check(anchor, now, own)
        for series in _series_of(results.timed(now.rows)):
            self._anchors.setdefault(series, now)

    def changes(self, before: Outcome, after: Outcome) -> list[Change]:
        """Those of our methods, or of all if none is ours, and any result that became wrong."""
        assert before.rows is not None
        assert after.rows is not None
        has_own = after.rows["role"].ne(PEER).any()
        found = compare.changes(before.rows, after.rows, self.threshold)
        return [x for x in found if x.is_ours or x.is_regression or not has_own]

    def _check(self, before: Outcome, now: Outcome, changes: Sequence[Change]) -> None:
        """Measure the suspects among these changes again, and move the anchors accordingly."""
        assert now.rows is not None
        quiet = _series_of(now.rows[now.rows["noisy"].eq(False)])
        for series in (_series(x) for x in changes if x.verdict == compare.NOISY):
            # A noisy anchor would widen the margin for the rest of the history.
            if series in quiet and self._anchors.get(series) is before:
                self._anchors[series] = now
        suspects = {_series(x): x for x in changes if x.verdict in (SLOWER, FASTER)}
        needed = dict.fromkeys(suspects, CONFIRMATIONS)
        for repeat in range(MOST_REPEATS):
            if not needed:
                return
            old, new = self._repeat(before, now, {point for point, _ in needed}, repeat)
            if old.rows is None or new.rows is None:
                break
            repeated = {_series(change): change for change in self.changes(old, new)}
            for series in [x for x in needed if x in repeated]:
                finding = Finding(now.commit, before.commit, repeated[series])
                if finding.change.verdict == suspects[series].verdict:
                    needed[series] -= 1
                    if not needed[series]:
                        self.findings.append(finding)
                        self._anchors[series] = new  # the first may be a suspect for being extreme
                        del needed[series]
                elif self._refutes(finding.change):
                    self.dismissed.append(finding._replace(change=suspects[series]))
                    if self._anchors.get(series) is before:  # or it would raise the alarm again
                        self._anchors[series] = old
                    del needed[series]
        self.unsettled += [Finding(now.commit, before.commit, suspects[x]) for x in needed]

    def _repeat(
        self, before: Outcome, now: Outcome, labels: set[str], repeat: int
    ) -> tuple[Outcome, Outcome]:
        """The two take turns at going first, so that a steady drift cannot confirm anything."""
        assert now.rows is not None
        points = [
            _point(rows) for x, rows in now.rows.groupby(results.points(now.rows)) if x in labels
        ]
        occasion = [before.commit.sha, now.commit.sha, repeat]
        order = (before.commit, now.commit) if repeat % 2 else (now.commit, before.commit)
        found = {commit: self.again(commit, points, occasion) for commit in order}
        return found[before.commit], found[now.commit]

    def _refutes(self, repeated: Change) -> bool:
        """Of a verdict other than the suspect's: whether it is clear, or its ratio is near 1."""
        limit = 1 + self.threshold
        is_near = repeated.ratio is not None and 1 / limit <= repeated.ratio.value <= limit
        return is_near or repeated.verdict not in _UNCLEAR


def _series(change: Change) -> _Series:
    return change.point, change.method


def _series_of(rows: pd.DataFrame) -> list[_Series]:
    return list(zip(results.points(rows), rows["method"], strict=True))


def _point(rows: pd.DataFrame) -> Row:
    return records.axes(results.settings(rows))
