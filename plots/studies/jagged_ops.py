import pandas as pd

from flashkernels.bench import Report, style, sweep_table
from flashkernels.bench.results import first_seed
from plots._comparing import finding

_NAMES = {"embedding_bags": "EmbeddingBagCollection"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    rows = rows.assign(operation=rows["operation"].replace(_NAMES))
    keys = rows["keys"].max()
    operations = rows[rows["keys"] == keys].groupby("operation")
    figure, (grid,) = style.panels(1, len(operations), height=2.0)
    for axes, (name, own) in zip(grid, operations, strict=True):
        style.speedups(axes, own, "batch", f"batch (keys = {keys:,})")
        axes.set_title(name, loc="left")
    table = sweep_table(rows, ["operation", "keys", "batch"], memory=False, launches=True)
    return Report(figure, table, finding(rows))
