import pandas as pd

from flashkernels.bench import Report, sweep_table, text
from flashkernels.bench.results import first_seed, timed
from plots.studies import _sweeps

_ESTIMATORS = {"kde": "KDE", "sd_kde": "SD-KDE"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    rows = rows.assign(estimator=rows["estimator"].map(_ESTIMATORS))
    series = {f"{name}, n = {n:,}": own for (name, n), own in rows.groupby(["estimator", "n"])}
    findings = []
    for title, own in series.items():
        points = [(f" (d = {d})", point) for d, point in own.groupby("d")]
        findings.append(
            f"For {title}, they are {text.ranges(points, timed(own)['method'].unique())}."
        )
    phrases = {"findings": " ".join(findings)}
    table = sweep_table(rows, ["estimator", "n", "d"])
    return Report(_sweeps.figure(series, "d", "dimension d"), table, phrases)
