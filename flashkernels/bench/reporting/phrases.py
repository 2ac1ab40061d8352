"""Phrases for the paper's prose that suit any study."""

import statistics

import pandas as pd

from flashkernels.bench import results, text
from flashkernels.bench.results import find
from flashkernels.bench.statistics import Ratio


def standard_phrases(rows: pd.DataFrame) -> dict[str, str]:
    """Of the study's last point, and of the leader's speed-up over each point's fastest peer.

    A phrase is left out if the rows have nothing to make it from.
    """
    rows = results.first_seed(rows)
    leader, axes = results.leader(rows), results.axes(rows)
    points = [point for _, point in rows.groupby(results.points(rows), sort=False)]
    points = [point for point in points if find(point, leader)]
    if not points:
        return {}
    last, own = points[-1], [find(point, leader) for point in points]
    phrases = {
        "point": text.point({axis: getattr(own[-1], axis) for axis in axes}),
        "time": text.time(own[-1]),
        "standing": text.standing(last),
    }
    if erring := [row for row in own if pd.notna(getattr(row, "error_max", None))]:
        wrong = text.WRONG * (text.WRONG in text.marks(*erring))
        phrases["worst_error"] = text.error(max(row.error_max for row in erring)) + wrong

    speedups = []
    for point in points:
        peer = results.fastest(results.peers(point))
        if peer and (speedup := results.speedup(point, peer.method, leader)):
            speedups.append((speedup.value, text.ratio_marks(point, peer.method, leader)))
            if point is last:
                phrases["peer"] = peer.method
                phrases["speedup"] = text.multiple(point, peer.method, leader, interval=False)
    if speedups:
        mean = statistics.geometric_mean(value for value, _ in speedups)
        marks = "".join(x for x in text.MEANINGS if any(x in found for _, found in speedups))
        summaries = {"least": min(speedups), "greatest": max(speedups), "mean": (mean, marks)}
        for name, (value, found) in summaries.items():
            phrases[f"{name}_speedup"] = text.ratio(Ratio(value, None, None), marks=found)
    return phrases
