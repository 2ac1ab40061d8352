"""Tables and figures that suit any study."""

import math
from collections.abc import Collection
from typing import Any

import pandas as pd
from matplotlib.figure import Figure, SubFigure

from flashkernels.bench import results, style, text
from flashkernels.bench.rates import with_rates
from flashkernels.bench.results import find, leader, methods_that_ran

_MOST_PANELS = 6


def sweep_table(
    rows: pd.DataFrame,
    axes: list[str],
    memory: bool = True,
    rates: bool = False,
    launches: bool = False,
) -> pd.DataFrame:
    """A line for each point: each method's time, then the leader's error and memory if measured.

    Args:
        rows: A study's.
        axes: The columns that tell its points apart.
        memory: Whether to show the leader's.
        rates: Whether to add the leader's GB/s and TFLOP/s, and on a GPU its device time, the
            host's share of its time, and its launches and waits.
        launches: Whether to add every method's on a GPU, in one column.
    """
    methods = methods_that_ran(rows)
    rows = with_rates(rows) if rates else rows
    lines = []
    for values, point in rows.groupby(axes, sort=False):
        results.require_one_point(point)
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
            if rates:
                line |= {f"our {name}": cell for name, cell in _rates(own).items()}
        if launches and rows["launches"].notna().any():
            counts = [row.launches if (row := find(point, x)) else math.nan for x in methods]
            line["launches"] = ", ".join(map(text.count, counts))
        lines.append(line)
    return pd.DataFrame(lines).fillna(text.NOTHING)


def table_of_rows(rows: pd.DataFrame, rates: bool = False) -> pd.DataFrame:
    """A line for each point and method: its time, its ratio to the leader's, and its errors."""
    rows = with_rates(rows) if rates else rows
    lines, time = [], text.time_name(rows)
    for label, point in rows.groupby(results.points(rows), sort=False):
        for row in point.itertuples():
            ran, first = row.status == "ok", leader(point)
            line = {"point": label, "method": row.method}
            line[time] = text.time(row) if ran else row.status.replace("_", " ")
            if ran and row.method != first:
                line[f"over {first}"] = text.multiple(point, row.method)
            if ran and rates:
                line |= _rates(row)
            if ran and "error_max" in rows:
                line["worst error"] = text.error(row.error_max)
            if ran and "error_share" in rows:
                line["share wrong"] = text.percent(row.error_share)
            if pd.notna(excess := getattr(row, "error_contract", math.nan)):
                line["contract"] = "within" if excess <= 1 else "OUTSIDE"
            lines.append(line)
    return pd.DataFrame(lines).fillna(text.NOTHING)


def _rates(row: Any) -> dict[str, str]:
    """The cells that a row of `with_rates` has values for."""
    marks = text.marks(row)
    # The time that is not the study's timer.
    other = ("wall time", row.wall_ms) if row.timer == "device" else ("device time", row.device_ms)
    cells = [
        ("GB/s", row.gbps, text.digits, marks),
        ("TFLOP/s", row.tflops, text.digits, marks),
        (*other, text.duration, marks),
        ("host's share", row.host_share, text.percent, marks),
        ("launches", row.launches, text.count, ""),
        ("waits", row.waits, text.count, ""),
    ]
    return {name: words(value) + own for name, value, words, own in cells if pd.notna(value)}


def figure_of_times(rows: pd.DataFrame, show: Collection[str] = ()) -> Figure:
    """Against the last axis if that makes a few lines, and otherwise point by point.

    `show` may hold "rates", for panels beside each of the times, and "roofline", for one below.
    """
    columns = ["time_ms"]
    if "rates" in show:
        rows = with_rates(rows)
        columns += [name for name in ("gbps", "tflops", "host_share") if rows[name].notna().any()]
    *fixed, last = results.axes(rows)
    series = list(rows.groupby(fixed, sort=False)) if fixed else [((), rows)]
    is_size = pd.api.types.is_integer_dtype(rows[last]) and (rows[last] > 0).all()
    if not is_size or len(series) > _MOST_PANELS or min(x[last].nunique() for _, x in series) < 2:
        figure, part = _figure(rows, 0.8 + 0.25 * results.points(rows).nunique(), show)
        _by_point(part, rows, columns)
        return figure

    count = len(series) * len(columns)
    across = 3 if len(columns) == 3 else min(count, 2)
    down = -(-count // across)
    figure, part = _figure(rows, down * (2.3 if len(columns) == 1 else 1.7), show)
    grid = part.subplots(down, across, squeeze=False).flat
    for values, own in series:
        for column in columns:
            style.sweep(axes := next(grid), own, last, last, column)
            axes.tick_params("x", labelrotation=90 * (across * own[last].nunique() > 14))
            if column == "time_ms":
                title = text.point(dict(zip(fixed, values, strict=True)))
                axes.set_title(title, loc="left", parse_math=False)
    for spare in grid:
        spare.remove()
    return figure


def _figure(rows: pd.DataFrame, height: float, show: Collection[str]) -> tuple[Figure, SubFigure]:
    """A figure with any roofline drawn, and the part of it that is left, of this height."""
    heights = [height, *[2.4] * ("roofline" in show)]
    figure = Figure(figsize=(style.WIDTH, 0.6 + sum(heights)), layout="constrained")
    top, *below = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).flat
    for part in below:
        style.roofline(part.subplots(), rows)
    return figure, top


def _by_point(part: SubFigure, rows: pd.DataFrame, columns: list[str]) -> None:
    places, labels = pd.factorize(results.points(rows))
    (grid,) = part.subplots(1, len(columns), sharey=True, squeeze=False)
    for axes, column in zip(grid, columns, strict=True):
        style.draw(axes, rows.assign(place=places), column, "place", linestyle="")
        style.measure_axis(axes.xaxis, rows, column)
    style.name_points(grid[0], list(labels))
