"""The look of every figure: one colour and marker for each method."""

import colorsys
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.text import Text
from matplotlib.ticker import NullFormatter, NullLocator, PercentFormatter

from flashkernels.bench import labels, margins, text
from flashkernels.bench.layout import Layout
from flashkernels.bench.rates import with_rates
from flashkernels.bench.results import leader, methods_that_ran, ours, require_one_point, speedup
from flashkernels.bench.study import StudyError

WIDTH = Layout.width  # of a figure, in inches, which `use` sets

_LARGEST_RATIO = 64  # on an axis of ratios, so that a factor of 2 stays visible
# Colour-blind safe: Okabe and Ito's palette, then Paul Tol's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#332288", "#999933", "#EE3377", "#44AA99"),
)
_MARKERS = "oDvXs^P<>d"
_QUANTITIES = {
    "gbps": "GB/s",
    "tflops": "TFLOP/s",
    "host_share": "host's share",
    "device_ms": "device time (ms)",
    "wall_ms": "wall time (ms)",
}
_CEILINGS = {"ceiling_tflops": ("float32", "-"), "ceiling_half_tflops": ("float16", "--")}

_layout = Layout()
_fixed: dict[str, tuple[str, str]] = {}
_chosen: dict[str, tuple[str, str]] = {}  # for the present figure
_in_front: set[str] = set()

sns.set_theme(
    context="paper",
    style="whitegrid",
    font=Layout.font,
    rc={
        **dict.fromkeys(["font.size", "axes.labelsize", "legend.fontsize"], 8),
        **dict.fromkeys(["xtick.labelsize", "ytick.labelsize"], 7.5),
        "axes.titlesize": 8.5,
        "axes.edgecolor": "#888888",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#E8E8E8",
        "legend.frameon": False,
        "lines.markersize": 4.5,
        "pdf.fonttype": 42,
        "savefig.dpi": 180,
        "text.hinting": "no_hinting",  # so that text is as wide in a PDF as it was laid out
    },
)


def use(layout: Layout) -> None:
    """Give the figures that follow this width, font and footer."""
    global WIDTH, _layout
    if layout.font != _layout.font:
        try:
            findfont(FontProperties(family=[layout.font]), fallback_to_default=False)
        except ValueError:
            raise StudyError(
                f"conf/project.yaml asks for the font {layout.font!r}, which Matplotlib cannot "
                "find. Every machine has DejaVu Sans, DejaVu Serif and STIXGeneral"
            ) from None
        # The default font supplies the characters that another lacks.
        mpl.rcParams["font.family"] = list(dict.fromkeys([layout.font, Layout.font]))
    WIDTH, _layout = layout.width, layout


def shrinkage() -> float:
    """By how much to scale a panel's height, so that it keeps its shape in a narrow figure."""
    return min(1, max(0.6, WIDTH / Layout.width))


def fix_looks(looks: Mapping[str, tuple[str, str]]) -> None:
    """Give these methods a colour and a marker, for every figure."""
    _fixed.update(looks)


def begin(rows: pd.DataFrame) -> None:
    """Start on a figure of these rows. Each method with no fixed look gets a colour of its own."""
    _chosen.clear()
    _chosen.update({name: _fixed[name] for name in rows["method"] if name in _fixed})
    _in_front.clear()
    _in_front.update(ours(rows)["method"])
    for method in rows["method"].unique():
        look(method)


def look(method: str) -> dict[str, Any]:
    """Keywords for `plot` and `errorbar`."""
    if method not in _chosen:
        taken = {colour for colour, _ in _chosen.values()}
        free = next(colour for colour in _endless_colours() if colour not in taken)
        _chosen[method] = _fixed.get(method, (free, _MARKERS[len(_chosen) % len(_MARKERS)]))
    colour, marker = _chosen[method]
    # A legend leaves out a label that starts with an underscore.
    label = f" {method}" if method.startswith("_") else method
    return {"color": colour, "marker": marker, "label": label, "zorder": 3 + (method in _in_front)}


