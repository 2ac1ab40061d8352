"""How we stand against the peers, in words that stay true whichever way the numbers fall."""

from typing import NamedTuple

import pandas as pd

from flashkernels.bench import results, text
from flashkernels.bench.results import fastest, speedup
from flashkernels.bench.results import peers as peers
from flashkernels.bench.statistics import Ratio

TOLERANCE = 1e-3  # of a log-density: a peer within it is as accurate as our contract


class Comparison(NamedTuple):
    ratio: Ratio  # the rival's time over ours
    rival: str
    marks: str  # of both rows


def accurate_peers(point: pd.DataFrame) -> pd.DataFrame:
    return peers(point[point["error_p99"] <= TOLERANCE])


def compared(point: pd.DataFrame, rival: str, ours: str | None = None) -> Comparison | None:
    ratio = speedup(point, rival, ours)
    return Comparison(ratio, rival, text.ratio_marks(point, rival, ours)) if ratio else None


def against(
    point: pd.DataFrame, rivals: pd.DataFrame, ours: str | None = None
) -> Comparison | None:
    """With the fastest of these rivals."""
    best = fastest(rivals)
    return best and compared(point, best.method, ours)


def in_words(found: Comparison, rival: str | None = None) -> str:
    """To follow "ours is". The rival may be given another name."""
    ratio, rival = found.ratio, rival or found.rival
    if ratio.low is not None and ratio.high is not None and ratio.low <= 1 <= ratio.high:
        return f"level{found.marks} with {rival}"
    if ratio.value >= 1:
        return f"{text.ratio(ratio, marks=found.marks)} as fast as {rival}"
    return f"{text.digits(1 / ratio.value)}{text.TIMES}{found.marks} slower than {rival}"


def finding(rows: pd.DataFrame, ours: str | None = None, subject: str = "Ours") -> dict[str, str]:
    """A caption's first sentence: how often we lead, and our worst point."""
    rows = results.first_seed(rows)
    found = (against(x, peers(x), ours) for _, x in rows.groupby(results.points(rows)))
    ratios = sorted(filter(None, found), key=lambda x: x.ratio.value)
    if not ratios:
        return {}
    wins, worst = sum(x.ratio.value > 1 for x in ratios), in_words(ratios[0])
    if len(ratios) == 1:
        return {"finding": f"{subject} is {worst}."}
    every = "both" if wins == 2 else f"all {wins}"
    count = every if wins == len(ratios) else f"{wins or 'none'} of {len(ratios)}"
    lead = f"{subject} is the fastest at {count} points."
    return {"finding": f"{lead} At its worst it is {worst}."}
