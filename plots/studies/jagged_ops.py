import pandas as pd

from flashkernels.bench import Report, style, sweep_table, text
from flashkernels.bench.results import first_seed

_NAMES = {"embedding_bags": "EmbeddingBagCollection"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    rows = rows.assign(operation=rows["operation"].replace(_NAMES))
    keys, batch = rows["keys"].max(), rows["batch"].max()
    operations = rows[rows["keys"] == keys].groupby("operation")
    figure, (grid,) = style.panels(1, len(operations), height=2.0)
    clauses = []
    for axes, (name, own) in zip(grid, operations, strict=True):
        style.sweep(axes, own, "batch", f"batch (keys = {keys:,})")
        axes.set_title(name, loc="left")
        clauses.append(f"For {name}, {text.standing(own[own['batch'] == batch])}.")
    phrases = {"work": f"{keys:,} keys and a batch of {batch:,}", "standing": " ".join(clauses)}
    return Report(figure, sweep_table(rows, ["operation", "keys", "batch"], memory=False), phrases)
