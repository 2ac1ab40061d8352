"""What became faster or slower from one run to another."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from flashkernels.bench import results, tables, text
from flashkernels.bench.statistics import Ratio
from flashkernels.bench.study import ADDED, OWN, StudyError

FASTER, SLOWER, SAME, INCONCLUSIVE = "faster", "slower", "same", "inconclusive"
NOISY, LOST, GAINED = "too noisy to tell", "no longer runs", "now runs"
VERDICTS = (FASTER, SLOWER, SAME, INCONCLUSIVE, NOISY, LOST, GAINED)


class Change(NamedTuple):
    point: str
    method: str
    ratio: Ratio | None  # of the second run's time to the first's
    verdict: str
    is_ours: bool  # or a function of the user's

    @property
    def is_regression(self) -> bool:
        return self.is_ours and self.verdict in (SLOWER, LOST)


def changes(first: pd.DataFrame, second: pd.DataFrame, threshold: float) -> list[Change]:
    """At the points that both have. Across devices, our time over each peer's is compared."""
    same_device = first["device_name"].iloc[0] == second["device_name"].iloc[0]
    ratios = _of_times if same_device else _of_ratios
    before, after = (dict(list(rows.groupby(results.points(rows)))) for rows in (first, second))
    ours = {x for rows in (first, second) for x in rows["method"][rows["role"].isin([OWN, ADDED])]}
    found = []
    for point in (point for point in results.points(first).unique() if point in after):
        a, b = results.first_seed(before[point]), results.first_seed(after[point])
        # Across devices the ratios are paired by round, so a disturbance affects both sides.
        noisy = {x for rows in (a, b) for x in rows["method"][rows["noisy"].eq(True)]}
        for name, ratio in ratios(a, b):
            if ratio:
                is_ours = name in ours or not same_device
                verdict = NOISY if name in noisy else _verdict(ratio, threshold)
                found.append(Change(point, name, ratio, verdict, is_ours))
        for verdict, has, lacks in ((LOST, a, b), (GAINED, b, a)):
            names = _only(has, lacks, same_device)
            found += [Change(point, name, None, verdict, name in ours) for name in names]
    return found


def _of_times(before: pd.DataFrame, after: pd.DataFrame) -> Iterator[tuple[str, Ratio | None]]:
    for method in before["method"]:
        yield method, results.quotient(results.time(after, method), results.time(before, method))


def _of_ratios(before: pd.DataFrame, after: pd.DataFrame) -> Iterator[tuple[str, Ratio | None]]:
    own = results.leader(before)
    for peer in (method for method in results.others(before)["method"] if method != own):
        a, b = (results.speedup(rows, own, peer) for rows in (before, after))
        yield f"{own} over {peer}", results.quotient(b, a)


def _only(has: pd.DataFrame, lacks: pd.DataFrame, same_device: bool) -> list[str]:
    """The methods that ran in one alone. Another device need not have or support a method."""
    statuses = lacks.set_index("method")["status"]
    excused = {"ok"} if same_device else {"ok", "unsupported", None}
    return [name for name in results.timed(has)["method"] if statuses.get(name) not in excused]


def _verdict(ratio: Ratio, threshold: float) -> str:
    (least, most), limit = results.bounds(ratio), 1 + threshold
    if least > limit:
        return SLOWER
    if most < 1 / limit:
        return FASTER
    return SAME if 1 / limit <= least and most <= limit else INCONCLUSIVE


def show(first: Path, second: Path, threshold: float, everything: bool) -> int:
    """Print the comparison; the number of regressions."""
    a, b = results.read_run(first), results.read_run(second)
    lines, regressions, across_devices = [], 0, False
    for study in sorted(a.keys() & b.keys()):
        found = changes(a[study], b[study], threshold)
        regressions += sum(change.is_regression for change in found)
        devices = dict.fromkeys(run[study]["device_name"].iloc[0] for run in (a, b))
        across_devices |= bool(found) and len(devices) > 1
        if listed := [c for c in found if everything or c.verdict not in (SAME, INCONCLUSIVE)]:
            tables.show(_details(listed), f"{study} on {', then '.join(devices)}")
        if found:
            lines.append({"study": study} | _counts(found))
    if not lines:
        raise StudyError(f"{first} and {second} have no timed point in common")
    tables.show(pd.DataFrame(lines), f"{second} against {first}, beyond {text.percent(threshold)}")
    if others := sorted((a.keys() | b.keys()) - {line["study"] for line in lines}):
        print(f"No timed point in common: {', '.join(others)}.")
    if "smoke" in map(results.scale, [*a.values(), *b.values()]):
        print("At smoke scale the problems are too small for these verdicts to mean much.")
    if across_devices:
        print("The devices differ, so a verdict is on our lead over a peer, and not on a time.")
    label = "Leads of ours that shrank" if across_devices else "Regressions of our own methods"
    print(f"{label}: {regressions}.")
    return regressions


def _details(found: list[Change]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "point": change.point,
            "method": change.method,
            "B over A": text.ratio(change.ratio, interval=True) if change.ratio else text.NOTHING,
            "verdict": change.verdict,
        }
        for change in found
    )


def _counts(found: list[Change]) -> dict[str, str]:
    def counted(is_ours: bool) -> str:
        counts = Counter(change.verdict for change in found if change.is_ours == is_ours)
        return ", ".join(f"{counts[v]} {v}" for v in VERDICTS if counts[v]) or text.NOTHING

    return {"ours": counted(True), "peers": counted(False)}