def _endless_colours() -> Iterator[str]:
    yield from _COLOURS
    for step in itertools.count():  # hues a golden angle apart
        yield to_hex(colorsys.hsv_to_rgb(step * 0.618034 % 1, 0.8, 0.7))


def panels(rows: int, columns: int, height: float = 2.3, **shared: Any) -> tuple[Figure, Any]:
    """A figure of the project's width, and its (rows, columns) axes."""
    figure = Figure(figsize=(WIDTH, 0.6 + rows * height * shrinkage()), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def time_bars(rows: pd.DataFrame) -> list[Any]:
    """The interval of each time, as `errorbar` takes it."""
    return [
        (rows["time_ms"] - rows["time_ms_lo"]).fillna(0),
        (rows["time_ms_hi"] - rows["time_ms"]).fillna(0),
    ]


def mark(
    axes: Axes, xs: Iterable[Any], ys: Iterable[Any], marks: Iterable[str], colour: str = "black"
) -> None:
    """Write each point's `text.marks` at its upper right. `finish` adds their key."""
    for x, y, own in zip(xs, ys, marks, strict=True):
        if own and pd.notna(x) and pd.notna(y):
            axes.annotate(
                own, (x, y), (2.5, 2), textcoords="offset points", color=colour, size=7, zorder=5,
                in_layout=False,
            )  # fmt: skip


def draw(
    axes: Axes, rows: pd.DataFrame, x: str, y: str, marks: str | None = None, **keywords: Any
) -> None:
    """One column against another, for each method. Times have their intervals.

    Each point has its row's marks, or those in the column `marks`. The keywords are `errorbar`'s.
    """
    found = np.array(text.marks_of_each(rows) if marks is None else rows[marks], object)
    if marks is None and "time_ms" not in (x, y) and any(n.startswith("error_") for n in (x, y)):
        found[:] = [text.WRONG * (text.WRONG in own) for own in found]  # the others are of times
    for method in methods_that_ran(rows):
        own = rows[is_own := (rows["method"] == method).to_numpy()]
        x_bars, y_bars = (time_bars(own) if name == "time_ms" else None for name in (x, y))
        chosen = look(method) | keywords
        axes.errorbar(own[x], own[y], y_bars, x_bars, **chosen)  # with a gap where a value is null
        mark(axes, own[x], own[y], found[is_own], chosen["color"])


def sweep(
    axes: Axes,
    rows: pd.DataFrame,
    axis: str,
    label: str,
    column: str = "time_ms",
    quantity: str | None = None,
    marks: str | None = None,
) -> None:
    """A column against a sweep axis, as `draw` shows it, on log scales.

    Besides the rows' own, the column may be `gbps`, `tflops` or `host_share`. A share, and a count
    of launches or waits, has a linear scale. The rows at each value of the axis must be one point.
    """
    for _, point in rows.groupby(axis):
        require_one_point(point)
    rows = rows if column in rows else with_rates(rows)
    draw(axes, rows, axis, column, marks)
    axes.set(xscale="log", xlabel=label)
    measure_axis(axes.yaxis, rows, column, quantity)
    ticks(axes, sorted(set(rows[axis])))


def measure_axis(axis: Axis, rows: pd.DataFrame, column: str, quantity: str | None = None) -> None:
    """The scale and the label that suit a column, once it has been drawn."""
    name = "x" if axis is axis.axes.xaxis else "y"
    known = _QUANTITIES | {"time_ms": f"{text.time_name(rows)} (ms)"}
    axis.set_label_text(known.get(column, column) if quantity is None else quantity)
    if column == "host_share":
        axis.axes.set(**{f"{name}lim": (-0.05, 1.05)})
        axis.set_major_formatter(PercentFormatter(1))
    elif column not in ("launches", "waits") and rows[column].astype(float).gt(0).any():
        axis.axes.set(**{f"{name}scale": "log"})


def speedups(axes: Axes, rows: pd.DataFrame, axis: str, label: str, named: bool = False) -> None:
    """Each method's time over the leader's, against a sweep axis. Above 1, the leader is faster.

    If `named`, the lines have their names at their ends, and are left out of the legend.
    """
    points, first, ends, values = dict(list(rows.groupby(axis))), leader(rows), [], [1.0]
    for method in methods_that_ran(rows):
        found = {x: r for x, point in points.items() if (r := speedup(point, method, first))}
        triples = np.array([[r.value, r.low or r.value, r.high or r.value] for r in found.values()])
        if not found:
            continue
        middle, low, high = triples.clip(1 / _LARGEST_RATIO, _LARGEST_RATIO).T
        own = look(method)
        if named:
            del own["label"]
        axes.errorbar(list(found), middle, [middle - low, high - middle], **own)
        marks = [text.ratio_marks(points[x], method, first) for x in found]
        mark(axes, found, middle, marks, own["color"])
        ends.append(labels.Named(0, middle[-1], method, own["color"]))
        values += list(middle)
    axes.set(xscale="log", xlabel=label, ylabel=f"{text.time_name(rows)} over ours")
    ticks(axes, sorted(points))
    ratio_axis(axes.yaxis, min(*values, 0.8) / 1.2, max(*values, 2) * 1.2, _LARGEST_RATIO)
    if named:
        labels.at_line_ends(axes, ends)


def speedups_by_point(axes: Axes, points: Sequence[tuple[str, pd.DataFrame]]) -> None:
    """The same along the x axis, with a line of the y axis for each label and its point."""
    rows = pd.concat(point for _, point in points)
    first = leader(rows)
    for method in (name for name in methods_that_ran(rows) if name != first):
        own = look(method)
        for place, (_, point) in enumerate(points):
            if ratio := speedup(point, method, first):
                value, low, high = (x or ratio.value for x in ratio)
                axes.errorbar(value, place, xerr=[[value - low], [high - value]], ls="", **own)
                mark(axes, [value], [place], [text.ratio_marks(point, method, first)], own["color"])
    axes.axvline(1, color=look(first)["color"], linewidth=1)
    axes.set(xscale="log", xlabel=f"{text.time_name(rows)} over ours (above 1, ours is faster)")
    ratio_axis(axes.xaxis, *axes.get_xlim())
    name_points(axes, [label for label, _ in points])


def name_points(axes: Axes, names: Sequence[str]) -> None:
    """Label the places 0, 1, 2 and so on of the y axis, from the top."""
    axes.set_yticks(range(len(names)), names, size=7, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.7)


def roofline(axes: Axes, rows: pd.DataFrame) -> None:
    """Each row's TFLOP/s against its operations per byte, under its device's measured ceilings."""
    best = rows.reindex(columns=["ceiling_gbps", *_CEILINGS]).astype(float).max()
    if best[["ceiling_gbps", "ceiling_tflops"]].isna().any():
        raise StudyError(
            "a roofline needs the columns ceiling_gbps and ceiling_tflops, which are empty in "
            "these results, as in all that were recorded before format 3. Measure the study "
            "again, or leave the roofline out"
        )
    if len(devices := rows["device_name"].unique()) > 1:
        raise StudyError(f"a roofline is of one device: select {' or '.join(devices)}")
    rows = with_rates(rows).dropna(subset=["gbps", "tflops"])
    if rows.empty:
        raise StudyError("a roofline needs times, and a Case with operations and bytes above 0")
    rows = rows.assign(intensity=rows["operations"] / rows["bytes"])
    draw(axes, rows, "intensity", "tflops", linestyle="")

    slope, peaks = best["ceiling_gbps"] / 1e3, best[list(_CEILINGS)].dropna()  # in TB/s and TFLOP/s
    corners = [*rows["intensity"], *peaks / slope]
    left, right = min(corners) / 4, max(corners) * 4
    for column, peak in peaks.items():
        kind, line = _CEILINGS[str(column)]
        roof = [left, peak / slope, right], [left * slope, peak, peak]
        axes.plot(*roof, line, color="#555555", linewidth=1)
        axes.annotate(
            f"{kind} product, {text.digits(peak)} TFLOP/s", (right, peak), (0, 3),
            textcoords="offset points", ha="right", color="#555555", size=7,
        )  # fmt: skip
    axes.set(xscale="log", yscale="log", xlim=(left, right))
    axes.set_ylim(top=2 * axes.get_ylim()[1])  # room for the highest ceiling's name
    axes.set(xlabel="operations per byte", ylabel="TFLOP/s")
    copy = text.digits(best["ceiling_gbps"])
    axes.set_title(f"Roofline: the slope is a large copy's {copy} GB/s", loc="left", wrap=True)


def ratio_axis(axis: Axis, low: float, high: float, cut_off: float = math.inf) -> None:
    """A log scale with ticks such as 1, 2 and 4 times. No value is drawn above `cut_off`."""
    octaves = math.log2(high / low)
    steps = {2: 8 if axis is axis.axes.yaxis else 5, 4: 11, 10: 14}  # with their most octaves
    base = next((step for step, most in steps.items() if octaves <= most), 100)
    powers = range(math.ceil(math.log(low, base)), math.floor(math.log(high, base)) + 1)
    name = "x" if axis is axis.axes.xaxis else "y"
    axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    names = [f"{'≥' * (base**x >= cut_off)}{base**x:,g}{text.TIMES}" for x in powers]
    axis.set_ticks([float(base) ** x for x in powers], names)
    axis.set_minor_locator(NullLocator())
    axis.set_gid("ratio")


def ratio_map(
    axes: Axes, ratios: pd.DataFrame, colours: str = "vlag_r", marks: pd.DataFrame | None = None
) -> None:
    """A heat map of ratios, by default blue above 1 and red below, with the first row lowest.

    `marks` has each cell's `text.ratio_marks`.
    """
    cells = ratios.map(lambda x: "" if pd.isna(x) else text.digits(x) + text.TIMES)
    if marks is not None:
        cells += marks.reindex_like(cells).fillna("")
    sns.heatmap(
        ratios.rename(index=_short, columns=_short),
        annot=cells.to_numpy(), fmt="", annot_kws={"size": 7.5},
        cmap=colours, norm=LogNorm(1 / 8, 8), cbar=False, linewidths=1, ax=axes,
    )  # fmt: skip
    axes.set_ylim(0, len(ratios))
    axes.tick_params(labelrotation=0)
    axes.grid(visible=False)


def ticks(axes: Axes, values: Sequence[int]) -> None:
    """Label exactly these sizes on the x axis."""
    axes.set_xticks(values, [_short(value) for value in values])
    axes.xaxis.set_minor_locator(NullLocator())


def finish(figure: Figure, note: str, warnings: str | None = None) -> None:
    """Settle the log axes, and add one legend, the marks' key, and a note on the results.

    `warnings` is the part of the note that a short footer keeps. By default that is all of it.
    """
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        if axes.get_yscale() == "log" and axes.yaxis.get_gid() != "ratio":
            _show_two_powers_of_ten(axes)
        handles, names = axes.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    if entries:
        margins.add_legend(figure, entries)
    if _layout.footer == "warnings" and warnings is not None:
        note = warnings
    written = [x.get_text() for x in figure.findobj(Text)]
    note = "; ".join(filter(None, [note, *text.key(written, note)]))
    if note and _layout.footer != "none":
        margins.add_footer(figure, note)
    if figure.get_figwidth() < Layout.width:
        margins.make_room(figure)


def _show_two_powers_of_ten(axes: Axes) -> None:
    """A shorter axis would have no labels to read it by, and make small gaps look large."""
    low, high = map(math.log10, axes.get_ylim())
    if math.floor(high) - math.ceil(low) < 1:
        power = math.floor((low + high) / 2)
        axes.set_ylim(10 ** min(low, power), 10 ** max(high, power + 1))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _short(size: int) -> str:
    for power, suffix in ((20, "M"), (10, "K")):
        if size > 1024 and size % (1 << power) == 0:
            return f"{size >> power}{suffix}"
    return f"{size:,}" if size > 9999 else str(size)
