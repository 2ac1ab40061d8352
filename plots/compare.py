"""What became faster or slower from one run to another."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from plots import results, tables, text
from plots.results import OURS, Ratio, ResultsError

FASTER, SLOWER, SAME, INCONCLUSIVE = "faster", "slower", "same", "inconclusive"
LOST, GAINED = "no longer runs", "now runs"
VERDICTS = (FASTER, SLOWER, SAME, INCONCLUSIVE, LOST, GAINED)


class Change(NamedTuple):
    point: str
    method: str
    ratio: Ratio | None  # of the second run's time to the first's
    verdict: str
    is_ours: bool

    @property
    def is_regression(self) -> bool:
        return self.is_ours and self.verdict in (SLOWER, LOST)


def changes(first: pd.DataFrame, second: pd.DataFrame, threshold: float) -> list[Change]:
    """At the points that both have. Across devices, our time over each peer's is compared."""
    same_device = first["device_name"].iloc[0] == second["device_name"].iloc[0]
    compare = _of_times if same_device else _of_ratios
    before, after = (dict(list(rows.groupby(results.points(rows)))) for rows in (first, second))
    return [
        change
        for point in results.points(first).unique()
        if point in after
        for change in compare(point, before[point], after[point], threshold)
    ]


def _of_times(
    point: str, before: pd.DataFrame, after: pd.DataFrame, threshold: float
) -> Iterator[Change]:
    ours = _ours(before) | _ours(after)
    for method in before["method"].unique():
        a, b = results.time(before, method), results.time(after, method)
        if ratio := results.quotient(b, a):
            yield Change(point, method, ratio, _verdict(ratio, threshold), method in ours)
        elif (a or b) and method in set(after["method"]):
            yield Change(point, method, None, LOST if a else GAINED, method in ours)


def _of_ratios(
    point: str, before: pd.DataFrame, after: pd.DataFrame, threshold: float
) -> Iterator[Change]:
    ours = _ours(before)
    own = min(ours, key=lambda method: (method != OURS, method), default=OURS)
    for peer in before.loc[~before["method"].isin(ours), "method"].unique():
        a, b = (results.speedup(results.first_seed(rows), own, peer) for rows in (before, after))
        if ratio := results.quotient(b, a):
            yield Change(point, f"{own} over {peer}", ratio, _verdict(ratio, threshold), True)


def _ours(rows: pd.DataFrame) -> set[str]:
    has_contract = rows["error_contract"].notna() if "error_contract" in rows else False
    return set(rows.loc[rows["method"].str.startswith(OURS) | has_contract, "method"])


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
    lines, regressions = [], 0
    for study in sorted(a.keys() & b.keys()):
        found = changes(a[study], b[study], threshold)
        regressions += sum(change.is_regression for change in found)
        devices = dict.fromkeys(run[study]["device_name"].iloc[0] for run in (a, b))
        if listed := [c for c in found if everything or c.verdict not in (SAME, INCONCLUSIVE)]:
            tables.show(_details(listed), f"{study} on {', then '.join(devices)}")
        if found:
            lines.append({"study": study} | _counts(found))
    if not lines:
        raise ResultsError(f"{first} and {second} have no timed point in common")
    tables.show(pd.DataFrame(lines), f"{second} against {first}, beyond {text.percent(threshold)}")
    if others := sorted((a.keys() | b.keys()) - {line["study"] for line in lines}):
        print(f"No timed point in common: {', '.join(others)}.")
    print(f"Regressions of our own methods: {regressions}.")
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
