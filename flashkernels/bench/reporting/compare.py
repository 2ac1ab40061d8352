"""What became faster or slower from one run to another."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from flashkernels.bench import results, tables, text
from flashkernels.bench.measuring.needs import Need
from flashkernels.bench.reporting import commands
from flashkernels.bench.statistics import Ratio
from flashkernels.bench.study import ADDED, OWN, StudyError

FASTER, SLOWER, SAME, INCONCLUSIVE = "faster", "slower", "same", "inconclusive"
NOISY, LOST, GAINED, WRONG = "too noisy to tell", "no longer runs", "now runs", "now wrong"
VERDICTS = (FASTER, SLOWER, SAME, INCONCLUSIVE, NOISY, LOST, GAINED, WRONG)
NOISE = 2  # a noisy time widens the margin by this factor
_Ratios = Iterator[tuple[list[str], Ratio | None]]  # each with the methods that it is of


class Change(NamedTuple):
    point: str
    method: str
    ratio: Ratio | None  # of the second run's time to the first's
    verdict: str
    is_ours: bool  # or a function of the user's
    marks: str = ""  # of the rows that the ratio rests on

    @property
    def is_regression(self) -> bool:
        return self.verdict == WRONG or (self.is_ours and self.verdict in (SLOWER, LOST))


def changes(first: pd.DataFrame, second: pd.DataFrame, threshold: float) -> list[Change]:
    """At the points that both have. Across devices, our time over each peer's is compared."""
    same_device = first["device_name"].iloc[0] == second["device_name"].iloc[0]
    ratios = _of_times if same_device else _of_ratios
    before, after = (dict(list(rows.groupby(results.points(rows)))) for rows in (first, second))
    ours = {x for rows in (first, second) for x in rows["method"][rows["role"].isin([OWN, ADDED])]}
    found = []
    for point in (point for point in results.points(first).unique() if point in after):
        a, b = results.first_seed(before[point]), results.first_seed(after[point])
        wrong = _newly_wrong(before[point], after[point])
        found += [Change(point, name, None, WRONG, name in ours) for name in wrong]
        for methods, ratio in ratios(*on_one_clock([a, b])):
            if ratio and not any(name in wrong for name in methods):
                marks = text.marks(*(results.find(rows, x) for rows in (a, b) for x in methods))
                # Across devices the ratios are paired by round, so noise affects both sides.
                verdict = _verdict(ratio, threshold, same_device and text.NOISY in marks)
                is_ours = methods[0] in ours or not same_device
                found.append(Change(point, " over ".join(methods), ratio, verdict, is_ours, marks))
        for verdict, has, lacks in ((LOST, a, b), (GAINED, b, a)):
            names = _only(has, lacks, same_device)
            found += [Change(point, name, None, verdict, name in ours) for name in names]
    return found


def _timer(rows: pd.DataFrame) -> str:
    return rows["timer"].iloc[0]


def on_one_clock(runs: Iterable[pd.DataFrame]) -> list[pd.DataFrame]:
    """The rows of each run as they are or, if their timers differ, with their wall times."""
    runs = list(runs)
    return runs if len(set(map(_timer, runs))) == 1 else list(map(_by_the_wall, runs))


def _by_the_wall(rows: pd.DataFrame) -> pd.DataFrame:
    """Where the device was the timer, only the median wall time is known."""
    if _timer(rows) == "wall":
        return rows
    samples = rows["wall_ms"].map(lambda ms: [ms], na_action="ignore")
    interval = dict.fromkeys(["time_ms_lo", "time_ms_hi"], float("nan"))
    return rows.assign(timer="wall", time_ms=rows["wall_ms"], samples_ms=samples, **interval)


def _newly_wrong(before: pd.DataFrame, after: pd.DataFrame) -> list[str]:
    """The methods that are wrong, at any seed, in a way that they were not."""
    was, now = (
        {(x.method, fault) for x in rows.itertuples() if (fault := results.wrongness(x))}
        for rows in (before, after)
    )
    hopeless = {method for method, fault in was if fault == "not finite"}
    return sorted({method for method, _ in now - was} - hopeless)


def _of_times(before: pd.DataFrame, after: pd.DataFrame) -> _Ratios:
    for method in before["method"]:
        yield [method], results.quotient(results.time(after, method), results.time(before, method))


def _of_ratios(before: pd.DataFrame, after: pd.DataFrame) -> _Ratios:
    own = results.leader(before)
    for peer in results.peers(before)["method"]:
        a, b = (results.speedup(rows, own, peer) for rows in (before, after))
        yield [own, peer], results.quotient(b, a)


def _only(has: pd.DataFrame, lacks: pd.DataFrame, same_device: bool) -> list[str]:
    """The methods that ran in one alone. Another device need not have or support a method."""
    statuses = lacks.set_index("method")["status"]
    excused = {"ok"} if same_device else {"ok", "unsupported", None}
    names = [name for name in results.timed(has)["method"] if statuses.get(name) not in excused]
    return [name for name in names if name in statuses or _was_asked_for(lacks, name)]


