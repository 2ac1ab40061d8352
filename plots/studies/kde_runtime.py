import pandas as pd

from flashkernels.bench import Report, sweep_table, text
from flashkernels.bench.results import first_seed, methods_that_ran
from plots.studies import _sweeps


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows).sort_values(["d", "n"], ascending=[False, True], kind="stable")
    series = {f"SD-KDE, d = {d}": own for d, own in rows.groupby("d", sort=False)}
    main = rows[rows["d"] == rows["d"].max()]
    phrases = {"d": str(rows["d"].max())}
    for end, n in (("smallest", main["n"].min()), ("largest", main["n"].max())):
        phrases |= {f"{end}_n": f"{n:,}", end: text.standing(main[main["n"] == n])}
    lowest = rows[rows["d"] == rows["d"].min()]
    points = [(f" (n = {n:,})", point) for n, point in lowest.groupby("n")]
    phrases["lowest_d"] = str(rows["d"].min())
    phrases["lowest"] = text.ranges(points, methods_that_ran(lowest))
    phrases["lead"] = text.lead(main[main["n"] == main["n"].max()])
    return Report(_sweeps.figure(series, "n", "samples n"), sweep_table(rows, ["d", "n"]), phrases)
