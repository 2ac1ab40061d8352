"""The claims of conf/claims.yaml, and each one's verdict on a run."""

import argparse
import itertools
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flashkernels.bench import results, statistics, tables, text
from flashkernels.bench.claims_file import Claim, Source, listed, load
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import commands
from flashkernels.bench.statistics import Ratio
from flashkernels.bench.study import OWN, PEER, StudyError

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"
NOT_COMPARABLE, NOT_TESTABLE = "not comparable", "not testable on this machine"
VERDICTS = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_COMPARABLE, NOT_TESTABLE)
_STALE = " (stale)"
_OTHER_DEVICE = {"cuda": "needs a GPU", "cpu": "needs a run on a CPU"}
_SHOWN = ["source", "claim", "reported", "measured", "verdict"]
_LACKS = "this run lacks"
_CANNOT_RUN = ("missing", "unsupported", "out_of_memory")


class Finding(NamedTuple):
    verdict: str
    measured: str  # the figure and its interval, or why there is none


class _Caveat(NamedTuple):
    """What a reader should know of a row that a figure rests on."""

    method: str
    fault: str
    is_fatal: bool  # so that the figure cannot reproduce a claim
    detail: str = ""


class _Estimate(NamedTuple):
    """The figure at one point, for one pair of methods."""

    ratio: Ratio
    point: pd.DataFrame
    rows: list[Any]  # of those methods, at the seeds that it rests on


class _Undecided(Exception):
    """Takes the two fields of a Finding."""


def judge(claim: Claim, run: dict[str, pd.DataFrame], ours: bool = False) -> Finding:
    """A claim about several points or methods is as good as the worst of them, which is shown.

    One that is `ours`, the project's own, needs more than one sample of each time.
    """
    try:
        rows = _evidence(claim, run)
        estimates = _estimates(claim, rows)
    except _Undecided as reason:
        return Finding(*reason.args)
    (low, high), is_time = claim.accepted, claim.column == "time_ms"

    def verdict(estimate: Ratio) -> str:
        is_exact = estimate.low is None and not is_time
        least, most = (estimate.value,) * 2 if is_exact else results.bounds(estimate)
        if low <= least and most <= high:
            return REPRODUCED
        return NOT_REPRODUCED if most < low or least > high else INCONCLUSIVE

    def badness(estimate: Ratio) -> tuple[int, float]:
        rank = (REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED).index(verdict(estimate))
        return rank, max(low - estimate.value, estimate.value - high)

    worst = max((estimate.ratio for estimate in estimates), key=badness)
    measured = _figure(claim, worst.value)
    if worst.low is not None and worst.high is not None:
        measured += f" ({_number(worst.low)} to {_number(worst.high)})"
    measured += f", worst of {len(estimates)}" if len(estimates) > 1 else ""
    if "n" in rows and "n" not in claim.at:
        covered = pd.concat(estimate.point["n"] for estimate in estimates)
        sizes = dict.fromkeys(f"{n:,}" for n in (covered.min(), covered.max()))
        measured += f", n = {' to '.join(sizes)}"
    used = [row for estimate in estimates for row in estimate.rows]
    caveats = [caveat for row in used for caveat in _of_result(row)]
    if is_time:
        timed = [row for estimate in estimates for row in _first_seed(estimate.rows)]
        caveats += [caveat for row in timed for caveat in _of_time(row, ours)]
        measured += ", in device time" * (rows["timer"].iloc[0] == "device")
        measured += ", with noisy times" * (text.NOISY in text.marks(*timed))
    if results.scale(rows) == "smoke":
        return Finding(INCONCLUSIVE, f"{measured}, at smoke scale{_in_words(caveats)}")
    found = NOT_COMPARABLE if claim.stand_in else verdict(worst)
    if found == REPRODUCED and any(caveat.is_fatal for caveat in caveats):
        found = INCONCLUSIVE
    return Finding(found, measured + _in_words(caveats))


def _first_seed(rows: list[Any]) -> list[Any]:
    """A time is taken from one seed, while a wrong result counts at any."""
    first = min(row.seed for row in rows)
    return [row for row in rows if row.seed == first]


def _of_result(row: Any) -> Iterator[_Caveat]:
    """A peer that is merely less accurate is still one to compare with."""
    if fault := results.wrongness(row):
        yield _Caveat(row.method, fault, row.role != PEER or fault == "not finite")


def _of_time(row: Any, needs_several_samples: bool) -> Iterator[_Caveat]:
    marks = text.marks(row)
    if text.LONE in marks:
        yield _Caveat(row.method, "one sample", needs_several_samples)
    if text.DOUBTED in marks:
        yield _Caveat(row.method, "hard to believe", row.role != PEER, f" ({row.doubt})")


def _in_words(caveats: list[_Caveat]) -> str:
    """Each fault once, with its methods, such as '; one sample: torch and PyKeOps'."""
    details: dict[str, dict[str, str]] = {}
    for caveat in caveats:
        details.setdefault(caveat.fault, {}).setdefault(caveat.method, caveat.detail)
    return "".join(
        f"; {fault}: {text.series([method + detail for method, detail in methods.items()])}"
        for fault, methods in details.items()
    )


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


def _estimates(claim: Claim, rows: pd.DataFrame) -> list[_Estimate]:
    """Each listed value and pair of methods needs a result. Other axes count where they have it."""
    estimates: list[_Estimate] = []
    for *values, of, over in itertools.product(
        *map(listed, [*claim.at.values(), claim.of or results.leader(rows), claim.over])
    ):
        where = dict(zip(claim.at, values, strict=True))
        here, there = (_at(rows, where | other) for other in ({}, claim.over_at))
        _require(here, of, claim.column)
        if over is not None:
            _require(there, over, claim.column)
        count = len(estimates)
        for _, point in here.groupby(results.points(here), sort=False):
            other = there if claim.over_at else point
            if found := _estimate(claim.column, point, of, other, over):
                estimates.append(_Estimate(found, point, _rows(point, of) + _rows(other, over)))
        if len(estimates) == count:
            raise _Undecided(INCONCLUSIVE, f"{of} and {over} ran at no point together")
    return estimates


def _rows(point: pd.DataFrame, method: str | None) -> list[Any]:
    return list(results.timed(point[point["method"] == method]).itertuples())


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
            verdict, measured = judge(claim, run, source.ours)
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


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels claims", description="Print each claim's verdict on a run."
    )
    parser.add_argument("run", type=commands.run_path, help=commands.RUN)
    parser.add_argument("--all", action="store_true", help="list those that it cannot test, too")
    parser.add_argument("--study", action="append", default=[], help="only its claims; may repeat")
    parser.add_argument("--write", action="store_true", help="write tables/claims.* instead")
    arguments = parser.parse_args(words)
    if arguments.write:
        write(arguments.run)
    else:
        show(arguments.run, arguments.all, arguments.study)
    return 0
