"""Tables and figures that suit any study."""

import math

import pandas as pd
from matplotlib.figure import Figure

from flashkernels.bench import results, style, text
from flashkernels.bench.results import find, leader, methods_that_ran

_MOST_PANELS = 6


def sweep_table(rows: pd.DataFrame, axes: list[str], memory: bool = True) -> pd.DataFrame:
    """A line for each point: each method's time, then errors, memory and launches if measured."""
    methods = methods_that_ran(rows)
    lines = []
    for values, point in rows.groupby(axes, sort=False):
        line = {
            axis: f"{v:,}" if pd.api.types.is_integer(v) else v
            for axis, v in zip(axes, values, strict=True)
        }
        line |= {method: text.time_cell(point, method) for method in methods}
        if own := find(point, leader(point)):
            if "error_p99" in rows:
                line["our p99 error"] = text.error(own.error_p99)
            if memory and pd.notna(own.peak_bytes):
                line["our memory"] = text.megabytes(own.peak_bytes)
        if "metric_launches" in rows:
            counts = point.set_index("method")["metric_launches"].reindex(methods)
            line["launches"] = ", ".join(text.NOTHING if pd.isna(n) else f"{n:.0f}" for n in counts)
        lines.append(line)
    return pd.DataFrame(lines).fillna(text.NOTHING)


def table_of_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """A line for each point and method: its time, its ratio to the leader's, and its errors."""
    lines = []
    for label, point in rows.groupby(results.points(rows), sort=False):
        for row in point.itertuples():
            ran, first = row.status == "ok", leader(point)
            line = {"point": label, "method": row.method}
            line["time"] = text.time(row) if ran else row.status.replace("_", " ")
            if ran and row.method != first:
                line[f"over {first}"] = text.multiple(point, row.method)
            if ran and "error_max" in rows:
                line["worst error"] = text.error(row.error_max)
            if ran and "error_share" in rows:
                line["share wrong"] = text.percent(row.error_share)
            if pd.notna(excess := getattr(row, "error_contract", math.nan)):
                line["contract"] = "within" if excess <= 1 else "OUTSIDE"
            lines.append(line)
    return pd.DataFrame(lines).fillna(text.NOTHING)


def figure_of_times(rows: pd.DataFrame) -> Figure:
    """Against the last axis if that makes a few lines, and otherwise point by point."""
    *fixed, last = results.axes(rows)
    series = list(rows.groupby(fixed, sort=False)) if fixed else [((), rows)]
    is_size = pd.api.types.is_integer_dtype(rows[last]) and (rows[last] > 0).all()
    if not is_size or len(series) > _MOST_PANELS or min(x[last].nunique() for _, x in series) < 2:
        return _by_point(rows)
    columns = min(len(series), 2)
    figure, grid = style.panels(-(-len(series) // columns), columns)
    for axes, (values, own) in zip(grid.flat, series, strict=False):
        style.sweep(axes, own, last, last)
        axes.set_title(text.point(dict(zip(fixed, values, strict=True))), parse_math=False)
    for spare in grid.flat[len(series) :]:
        spare.remove()
    return figure


def _by_point(rows: pd.DataFrame) -> Figure:
    places, labels = pd.factorize(results.points(rows))
    figure, ((axes,),) = style.panels(1, 1, height=0.8 + 0.25 * len(labels))
    for method in methods_that_ran(rows):
        own = rows[is_own := rows["method"] == method]
        bars, look = style.time_bars(own), style.look(method)
        axes.errorbar(own["time_ms"], places[is_own], xerr=bars, linestyle="", **look)
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    scale = "log" if rows["time_ms"].notna().any() else "linear"
    axes.set(xscale=scale, xlabel="time (ms)", ylim=(len(labels) - 0.5, -0.5))
    return figure
