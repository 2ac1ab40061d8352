"""The claims of conf/claims.yaml, and each one's verdict on a run."""

import itertools
import math
import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from experiments.harness.config import CONF, names, read
from plots import files, results, tables, text
from plots.results import Ratio, ResultsError

FILE = CONF / "claims.yaml"

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
INCONCLUSIVE, NOT_TESTABLE = "inconclusive", "not testable on this machine"
VERDICTS = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_TESTABLE)
_OTHER_DEVICE = {"cuda": "needs a GPU", "cpu": "is about a CPU"}
_LACKS = "this run lacks"
_CANNOT_RUN = ("missing", "unsupported", "out_of_memory")


@dataclass
class Claim:
    """docs/claims.md describes these keys."""

    text: str = MISSING
    study: str | None = None
    device: str | None = None
    at: dict[str, Any] = field(default_factory=dict)
    of: Any = results.OURS
    over: Any = None
    over_at: dict[str, Any] = field(default_factory=dict)
    column: str = "time_ms"
    at_least: float | None = None
    at_most: float | None = None
    tolerance: float | None = None
    note: str = ""
    headline: str | None = None

    @property
    def accepted(self) -> tuple[float, float]:
        slack = self.tolerance or 0
        return (
            -math.inf if self.at_least is None else self.at_least * (1 - slack),
            math.inf if self.at_most is None else self.at_most * (1 + slack),
        )


@dataclass
class Source:
    """Its `device` and `tolerance` serve the claims that give none."""

    name: str = MISSING
    hardware: str = MISSING
    device: str = "any"
    tolerance: float = 0
    claims: list[Claim] = MISSING


@dataclass
class _File:
    sources: list[Source] = MISSING


class Finding(NamedTuple):
    verdict: str
    measured: str  # the figure and its interval, or why there is none


class _Undecided(Exception):
    """Takes the two fields of a Finding."""


def load(path: Path = FILE) -> list[Source]:
    try:
        loaded: Any = OmegaConf.to_object(OmegaConf.merge(_File, read(path)))
    except OmegaConfBaseException as error:
        raise ResultsError(f"{path}: {str(error).splitlines()[0]}") from None
    for source in loaded.sources:
        for claim in source.claims:
            claim.device = claim.device or source.device
            claim.tolerance = source.tolerance if claim.tolerance is None else claim.tolerance
            if fault := _fault(claim):
                raise ResultsError(f"{path}: {claim.text!r} {fault}")
    return loaded.sources


def _fault(claim: Claim) -> str | None:
    if claim.device not in ("cuda", "cpu", "any"):
        return "must have the device cuda, cpu or any"
    if claim.study is None:
        return None if claim.note else "needs a study, or a note on why there is none"
    if claim.study not in names("study"):
        return f"must have one of the studies {', '.join(names('study'))}"
    if claim.at_least is None and claim.at_most is None:
        return "needs at_least or at_most"
    if claim.column == "time_ms" and claim.over is None:
        return "needs `over`: ratios are compared across hardware, never times"
    return None


def judge(claim: Claim, run: dict[str, pd.DataFrame]) -> Finding:
    """A claim about several points or methods is as good as the worst of them, which is shown."""
    try:
        rows = _evidence(claim, run)
        estimates, covered = _estimates(claim, rows)
    except _Undecided as reason:
        return Finding(*reason.args)
    low, high = claim.accepted

    def verdict(estimate: Ratio) -> str:
        is_exact = estimate.low is None and claim.column != "time_ms"
        least, most = (estimate.value,) * 2 if is_exact else results.bounds(estimate)
        if low <= least and most <= high:
            return REPRODUCED
        return NOT_REPRODUCED if most < low or least > high else INCONCLUSIVE

    def badness(estimate: Ratio) -> tuple[int, float]:
        rank = (REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED).index(verdict(estimate))
        return rank, max(low - estimate.value, estimate.value - high)

    worst = max(estimates, key=badness)
    measured = _figure(claim, worst.value)
    if worst.low is not None and worst.high is not None:
        measured += f" ({_number(worst.low)} to {_number(worst.high)})"
    elif claim.column == "time_ms":
        measured += " (one round)"
    measured += f", worst of {len(estimates)}" if len(estimates) > 1 else ""
    if "n" in covered and "n" not in claim.at:
        sizes = dict.fromkeys(f"{n:,}" for n in (covered["n"].min(), covered["n"].max()))
        measured += f", n = {' to '.join(sizes)}"
    if results.scale(rows) == "smoke":
        return Finding(INCONCLUSIVE, f"{measured}, at smoke scale")
    return Finding(verdict(worst), measured)


