import pandas as pd

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import first_seed, methods_that_ran
from plots import OURS
from plots._comparing import finding

_ESTIMATORS = {"kde": "KDE", "sd_kde": "SD-KDE", "laplace": "Laplace"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    rows = rows.assign(estimator=rows["estimator"].map(_ESTIMATORS))
    name = rows.groupby("estimator")["n"].size().idxmax()
    dimensions = rows[rows["estimator"] == name].groupby("d")
    figure, grid = style.panels(2, len(dimensions), 1.6, sharey="row")
    for (times, errors), (d, own) in zip(grid.T, dimensions, strict=True):
        first = times is grid[0, 0]
        style.sweep(times, own, "n", "", quantity=f"{text.time_name(rows)} (ms)" * first)
        style.sweep(errors, own, "n", "samples and queries", "error_median", "median error" * first)
        times.set_title(f"{name}, d = {d}", loc="left")

    lines = []
    for (estimator, d, n), point in rows.groupby(["estimator", "d", "n"], sort=False):
        line = {"estimator": estimator, "d": d, "n": f"{n:,}"}
        line |= {method: text.time_cell(point, method) for method in methods_that_ran(rows)}
        found = point.set_index("method").reindex([OURS, "KDEpy"])
        line["our worst error"] = text.error(found.loc[OURS, "error_max"])
        line["KDEpy's median"] = text.error(found.loc["KDEpy", "error_median"])
        line["KDEpy's worst"] = text.error(found.loc["KDEpy", "error_max"])
        lines.append(line)

    return Report(figure, pd.DataFrame(lines), finding(rows))
