"""Every family's speed against its error, beside the peers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flashkernels.bench import Report, labels, style, text
from flashkernels.bench.results import find, speedup, timed
from plots import OURS
from plots._comparing import peers
from plots.overviews import _points
from plots.overviews._findings import findings
from plots.overviews._points import Run

_LEAST_ERROR, _LARGEST_ERROR = 1e-7, 1.0  # those of a log-density that the axis shows
_LARGEST_RATIO = 256  # a slower peer is drawn here, so that a factor of 2 stays visible


class _Panel(NamedTuple):
    title: str  # with the point's axes in braces
    point: pd.DataFrame
    ours: str
    error: str | None  # the column, unless every method is exact


def report(run: Run) -> Report:
    density, search = _points.sd_kde_with_most_peers(run), _points.search(run)
    volume, trace, batch = _points.matching(run), _points.gkr(run), _points.to_dict(run, "all")
    new_matcher, new_trace = f"{OURS}, new matcher", f"{OURS}, new trace"
    wanted = [
        _Panel("Density (SD-KDE)\n{n:,} samples, d = {d}", density, OURS, "error_p99"),
        _Panel("Dictionary matching\n{voxels:,} voxels", volume, new_matcher, "error_share"),
        _Panel("Search for the best {k}\n{n:,} points, d = {d}", search, OURS, "error_share"),
        _Panel("Columns of a new {layout} trace (all exact)", trace, new_trace, None),
        _Panel("Reading {keys:,} jagged features (all exact)", batch, OURS, None),
    ]
    panels = [panel for panel in wanted if find(panel.point, panel.ours)]
    rows = [[x for x in panels if x.error], [x for x in panels if not x.error]]
    heights = [height for height, row in zip((2.5, 1.2), rows, strict=True) if row] or [0.5]
    figure = Figure(figsize=(style.WIDTH, 0.2 + sum(heights)), layout="constrained")
    strips = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).flat
    named, lines = [], []
    for strip, row in zip(strips, filter(None, rows), strict=False):
        for axes, panel in zip(strip.subplots(1, len(row), squeeze=False).flat, row, strict=True):
            named.append((axes, _draw(axes, panel)))
            lines += _lines(panel)
    if not panels:
        figure.text(0.5, 0.6, "This run has none of this figure's studies.", ha="center")
    figure.draw_without_rendering()
    for axes, places in named:
        labels.beside_points(axes, places)
    return Report(figure, pd.DataFrame(lines, columns=["problem", "method", "time"]), findings(run))


def _methods(panel: _Panel) -> list[Any]:
    return [find(panel.point, name) for name in (panel.ours, *timed(peers(panel.point))["method"])]


def _draw(axes: Axes, panel: _Panel) -> list[labels.Named]:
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
        name = f"{'ours' if is_ours else row.method} {marks}".strip()
        places.append(labels.Named(x, error, name, look["color"]))

    ratios = [place.x for place in places]
    style.ratio_axis(axes.xaxis, min(ratios) / 1.6, max(ratios) * 1.6, _LARGEST_RATIO)
    own = text.time(find(panel.point, panel.ours))
    axes.set_xlabel(f"{text.time_name(panel.point)} over our {own}")
    axes.set_title(panel.title.format(**panel.point.iloc[0]), loc="left")
    if panel.error == "error_p99":
        axes.set(yscale="log", ylabel="error of the log-density", ylim=(_LEAST_ERROR / 3, 3))
    elif panel.error:
        top = max(*(place.y for place in places), 0.01)
        axes.set(ylabel="wrong answers (%)", ylim=(-0.12 * top, 1.25 * top))
    else:
        axes.set(yticks=[], ylim=(-1, 1))
        axes.spines["left"].set_visible(False)
    return places


def _lines(panel: _Panel) -> list[tuple[str, str, str]]:
    problem = panel.title.format(**panel.point.iloc[0])
    return [(problem, row.method, text.time(row)) for row in _methods(panel)]
