import pandas as pd

from plots import text
from plots.report import Report
from plots.results import first_seed, timed
from plots.studies import _sweeps

_ESTIMATORS = {"kde": "KDE", "sd_kde": "SD-KDE"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    rows = rows.assign(estimator=rows["estimator"].map(_ESTIMATORS))
    series = {f"{name}, n = {n:,}": own for (name, n), own in rows.groupby(["estimator", "n"])}
    title, main = next(iter(series.items()))
    points = [(f" (d = {d})", point) for d, point in main.groupby("d")]
    phrases = {"work": title, "ranges": text.ranges(points, timed(main)["method"].unique())}
    table = _sweeps.table(rows, ["estimator", "n", "d"])
    return Report(_sweeps.figure(series, "d", "dimension d"), table, phrases)