def _evidence(claim: Claim, run: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if claim.study is None:
        raise _Undecided(NOT_TESTABLE, "nothing to measure")
    devices = {results.device(rows) for study, rows in run.items() if study == claim.study}
    if claim.device not in {"any", *(devices or map(results.device, run.values()))}:
        raise _Undecided(NOT_TESTABLE, _OTHER_DEVICE[str(claim.device)])
    if claim.study not in run:
        raise _Undecided(INCONCLUSIVE, f"{_LACKS} {claim.study}")
    rows = run[claim.study]
    if "data_file" in rows:
        raise _Undecided(INCONCLUSIVE, "this run is of other data")
    if unknown := (claim.at | claim.over_at).keys() - set(rows):
        raise ResultsError(f"{claim.text!r}: {claim.study} has no axis {', '.join(unknown)}")
    return rows


def _estimates(claim: Claim, rows: pd.DataFrame) -> tuple[list[Ratio], pd.DataFrame]:
    """And the rows of their points.

    Each listed value and pair of methods needs a result. Other axes count where they have one.
    """
    estimates: list[Ratio] = []
    covered = []
    for *values, of, over in itertools.product(
        *map(_listed, [*claim.at.values(), claim.of, claim.over])
    ):
        where = dict(zip(claim.at, values, strict=True))
        here, there = (_at(rows, where | other) for other in ({}, claim.over_at))
        _require(here, of, claim.column)
        if over is not None:
            _require(there, over, claim.column)
        count = len(estimates)
        for _, point in here.groupby(results.points(here), sort=False):
            if found := _estimate(claim.column, point, of, there if claim.over_at else point, over):
                estimates.append(found)
                covered.append(point)
        if len(estimates) == count:
            raise _Undecided(INCONCLUSIVE, f"{of} and {over} ran at no point together")
    return estimates, pd.concat(covered)


def _at(rows: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    found = results.at(rows, pd.Series(where, dtype=object))
    if found.empty:
        raise _Undecided(INCONCLUSIVE, f"{_LACKS} {text.point(where)}")
    return found


def _require(rows: pd.DataFrame, method: str, column: str) -> None:
    """A peer needs a result at one of these points, and our methods at all of them."""
    own = rows[rows["method"] == method]
    failures = own.loc[own["status"] != "ok", "status"]
    if len(failures) and (results.is_ours(method) or len(failures) == len(own)):
        status = failures.iloc[0]
        verdict = NOT_TESTABLE if status in _CANNOT_RUN else INCONCLUSIVE
        raise _Undecided(verdict, f"{method}: {status.replace('_', ' ')}")
    if column not in own or own[column].isna().all():
        raise _Undecided(INCONCLUSIVE, f"{_LACKS} {column} of {method}")


def _estimate(
    column: str, here: pd.DataFrame, of: str, there: pd.DataFrame, over: str | None
) -> Ratio | None:
    if column == "time_ms":
        assert over is not None
        first = results.first_seed(here)
        if there is here:
            return results.speedup(first, of, over)
        other = results.first_seed(there)
        return results.quotient(results.time(first, of), results.time(other, over))

    def by_seed(rows: pd.DataFrame, method: str) -> pd.Series:
        return results.timed(rows[rows["method"] == method]).groupby("seed")[column].mean()

    values = (by_seed(here, of) / (by_seed(there, over) if over else 1)).dropna()
    if len(values) < 2:
        return Ratio(values.item(), None, None) if len(values) else None
    margin = results.students_margin(values)
    return Ratio(values.mean(), values.mean() - margin, values.mean() + margin)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _number(value: float) -> str:
    if value == 0:
        return "0"
    return text.digits(value) if 0.01 <= abs(value) < 1e6 else text.error(value)


def _figure(claim: Claim, value: float) -> str:
    return _number(value) + text.TIMES * (claim.over is not None)


def _reported(claim: Claim) -> str:
    least, most = (
        None if bound is None else np.format_float_positional(bound, trim="-")
        for bound in (claim.at_least, claim.at_most)
    )
    if least is None and most is None:
        return text.NOTHING
    if claim.at_most == 0:
        return "0"
    if least is None or most is None:
        figure = f"at least {least}" if most is None else f"at most {most}"
    else:
        figure = least if least == most else f"{least} to {most}"
    figure += text.TIMES * (claim.over is not None)
    return f"{figure}, within {text.percent(claim.tolerance)}" if claim.tolerance else figure


def table(run: dict[str, pd.DataFrame], sources: list[Source]) -> pd.DataFrame:
    stale = {study for study, rows in run.items() if results.is_stale(rows)}
    lines = []
    for source in sources:
        for claim in source.claims:
            verdict, measured = judge(claim, run)
            is_stale = claim.study in stale and verdict != NOT_TESTABLE
            lines.append(
                {
                    "source": f"{source.name} ({source.hardware})",
                    "claim": f"{claim.text}. {claim.note}".strip(),
                    "reported": _reported(claim),
                    "measured": measured,
                    "verdict": verdict + " (stale)" * is_stale,
                }
            )
    return pd.DataFrame(lines)


def summary(verdicts: pd.DataFrame) -> str:
    counts = Counter(verdicts["verdict"].str.removesuffix(" (stale)"))
    stale = verdicts["verdict"].str.endswith("(stale)").sum()
    parts = text.series([f"{counts[verdict]} {verdict}" for verdict in VERDICTS])
    warning = f" Stale, because the code has changed since: {stale}." if stale else ""
    return f"Of {len(verdicts)} claims: {parts}.{warning}"


def write(directory: Path) -> None:
    """tables/claims.md, .tex and .json."""
    verdicts = table(results.read_run(directory), load())
    note = summary(verdicts)
    files.write_table(directory, "claims", verdicts, note, {"summary": note})


def show(directory: Path, everything: bool) -> None:
    """Print the verdicts. Those about another device or a missing study are only counted."""
    verdicts = table(results.read_run(directory), load())
    reasons = verdicts["measured"].str.replace(
        rf"^{_LACKS} \w+$", f"{_LACKS} its study", regex=True
    )
    hidden = reasons.isin([] if everything else [*_OTHER_DEVICE.values(), f"{_LACKS} its study"])
    for name, own in verdicts[~hidden].groupby("source", sort=False):
        tables.show(own.drop(columns="source"), name)
    hint = f"`flashkernels claims {shlex.quote(str(directory))} --all` lists them."
    for (verdict, reason), own in verdicts[hidden].groupby(["verdict", reasons]):
        print(f"{len(own)} more {verdict}: {reason}. {hint}")
    print(summary(verdicts))
