import pandas as pd

from flashkernels.bench import Report, style, sweep_table
from flashkernels.bench.results import at, first_seed
from plots._comparing import finding

_READS = {"all": "reading all keys", "one": "reading one key", "none": "creation alone"}
_SHAPE = ["strides", "weighted", "batch", "keys"]


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    reads = [read for read in _READS if read in set(rows["read"])]
    rows = pd.concat([rows[rows["read"] == read] for read in reads])
    usual = rows[_SHAPE].mode().iloc[0]

    figure, (grid,) = style.panels(1, len(reads), height=1.6)
    for axes, read in zip(grid, reads, strict=True):
        line = at(rows[rows["read"] == read], usual.drop("keys"))
        style.speedups(axes, line, "keys", f"keys (batch = {usual['batch']:,})")
        axes.set_title(_READS[read], loc="left")

    kind = rows["strides"] + rows["weighted"].map({True: ", weights", False: ""})
    table = sweep_table(
        rows.assign(strides=kind), ["read", "strides", "batch", "keys"], memory=False, launches=True
    )
    return Report(figure, table, finding(at(rows, usual.drop("keys"))))
