import pandas as pd
from matplotlib.figure import Figure

from flashkernels.bench import Report, style, sweep_table, text
from flashkernels.bench.results import first_seed, others, timed
from plots import OURS

_AXES = ["kind", "atoms", "rank", "voxels"]


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows).sort_values(_AXES, ascending=[False, True, True, True], kind="stable")
    # Points that differ only in how much was checked time the same work.
    rows = rows[rows["checks"] == rows.groupby(_AXES)["checks"].transform("max")]
    times = ["time_ms", "time_ms_lo", "time_ms_hi"]
    per_voxel = rows.assign(**{t: rows[t].astype(float) * 1e6 / rows["voxels"] for t in times})
    figure = _against_voxels(per_voxel) if "data_file" in rows else _against_sizes(per_voxel)

    unlabelled = [("", point) for _, point in rows.groupby(_AXES)]
    worst = timed(rows).groupby("method", sort=False)["error_share"].max()
    largest = rows[rows["operations"] == rows["operations"].max()]
    kind, atoms, rank, voxels = largest[_AXES].iloc[0]
    phrases = {
        "ranges": text.ranges(unlabelled, others(timed(rows))["method"].unique()),
        "wrong": text.series(
            [f"{text.percent(share)} for {name}" for name, share in worst.items()]
        ),
        "checked": f"{rows.loc[rows['method'] == OURS, 'metric_checked'].sum():,.0f}",
        "largest_work": f"{voxels:,} voxels against {atoms:,} {kind} atoms of rank {rank:,}",
        "largest": text.standing(largest),
        "new": text.multiple(largest, f"{OURS}, new matcher"),
    }
    table = sweep_table(rows, _AXES, memory=False)
    return Report(figure, table, phrases)


def _against_sizes(rows: pd.DataFrame) -> Figure:
    points = rows.groupby("kind")["operations"].transform("nunique")
    kinds = rows[points >= min(2, points.max())].groupby("kind", sort=False)
    figure, grid = style.panels(len(kinds), 2, height=2.0)
    for panels, (kind, own) in zip(grid, kinds, strict=True):
        for axes, (axis, fixed) in zip(panels, [("rank", "atoms"), ("atoms", "rank")], strict=True):
            value = own.groupby(fixed)[axis].nunique().idxmax()  # the longest line in the sweep
            style.sweep(axes, own[own[fixed] == value], axis, axis, quantity="time a voxel (ns)")
            axes.set_title(f"{kind}, {fixed} = {value:,}", loc="left")
    return figure


def _against_voxels(rows: pd.DataFrame) -> Figure:
    """A file has one size and one rank."""
    kinds = rows.groupby(["kind", "atoms", "rank"], sort=False)
    figure, (grid,) = style.panels(1, len(kinds), sharey=True)
    for axes, ((kind, atoms, rank), own) in zip(grid, kinds, strict=True):
        style.sweep(axes, own, "voxels", "voxels", quantity="time a voxel (ns)")
        axes.set_title(f"{kind}, {atoms:,} atoms of rank {rank:,}", loc="left")
    return figure
