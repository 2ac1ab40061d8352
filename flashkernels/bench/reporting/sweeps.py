"""Tables and figures that suit any study."""

import math
import textwrap
from collections.abc import Collection
from typing import Any

import pandas as pd
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogFormatter

from flashkernels.bench import records, results, style, text
from flashkernels.bench.rates import with_rates
from flashkernels.bench.results import find, leader, methods_that_ran

_MOST_PANELS = 6
_NARROWEST_PANEL = 1.4  # in inches
_CHARACTERS_PER_INCH = 15  # of a title or a point's name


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
        line = dict(zip(axes, map(axis_cell, values), strict=True))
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
    lines, time, has_peers = [], text.time_name(rows), rows["method"].nunique() > 1
    for _, point in rows.groupby(results.points(rows), sort=False):
        # An axis may have the name of another column, so its own gets a space that no format shows.
        place = {f"{x} ": axis_cell(y) for x, y in records.axes(results.settings(point)).items()}
        for row in point.itertuples():
            ran, first = row.status == "ok", leader(point)
            line = place | {"method": row.method}
            line[time] = text.time(row) if ran else row.status.replace("_", " ")
            if has_peers:
                is_raced = ran and row.method != first
                line[f"over {first}"] = text.multiple(point, row.method) if is_raced else None
            if ran and rates:
                line |= _rates(row)
            if ran and "error_max" in rows:
                line["worst error"] = text.error(row.error_max)
            if ran and "error_share" in rows:
                line["share wrong"] = text.percent(row.error_share)
            if pd.notna(excess := getattr(row, "error_contract", math.nan)):
                line["contract"] = "within" if excess <= 1 else "OUTSIDE"
            lines.append(line)
    return pd.DataFrame(lines).fillna(text.NOTHING).rename(columns=str.rstrip)


def axis_cell(value: Any) -> Any:
    """An axis's value, as a table shows it."""
    return f"{value:,}" if pd.api.types.is_integer(value) else value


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
    if not (series := panels(rows, fixed, last)):
        return _by_point(rows, columns, show)

    count = len(series) * len(columns)
    across = min(3 if len(columns) == 3 else min(count, 2), int(style.WIDTH / _NARROWEST_PANEL))
    down = -(-count // across)
    height = max(1.7, (2.3 if len(columns) == 1 else 1.7) * style.shrinkage())
    figure, part = _figure(rows, down * height, show)
    grid = part.subplots(down, across, squeeze=False).flat
    for title, own in series:
        for column in columns:
            style.sweep(axes := next(grid), own, last, last, column)
            axes.tick_params("x", labelrotation=90 * (across * own[last].nunique() > 14))
            if column == "time_ms":
                room = style.WIDTH / across - 0.2
                parts = title.split(", ") if "\n" in wrapped(title, room) else [title]
                lines = "\n".join(wrapped(part, room) for part in parts)
                axes.set_title(lines, loc="left", parse_math=False)
    for spare in grid:
        spare.remove()
    return figure


def panels(
    rows: pd.DataFrame, fixed: list[str], last: str, run: str | None = None
) -> list[tuple[str, pd.DataFrame]]:
    """The title and the rows of each, or none if lines along the last axis would not suit.

    If the rows are of several runs, `run` is the column that tells them apart.
    """

    def has_a_line(own: pd.DataFrame) -> bool:
        return (own.groupby(run)[last].nunique().max() if run else own[last].nunique()) > 1

    series = list(rows.groupby(fixed, sort=False, dropna=False)) if fixed else [((), rows)]
    is_size = pd.api.types.is_integer_dtype(rows[last]) and (rows[last] > 0).all()
    if not is_size or len(series) > _MOST_PANELS or not all(has_a_line(x) for _, x in series):
        return []
    return [(text.point(dict(zip(fixed, values, strict=True))), own) for values, own in series]


def wrapped(words: str, inches: float) -> str:
    """A point's name or a title, in lines of about this width."""
    return textwrap.fill(words, int(_CHARACTERS_PER_INCH * inches))


def _figure(rows: pd.DataFrame, height: float, show: Collection[str]) -> tuple[Figure, SubFigure]:
    """A figure with any roofline drawn, and the part of it that is left, of this height."""
    heights = [height, *[2.4 * style.shrinkage()] * ("roofline" in show)]
    figure = Figure(figsize=(style.WIDTH, 0.6 + sum(heights)), layout="constrained")
    top, *below = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).flat
    for part in below:
        style.roofline(part.subplots(), rows)
    return figure, top


def _by_point(rows: pd.DataFrame, columns: list[str], show: Collection[str]) -> Figure:
    """A panel for each column. The points' names take at most half of the width."""
    places, labels = pd.factorize(results.points(rows))
    names = [wrapped(x, style.WIDTH / 2) for x in labels]
    line = max(0.25, 0.17 * max(name.count("\n") + 1 for name in names))
    across = min(len(columns), max(1, int(style.WIDTH / _NARROWEST_PANEL - 0.5)))
    down = -(-len(columns) // across)
    figure, part = _figure(rows, down * (0.8 + line * len(names)), show)
    grid = part.subplots(down, across, sharey=True, squeeze=False)
    for axes, column in zip(grid.flat, columns, strict=False):
        style.draw(axes, rows.assign(place=places), column, "place", linestyle="")
        style.measure_axis(axes.xaxis, rows, column)
        if axes.get_xscale() == "log":  # labels such as 3 x 10^1 would run into each other
            axes.xaxis.set_minor_formatter(LogFormatter())
    for spare in grid.flat[len(columns) :]:
        spare.remove()
    for axes in grid[:, 0]:
        style.name_points(axes, names)
    return figure
