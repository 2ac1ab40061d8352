import pandas as pd

from plots import style, text
from plots.report import Report
from plots.results import OURS, first_seed, speedup, timed
from plots.studies import _sweeps

_AXES = ["kind", "atoms", "rank", "voxels"]


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows).sort_values(_AXES, ascending=[False, True, True, True], kind="stable")
    times = ["time_ms", "time_ms_lo", "time_ms_hi"]
    per_voxel = rows.assign(**{t: rows[t].astype(float) * 1e6 / rows["voxels"] for t in times})
    points = rows.groupby("kind")["operations"].transform("nunique")
    kinds = per_voxel[points >= min(2, points.max())].groupby(
        "kind", sort=False
    )  # those with lines
    figure, grid = style.panels(len(kinds), 2, height=2.0)
    for panels, (kind, own) in zip(grid, kinds, strict=True):
        for axes, (axis, fixed) in zip(panels, [("rank", "atoms"), ("atoms", "rank")], strict=True):
            value = own.groupby(fixed)[axis].nunique().idxmax()  # the longest line in the sweep
            style.sweep(axes, own[own[fixed] == value], axis, axis, quantity="time a voxel (ns)")
            axes.set_title(f"{kind}, {fixed} = {value:,}", loc="left")

    ranges = []
    for peer in timed(rows)["method"].unique():
        ratios = [speedup(point, peer) for _, point in rows.groupby(_AXES)]
        measured = sorted((ratio for ratio in ratios if ratio), key=lambda ratio: ratio.value)
        if peer != OURS and measured:
            ends = dict.fromkeys(map(text.ratio, (measured[0], measured[-1])))
            ranges.append(f"{' to '.join(ends)} for {peer}")
    worst = timed(rows).groupby("method", sort=False)["error_share"].max()
    largest = rows[rows["operations"] == rows["operations"].max()]
    kind, atoms, rank, voxels = largest[_AXES].iloc[0]
    phrases = {
        "ranges": text.series(ranges) or "not measured",
        "wrong": text.series(
            [f"{text.percent(share)} for {name}" for name, share in worst.items()]
        ),
        "checked": f"{rows.loc[rows['method'] == OURS, 'metric_checked'].sum():,.0f}",
        "largest_work": f"{voxels:,} voxels against {atoms:,} {kind} atoms of rank {rank:,}",
        "largest": text.standing(largest),
    }
    table = _sweeps.table(rows, _AXES, memory=False)
    return Report(figure, table, phrases)
