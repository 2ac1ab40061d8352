"""The figure and table of a study that sweeps a size."""

import pandas as pd
from matplotlib.figure import Figure

from plots import style, text
from plots.results import OURS, find, methods_that_ran


def figure(series: dict[str, pd.DataFrame], axis: str, label: str) -> Figure:
    """A row of panels for each series, by title: time on the left and error on the right."""
    result, grid = style.panels(len(series), 2)
    for (times, errors), (title, rows) in zip(grid, series.items(), strict=True):
        style.sweep(times, rows, axis, label)
        style.sweep(errors, rows, axis, label, "error_p99", "p99 error of the log-density")
        times.set_title(title, loc="left")
    return result


def by_dimension(rows: pd.DataFrame) -> dict[int, pd.DataFrame]:
    """The rows of each d, the highest first."""
    return {d: rows[rows["d"] == d] for d in sorted(set(rows["d"]), reverse=True)}


def table(rows: pd.DataFrame, axes: list[str], memory: bool = True) -> pd.DataFrame:
    """A line for each point: each method's time, then errors, memory and launches if measured."""
    methods = methods_that_ran(rows)
    lines = []
    for values, point in rows.groupby(axes, sort=False):
        line = {
            axis: f"{v:,}" if pd.api.types.is_integer(v) else v
            for axis, v in zip(axes, values, strict=True)
        }
        line |= {method: text.time_cell(point, method) for method in methods}
        if own := find(point, OURS):
            if "error_p99" in rows:
                line["our p99 error"] = text.error(own.error_p99)
            if memory and pd.notna(own.peak_bytes):
                line["our memory"] = text.megabytes(own.peak_bytes)
        if "metric_launches" in rows:
            counts = point.set_index("method")["metric_launches"].reindex(methods)
            line["launches"] = ", ".join(text.NOTHING if pd.isna(n) else f"{n:.0f}" for n in counts)
        lines.append(line)
    return pd.DataFrame(lines).fillna(text.NOTHING)
