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

from flashkernels.bench import results, statistics, tables, text
from flashkernels.bench.project import Project, read_yaml
from flashkernels.bench.statistics import Ratio
from flashkernels.bench.study import OWN, StudyError

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"
NOT_COMPARABLE, NOT_TESTABLE = "not comparable", "not testable on this machine"
VERDICTS = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_COMPARABLE, NOT_TESTABLE)
_STALE = " (stale)"
_OTHER_DEVICE = {"cuda": "needs a GPU", "cpu": "needs a run on a CPU"}
_SHOWN = ["source", "claim", "reported", "measured", "verdict"]
_LACKS = "this run lacks"
_CANNOT_RUN = ("missing", "unsupported", "out_of_memory")


@dataclass
class Claim:
    """docs/claims.md describes these keys."""

    text: str = MISSING
    study: str | None = None
    device: str | None = None
    at: dict[str, Any] = field(default_factory=dict)
    of: Any = None
    over: Any = None
    over_at: dict[str, Any] = field(default_factory=dict)
    column: str = "time_ms"
    at_least: float | None = None
    at_most: float | None = None
    tolerance: float | None = None
    note: str = ""
    stand_in: bool = False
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
    hardware: str | None = None
    ours: bool = False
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


def load(project: Project) -> list[Source]:
    """None if the project makes no claims."""
    if not (path := project.conf / "claims.yaml").exists():
        return []
    try:
        loaded: Any = OmegaConf.to_object(OmegaConf.merge(_File, read_yaml(path)))
    except OmegaConfBaseException as error:
        raise StudyError(f"{path}: {str(error).splitlines()[0]}") from None
    for source in loaded.sources:
        for claim in source.claims:
            claim.device = claim.device or source.device
            claim.tolerance = source.tolerance if claim.tolerance is None else claim.tolerance
            if fault := _fault(claim, project.names("study")):
                raise StudyError(f"{path}: {claim.text!r} {fault}")
    return loaded.sources


def _fault(claim: Claim, studies: list[str]) -> str | None:
    if claim.device not in ("cuda", "cpu", "any"):
        return "must have the device cuda, cpu or any"
    if claim.study is None:
        return None if claim.note else "needs a study, or a note on why there is none"
    if claim.study not in studies:
        return f"must have one of the studies {', '.join(studies)}"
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
    compared = covered["method"].isin(
        _listed(claim.of or results.leader(rows)) + _listed(claim.over)
    )
    if claim.column == "time_ms" and covered["noisy"][compared].eq(True).any():
        measured += ", with noisy times"
    if results.scale(rows) == "smoke":
        return Finding(INCONCLUSIVE, f"{measured}, at smoke scale")
    return Finding(NOT_COMPARABLE if claim.stand_in else verdict(worst), measured)


def _evidence(claim: Claim, run: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if claim.study is None:
        raise _Undecided(NOT_TESTABLE, "nothing to measure")
    measured = [run[claim.study]] if claim.study in run else run.values()
    if claim.device not in {"any", *(rows["device_type"].iloc[0] for rows in measured)}:
        raise _Undecided(NOT_TESTABLE, _OTHER_DEVICE[str(claim.device)])
    if claim.study not in run:
        raise _Undecided(INCONCLUSIVE, f"{_LACKS} {claim.study}")
    rows = run[claim.study]
    if "data_file" in rows:
        raise _Undecided(INCONCLUSIVE, "this run is of other data")
    if unknown := (claim.at | claim.over_at).keys() - set(rows):
        raise StudyError(f"{claim.text!r}: {claim.study} has no axis {', '.join(unknown)}")
    return rows


def _estimates(claim: Claim, rows: pd.DataFrame) -> tuple[list[Ratio], pd.DataFrame]:
    """And the rows of their points.

    Each listed value and pair of methods needs a result. Other axes count where they have one.
    """
    estimates: list[Ratio] = []
    covered = []
    for *values, of, over in itertools.product(
        *map(_listed, [*claim.at.values(), claim.of or results.leader(rows), claim.over])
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
    if len(failures) and ((own["role"] == OWN).any() or len(failures) == len(own)):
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
    margin = statistics.students_margin(values)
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


def table(run: dict[str, pd.DataFrame], sources: list[Source], stale: set[str]) -> pd.DataFrame:
    """A line for each claim. The last two columns are not for showing."""
    devices = "; ".join(dict.fromkeys(rows["device_name"].iloc[0] for rows in run.values()))
    lines, types = [], {rows["device_type"].iloc[0] for rows in run.values()}
    for source in sources:
        # The project's own claims are about whatever machine this run measured.
        is_here = source.ours and source.device in {"any", *types}
        where = source.hardware or (f"measured on {devices}" if is_here else None)
        for claim in source.claims:
            verdict, measured = judge(claim, run)
            verdict += _STALE * (claim.study in stale and verdict != NOT_TESTABLE)
            words = f"{claim.text}. {claim.note}".strip()
            name = f"{source.name} ({where})" if where else source.name
            lines.append(
                (name, words, _reported(claim), measured, verdict, source.ours, claim.study)
            )
    return pd.DataFrame(lines, columns=[*_SHOWN, "ours", "study"])


def summary(verdicts: pd.DataFrame) -> str:
    """Published claims are counted apart from the project's own, which are easier to meet."""
    sentences = []
    for is_ours, own in verdicts.groupby("ours"):
        counts = Counter(own["verdict"].str.removesuffix(_STALE))
        parts = text.series([f"{counts[x]} {x}" for x in VERDICTS if counts[x]])
        noun = "claim" + "s" * (len(own) > 1)
        kind = f"{noun} of our own" if is_ours else f"published {noun}"
        sentences.append(f"Of {len(own)} {kind}: {parts}.")
    if stale := sum(verdict.endswith(_STALE) for verdict in verdicts["verdict"]):
        sentences.append(f"Stale, because the code has changed since: {stale}.")
    return " ".join(sentences) or "There are no claims."


def _verdicts(directory: Path) -> pd.DataFrame:
    run, folder = (
        results.read_run(directory),
        directory.parent if directory.is_file() else directory,
    )
    stale = {study for study, rows in run.items() if results.staleness(rows, folder)}
    return table(run, load(Project.of_run(folder, next(iter(run), None))), stale)


def write(directory: Path) -> None:
    """tables/claims.md, .tex and .json."""
    note = summary(verdicts := _verdicts(directory))
    tables.write(directory, "claims", verdicts[_SHOWN], note, {"summary": note})


def show(directory: Path, everything: bool, studies: list[str]) -> None:
    """Print the verdicts, of these studies' claims if any are given.

    Those about another device or a missing study are only counted.
    """
    verdicts = _verdicts(directory)
    verdicts = verdicts[verdicts["study"].isin(studies)] if studies else verdicts
    reasons = verdicts["measured"].replace(rf"^{_LACKS} \w+$", f"{_LACKS} its study", regex=True)
    hidden = reasons.isin([] if everything else [*_OTHER_DEVICE.values(), f"{_LACKS} its study"])
    for name, own in verdicts[~hidden].groupby("source", sort=False):
        tables.show(own[_SHOWN[1:]], name)
    hint = f"`flashkernels claims {shlex.quote(str(directory))} --all` lists them."
    for (verdict, reason), own in verdicts[hidden].groupby(["verdict", reasons]):
        print(f"{len(own)} more {verdict}: {reason}. {hint}")
    print(summary(verdicts))
