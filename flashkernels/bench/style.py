"""The look of every figure: one colour and marker for each method."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator

from plots.results import OURS, methods_that_ran

# Okabe and Ito's colour-blind safe palette. Methods that share a colour differ in their markers.
_STYLES = {
    "flashkernels": ("#0072B2", "o"),
    "flashkernels float64": ("#0072B2", "s"),
    "flashkernels fast": ("#0072B2", "^"),
    "flashkernels from the host": ("#56B4E9", "o"),
    "flashkernels KDE": ("#56B4E9", "o"),
    "flashkernels SD-KDE": ("#0072B2", "o"),
    "flashkernels, unfused": ("#56B4E9", "s"),
    "flashkernels, forward": ("#56B4E9", "s"),
    "flashkernels, score pass": ("#56B4E9", "s"),
    "flashkernels, no tensor cores": ("#56B4E9", "s"),
    "flashkernels, exhaustive": ("#56B4E9", "s"),
    "torchsim groups": ("#000000", "^"),
    "KDEpy": ("#009E73", "v"),
    "flashkernels, one thread": ("#999999", "^"),
    "KernelDensity": ("#56B4E9", "s"),
    "KDE": ("#000000", "s"),
    "SD-KDE": ("#0072B2", "o"),
    "Laplace, fused": ("#D55E00", "D"),
    "Laplace, unfused": ("#E69F00", "+"),
    "flash-sd-kde, unfused": ("#E69F00", "d"),
    "torch, stored": ("#E69F00", "s"),
    "flash-sd-kde": ("#D55E00", "D"),
    "flash-sd-kde tuned": ("#E69F00", "d"),
    "PyKeOps": ("#009E73", "v"),
    "torch.compile": ("#56B4E9", "P"),
    "torch": ("#CC79A7", "X"),
    "torch max": ("#CC79A7", "X"),
    "torch float32": ("#CC79A7", "X"),
    "torch TF32": ("#E69F00", "p"),
    "torch bf16": ("#D55E00", "h"),
    "torch topk": ("#E69F00", "s"),
    "torchsim": ("#000000", "^"),
    "flash-kmeans": ("#D55E00", "D"),
    "flashkernels, 4 points": ("#56B4E9", "s"),
    "flashkernels, new trace": ("#999999", "^"),
    "flashkernels, no offsets": ("#56B4E9", "s"),
    "TorchRec": ("#D55E00", "D"),
    "TorchRec, no offsets": ("#E69F00", "d"),
    "plain read": ("#000000", "_"),
    "per-table dot": ("#009E73", "v"),
    "folding": ("#D55E00", "D"),
    "torch int64": ("#CC79A7", "X"),
    "scikit-learn": ("#000000", "*"),
    "LOF": ("#E69F00", "<"),
    "IsolationForest": ("#009E73", ">"),
}
_OTHER = ("#777777", ".")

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


def look(method: str) -> dict[str, Any]:
    """Keywords for `plot` and `errorbar`."""
    colour, marker = _STYLES.get(method, _OTHER)
    return {
        "color": colour,
        "marker": marker,
        "label": method,
        "zorder": 3 + method.startswith(OURS),
    }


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
