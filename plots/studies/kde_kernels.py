import pandas as pd

from flashkernels.bench import Report, style, sweep_table, text
from flashkernels.bench.results import first_seed, methods_that_ran
from plots._comparing import finding

_ESTIMATOR, _PEER = "KernelDensity", "scikit-learn"


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows[rows["d"] == rows["d"].max()])
    rows = rows[rows["n"] == rows["n"].max()]
    work = f"n = {rows['n'].max():,}, d = {rows['d'].max()}"
    figure, ((axes,),) = style.panels(1, 1, 1.7)
    style.draw(axes, rows, "kernel", "time_ms", linestyle="")
    style.measure_axis(axes.yaxis, rows, "time_ms")
    axes.set_title(work, loc="left")

    points = rows.groupby("kernel", sort=False)
    table = sweep_table(rows, ["kernel"], memory=False)
    if _PEER in methods_that_ran(rows):
        table[f"{_PEER} over {_ESTIMATOR}"] = [
            text.multiple(p, _PEER, _ESTIMATOR) for _, p in points
        ]
    return Report(figure, table, finding(rows))
