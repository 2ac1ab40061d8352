import pandas as pd

from flashkernels.bench import Report, sweep_table, text
from flashkernels.bench.results import first_seed, timed
from plots import OURS
from plots.studies import _sweeps


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    series = {f"SD-KDE, n = {n:,}": own for n, own in rows.groupby("n")}
    main = rows[rows["n"] == rows["n"].max()]
    times = main.loc[main["method"] == OURS, "time_ms"]
    points = [(f" (m = {m:,})", point) for m, point in main.groupby("m")]
    phrases = {
        "n": f"{main['n'].max():,}",
        "queries": f"{main['m'].min():,} to {main['m'].max():,}",
        "ours": f"{text.duration(times.min())} to {text.duration(times.max())}",
        "ranges": text.ranges(points, timed(main)["method"].unique()),
    }
    table = sweep_table(rows, ["n", "m"], memory=False)
    return Report(_sweeps.figure(series, "m", "queries m"), table, phrases)
