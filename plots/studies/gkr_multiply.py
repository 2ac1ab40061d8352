import pandas as pd

from flashkernels.bench import Report, style, sweep_table
from flashkernels.bench.results import first_seed
from plots._comparing import finding


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    rows = rows.assign(elements=2 ** rows["log_elements"])
    figure, ((times, ratios),) = style.panels(1, 2, height=1.8)
    style.sweep(times, rows, "elements", "elements")
    style.speedups(ratios, rows, "elements", "elements")
    return Report(figure, sweep_table(rows, ["elements"], memory=False), finding(rows))
