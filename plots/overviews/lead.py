"""Every family's speed against its error, beside the peers, at the points of the headlines."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flashkernels.bench import Report, labels, style, text
from flashkernels.bench.results import find, speedup, timed
from plots import BUILD, NEW_MATCHER, OURS
from plots._comparing import our_peers, peers
from plots.overviews import _points
from plots.overviews._findings import findings
from plots.overviews._points import Run

_LEAST_ERROR, _LARGEST_ERROR = 1e-7, 1.0  # those of a log-density that the axis shows
_LARGEST_RATIO = 256  # a slower peer is drawn here, so that a factor of 2 stays visible
_WRITTEN = "*"  # after the name of a peer that we wrote
_ACROSS = {True: 3, False: 4}  # the panels in a row, by whether they show errors
_HEIGHTS = {True: 1.55, False: 1.12}  # in inches


class Panel(NamedTuple):
    title: str  # with the point's axes in braces
    point: pd.DataFrame
    ours: str = OURS
    error: str | None = None  # the column, unless the methods agree to within rounding


def panels(run: Run) -> list[Panel]:
    """Those that the run has."""
    density, search = "SD-KDE, d = {d}\n{n:,} samples", "{k} nearest, d = {d}\n{n:,} points"
    wanted = [
        Panel(density, _points.sd_kde(run), error="error_p99"),
        Panel(density, _points.sd_kde_in_many_dimensions(run), error="error_p99"),
        Panel("KDE of towns, d = {d}\n{n:,} samples", _points.towns(run), error="error_p99"),
        Panel(search, _points.search(run), error="error_share"),
        Panel(search, _points.cloud(run), error="error_share"),
        Panel(
            "Dictionary matching\n{voxels:,} voxels",
            _points.matching(run),
            NEW_MATCHER,
            "error_share",
        ),
        Panel("A new trace's columns", _points.gkr(run), f"{OURS}, new trace"),
        Panel("A LogUp proof", _points.logup(run)),
        Panel("{keys:,} jagged features", _points.to_dict(run, "all")),
        Panel("A DLRM's training step", _points.bags(run, "training")),
    ]
    return [panel for panel in wanted if find(panel.point, panel.ours)]


def report(run: Run) -> Report:
    shown, rows = panels(run), []
    for has_errors, across in _ACROSS.items():
        own = [panel for panel in shown if bool(panel.error) == has_errors]
        rows += [own[start : start + across] for start in range(0, len(own), across)]
    heights = [_HEIGHTS[bool(row[0].error)] for row in rows] or [0.5]
    figure = Figure(figsize=(style.WIDTH, 0.25 + sum(heights)), layout="constrained")
    strips = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).flat
    named, lines = [], []
    for strip, row in zip(strips, rows, strict=False):
        for axes, panel in zip(strip.subplots(1, len(row), squeeze=False).flat, row, strict=True):
            named.append((axes, _draw(axes, panel)))
            lines += _lines(panel)
        if row is rows[-1] and any(_WRITTEN in x.name for _, places in named for x in places):
            strip.supxlabel(f"{_WRITTEN} a peer that we wrote", x=0.995, ha="right", size=7)
    if not shown:
        figure.text(0.5, 0.6, "This run has none of this figure's studies.", ha="center")
    figure.draw_without_rendering()
    for axes, places in named:
        labels.beside_points(axes, places)
    return Report(figure, pd.DataFrame(lines, columns=["problem", "method", "time"]), findings(run))


def _methods(panel: Panel) -> list[Any]:
    return [find(panel.point, name) for name in (panel.ours, *timed(peers(panel.point))["method"])]


def _draw(axes: Axes, panel: Panel) -> list[labels.Named]:
    places = []
    for row in _methods(panel):
        is_ours = row.method == panel.ours
        ratio = speedup(panel.point, row.method, panel.ours)
        assert ratio is not None
        look = style.look(OURS if is_ours else row.method)
        if panel.error == "error_p99":
            error = np.clip(row.error_p99, _LEAST_ERROR, _LARGEST_ERROR)
        else:
            error = 100 * row.error_share if panel.error else 0
        x = min(ratio.value, _LARGEST_RATIO)
        look.update(label=None, markersize=7 if is_ours else 5)
        axes.plot(x, error, **look)
        marks = text.ratio_marks(panel.point, row.method, panel.ours)
        name = f"{'ours' if is_ours else _name(row.method)} {marks}".strip()
        places.append(labels.Named(x, error, name, look["color"]))

    _ratio_axis(axes, [place.x for place in places])
    own = text.time(find(panel.point, panel.ours))
    build = find(panel.point, BUILD)
    own += f"\n(build: {text.time(build)})" if build else ""
    axes.set_xlabel(f"{text.time_name(panel.point)} over our {own}", size=7)
    axes.set_title(panel.title.format(**panel.point.iloc[0]), loc="left")
    axes.tick_params(length=0, pad=2)
    if panel.error == "error_p99":
        axes.set(yscale="log", ylabel="log-density error", ylim=(_LEAST_ERROR / 3, 3))
    elif panel.error:
        axes.set_yscale("symlog", linthresh=0.01)
        axes.set_yticks([0, 0.01, 1, 100], ["0", "0.01", "1", "100"])
        axes.set(ylabel="wrong answers (%)", ylim=(-0.012, 400))
        axes.minorticks_off()
    else:
        axes.set(yticks=[], ylim=(-1, 1))
        axes.spines["left"].set_visible(False)
    return places


def _ratio_axis(axes: Axes, ratios: list[float]) -> None:
    """If a peer is faster, with a tick under 1 to read it by."""
    high = max(ratios) * 1.6
    style.ratio_axis(axes.xaxis, min(ratios) / 1.6, high, _LARGEST_RATIO)
    first, *others = axes.get_xticks()
    if min(ratios) < 1 <= first:
        step = others[0] if others else 2
        style.ratio_axis(axes.xaxis, 1 / (1.2 * step), high, _LARGEST_RATIO)


def _name(method: str) -> str:
    return method + _WRITTEN * (method in our_peers())


def _lines(panel: Panel) -> list[tuple[str, str, str]]:
    problem = panel.title.format(**panel.point.iloc[0])
    return [
        (problem, row.method + " (our program)" * (row.method in our_peers()), text.time(row))
        for row in _methods(panel)
    ]
