from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import find, first_seed, methods_that_ran, timed
from plots import OURS
from plots._comparing import finding

_AXES = ["samples", "d", "estimate", "queries", "h", "n"]
_ESTIMATES = {
    "epanechnikov": "Epanechnikov",
    "debias": "debiasing",
    "leave_one_out": "leave-one-out",
    "cv": "cross-validation",
}
_LEAST_ERROR, _WORST_ERROR, _LEAST_SHARE = 1e-12, 1e3, 1e-4  # the ends of the axes


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    points = {_label(*key): point for key, point in rows.groupby(_AXES, sort=False)}
    methods = methods_that_ran(rows)
    lines = [
        {"workload": label, "n": f"{point['n'].iloc[0]:,}"}
        | {name: text.time_cell(point, name) for name in methods}
        | {"pairs visited": text.percent(find(point, OURS).metric_visited)}
        for label, point in points.items()
    ]
    return Report(_figure(rows, points, methods), pd.DataFrame(lines), finding(rows))


def _figure(rows: pd.DataFrame, points: dict[str, pd.DataFrame], methods: list[str]) -> Figure:
    pictures = timed(rows).dropna(subset="metric_picture") if "metric_picture" in rows else rows[:0]
    heights = [0.7 + 0.15 * len(points), *[1.6] * bool(len(pictures))]
    figure = Figure(figsize=(style.WIDTH, 0.9 + sum(heights)), layout="constrained")
    top, *bottom = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).flat
    times, errors, shares = top.subplots(1, 3, sharey=True, width_ratios=[3, 2, 1.3])
    shown = pd.concat(point.assign(place=place) for place, point in enumerate(points.values()))
    offsets = dict(zip(methods, np.linspace(-0.25, 0.25, len(methods)), strict=True))
    shown = shown.assign(
        apart=shown["place"] + shown["method"].map(offsets),
        error_p99=shown["error_p99"].clip(_LEAST_ERROR, _WORST_ERROR),
    )
    style.draw(times, shown, "time_ms", "place", linestyle="", markersize=3.5)
    style.draw(errors, shown, "error_p99", "apart", linestyle="", markersize=3.5)
    for place, point in enumerate(points.values()):
        share = max(find(point, OURS).metric_visited, _LEAST_SHARE)
        shares.barh(place, share, 0.5, color=style.look(OURS)["color"])
    style.measure_axis(times.xaxis, rows, "time_ms")
    style.name_points(times, list(points))
    errors.set(xscale="log", xlabel="p99 error")
    errors.set_xticks([_LEAST_ERROR, 1e-3, _WORST_ERROR], ["≤1e-12", "1e-3", "≥1e3"])
    shares.set(xscale="log", xlabel="pairs visited", xlim=(_LEAST_SHARE, 2))
    shares.set_xticks([1e-2, 1], ["1%", "all"])
    for axes in (errors, shares):
        axes.minorticks_off()
    figure.set_layout_engine("constrained", w_pad=0.1)  # the long labels need the room
    for panel in bottom:
        _draw_cities(panel, pictures.drop_duplicates("method"))
    return figure


def _draw_cities(panel: Any, pictures: pd.DataFrame) -> None:
    """On a log scale of minus the log-density, which shows the oceans' tails too."""
    grid = panel.subplots(1, len(pictures), squeeze=False)[0]
    for axes, row in zip(grid, pictures.itertuples(), strict=True):
        values = np.asarray(row.metric_picture, float).reshape(-1, int(row.metric_picture_width))
        image = axes.imshow(
            (-values).clip(5), "magma_r", LogNorm(5, 1e5),
            origin="lower", extent=(-180, 180, -90, 90), interpolation="none",
        )  # fmt: skip
        image.cmap = image.cmap.with_extremes(bad="#BBBBBB")
        axes.set_title(f"The world's cities by {row.method}", loc="left")
        axes.set_axis_off()
    panel.colorbar(image, ax=grid, shrink=0.7, label="minus the log-density")


def _label(samples: str, d: int, estimate: str, queries: str, h: float, n: int) -> str:
    words = [
        samples.replace("cauchy", "Cauchy").replace("_", " "),
        f"d = {d}",
        _ESTIMATES.get(estimate),
    ]
    words.append(f"h = {h:g}" if samples == "embeddings" else f"n = {n >> 20}M" * (n > 1 << 21))
    return ", ".join(filter(None, [*words, "mesh" * ("x" in queries)]))
