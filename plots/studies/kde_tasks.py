import pandas as pd

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import first_seed, methods_that_ran
from plots._comparing import finding

_MEASURES = {"time_ms": None, "error_max": "largest error"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    groups = rows.groupby(["task", "count", "d", "n"], sort=False)
    points, methods = {_label(*key): point for key, point in groups}, methods_that_ran(rows)
    figure, (grid,) = style.panels(1, 2, height=0.7 + 0.22 * len(points), sharey=True)
    shown = pd.concat(point.assign(place=place) for place, point in enumerate(points.values()))
    for axes, (column, label) in zip(grid, _MEASURES.items(), strict=True):
        style.draw(axes, shown, column, "place", linestyle="")
        style.measure_axis(axes.xaxis, rows, column, label)
        style.name_points(axes, list(points))
        axes.minorticks_off()
    lines = [
        {"task": label} | {name: text.time_cell(point, name) for name in methods}
        for label, point in points.items()
    ]
    return Report(figure, pd.DataFrame(lines), finding(rows))


def _label(task: str, count: int, d: int, n: int) -> str:
    what = f"{count:,} problems" if task == "batch" else f"regression, v = {count}"
    return f"{what}, n = {n:,}, d = {d}"