def _was_asked_for(point: pd.DataFrame, method: str) -> bool:
    """A run with `only` leaves methods out on purpose. It holds names, or the needs of `verify`."""
    settings = results.settings(point)
    only = settings.get("only", [method])
    needs = [Need(**x) for x in only if isinstance(x, dict)]
    return method in only or any(x.covers(settings) and method in x.methods for x in needs)


def _verdict(ratio: Ratio, threshold: float, is_noisy: bool) -> str:
    (least, most), limit = results.bounds(ratio), (1 + threshold) * (NOISE if is_noisy else 1)
    if least > limit:
        return SLOWER
    if most < 1 / limit:
        return FASTER
    if is_noisy:
        return NOISY
    return SAME if 1 / limit <= least and most <= limit else INCONCLUSIVE


def show(first: Path, second: Path, threshold: float, everything: bool) -> list[Change]:
    """Print the comparison, and return the changes of all studies."""
    a, b = results.read_run(first), results.read_run(second)
    lines, every_change, marks, across_timers, across_devices = [], [], [], [], False
    for study in sorted(a.keys() & b.keys()):
        if not (found := changes(a[study], b[study], threshold)):
            continue
        every_change += found
        devices = dict.fromkeys(run[study]["device_name"].iloc[0] for run in (a, b))
        across_devices |= len(devices) > 1
        across_timers += [study] * (_timer(a[study]) != _timer(b[study]))
        if listed := [x for x in found if everything or x.verdict not in (SAME, INCONCLUSIVE)]:
            tables.show(_details(listed), f"{study} on {', then '.join(devices)}")
            marks += [change.marks for change in listed]
        lines.append({"study": study} | _counts(found))
    if not lines:
        raise StudyError(f"{first} and {second} have no timed point in common")
    tables.show(pd.DataFrame(lines), f"{second} against {first}, beyond {text.percent(threshold)}")
    if meanings := text.key(marks):
        print(f"{'; '.join(meanings)}.")
    if others := sorted((a.keys() | b.keys()) - {line["study"] for line in lines}):
        print(f"No timed point in common: {', '.join(others)}.")
    if "smoke" in map(results.scale, [*a.values(), *b.values()]):
        print("At smoke scale the problems are too small for these verdicts to mean much.")
    if across_timers:
        print(
            f"One run has wall times of {text.series(across_timers)} and the other device times, "
            "so `wall_ms` is compared, with no interval. Give both the same `study.timer`."
        )
    if across_devices:
        print("The devices differ, so a verdict is on our lead over a peer, and not on a time.")
    if wrong := sum(change.verdict == WRONG for change in every_change):
        print(f"Results that became wrong: {wrong}.")
    label = "Leads of ours that shrank" if across_devices else "Regressions of our own methods"
    print(f"{label}: {sum(x.is_ours and x.is_regression for x in every_change)}.")
    return every_change


def passes(found: list[Change], threshold: float) -> bool:
    """Whether nothing has regressed. It is an error if nothing of ours could be judged."""
    if any(change.is_regression for change in found):
        return False
    if not any(change.is_ours and _is_reassuring(change, 1 + threshold) for change in found):
        raise StudyError(
            "no time of ours could be judged, so a regression is not ruled out. Measure again on "
            "a quiet machine, or give a larger --threshold. `flashkernels compare A B --all` "
            "lists the intervals"
        )
    return True


def _is_reassuring(change: Change, limit: float) -> bool:
    """A CPU's drift leaves many a quiet, unchanged time inconclusive. It still rules out much."""
    if change.ratio is None or change.verdict == NOISY:
        return False
    return change.ratio.value <= limit and results.bounds(change.ratio)[1] <= NOISE * limit


def _details(found: list[Change]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "point": x.point,
            "method": x.method,
            "B over A": text.ratio(x.ratio, interval=True) + x.marks if x.ratio else text.NOTHING,
            "verdict": x.verdict,
        }
        for x in found
    )


def _counts(found: list[Change]) -> dict[str, str]:
    def counted(is_ours: bool) -> str:
        counts = Counter(change.verdict for change in found if change.is_ours == is_ours)
        return ", ".join(f"{counts[v]} {v}" for v in VERDICTS if counts[v]) or text.NOTHING

    return {"ours": counted(True), "peers": counted(False)}


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=commands.share,
        default=0.1,
        help="the least change that counts (default: 0.1)",
    )


def main(words: Sequence[str]) -> int:
    parser = commands.Parser(
        "flashkernels compare", description="Say what is faster or slower in B than in A."
    )
    for name in ("A", "B"):
        parser.add_argument(name, type=commands.run_path, help=f"{commands.RUN}, or RUN/history")
    add_threshold(parser)
    parser.add_argument("--all", action="store_true", help="list every point, changed or not")
    parser.add_argument(
        "--fail-on-regression",
        action="store_true",
        help="exit with 1 if one of our methods is slower or no longer runs, or a result became "
        "wrong, and with 2 if no time of ours could be judged",
    )
    arguments = parser.parse_args(words)
    found = show(arguments.A, arguments.B, arguments.threshold, arguments.all)
    return int(arguments.fail_on_regression and not passes(found, arguments.threshold))
