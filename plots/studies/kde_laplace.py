import pandas as pd

from flashkernels.bench import Report, style, sweep_table, text
from flashkernels.bench.results import first_seed
from plots.studies import _sweeps


def report(rows: pd.DataFrame) -> Report:
    dimensions = _sweeps.by_dimension(first_seed(rows))
    figure, (grid,) = style.panels(1, len(dimensions), 2.0)
    findings = []
    for axes, (d, own) in zip(grid, dimensions.items(), strict=True):
        style.sweep(axes, own, "n", "samples n")
        axes.set_title(f"Laplace, d = {d}", loc="left")
        point = own[own["n"] == own["n"].max()]
        ours = text.multiple(point, "flashkernels, unfused")
        theirs = text.multiple(point, "flash-sd-kde, unfused", "flash-sd-kde")
        findings.append(
            f"At d = {d} and n = {own['n'].max():,}, the unfused time over the fused is {ours} for "
            f"our kernels and {theirs} for flash-sd-kde's."
        )
    d, main = next(iter(dimensions.items()))
    smallest = main[main["n"] == main["n"].min()]
    findings.append(f"At d = {d} and n = {main['n'].min():,}, {text.standing(smallest)}.")
    table = sweep_table(pd.concat(dimensions.values()), ["d", "n"], memory=False)
    return Report(figure, table, {"findings": " ".join(findings)})
