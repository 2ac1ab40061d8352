"""The look of every figure: one colour and marker for each method."""

import colorsys
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator

from flashkernels.bench.results import methods_that_ran, ours

# Colour-blind safe: Okabe and Ito's palette, then Paul Tol's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#332288", "#999933", "#EE3377", "#44AA99"),
)
_MARKERS = "oDvXs^P<>d"

_fixed: dict[str, tuple[str, str]] = {}
_chosen: dict[str, tuple[str, str]] = {}  # for the present figure
_in_front: set[str] = set()

mpl.rcParams.update(
    {
        "font.size": 8,
        "axes.titlesize": 8.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#E4E4E4",
        "legend.frameon": False,
        "lines.linewidth": 1.2,
        "lines.markersize": 4.5,
        "pdf.fonttype": 42,
        "savefig.dpi": 180,
    }
)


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
    """A figure as wide as the paper's text, and its (rows, columns) axes."""
    figure = Figure(figsize=(6.6, 0.6 + rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def time_bars(rows: pd.DataFrame) -> list[Any]:
    """The interval of each time, as `errorbar` takes it."""
    return [
        (rows["time_ms"] - rows["time_ms_lo"]).fillna(0),
        (rows["time_ms_hi"] - rows["time_ms"]).fillna(0),
    ]


def sweep(
    axes: Axes,
    rows: pd.DataFrame,
    axis: str,
    label: str,
    column: str = "time_ms",
    quantity: str = "time (ms)",
) -> None:
    """A column against a sweep axis, on log scales, for each method. Times have their intervals."""
    for method in methods_that_ran(rows):
        own = rows[rows["method"] == method]  # points without a time stay in, as gaps in the line
        bars = time_bars(own) if column == "time_ms" else None
        axes.errorbar(own[axis], own[column], bars, **look(method))
    axes.set(xscale="log", yscale="log", xlabel=label, ylabel=quantity)
    ticks(axes, sorted(set(rows[axis])))


def ticks(axes: Axes, values: Sequence[int]) -> None:
    """Label exactly these sizes on the x axis."""
    axes.set_xticks(values, [_short(value) for value in values])
    axes.xaxis.set_minor_locator(NullLocator())


def finish(figure: Figure, note: str) -> None:
    """Settle the log axes, and add one legend and a note on where the results came from."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        if axes.get_yscale() == "log":
            _show_two_powers_of_ten(axes)
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    columns = len(entries) if len(entries) <= 5 else 4 if len(entries) <= 8 else 3
    if entries:
        legend = figure.legend(
            entries.values(), entries.keys(), loc="outside upper center", ncols=columns
        )
        for label in legend.get_texts():
            label.set_parse_math(False)
    figure.supxlabel(note, x=0.995, ha="right", fontsize=7, color="#555555", parse_math=False)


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
