import pandas as pd

from flashkernels.bench import Report, style, sweep_table
from flashkernels.bench.results import first_seed
from plots._comparing import accurate_peers, against, finding, peers

_RIVALS = {"against the fastest peer": peers, "against the fastest accurate peer": accurate_peers}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    points = dict(list(rows.groupby(["n", "d"])))
    figure, (grid,) = style.panels(1, 2, 1.6, sharey=True)
    for axes, (title, rivals) in zip(grid, _RIVALS.items(), strict=True):
        found = {key: against(point, rivals(point)) for key, point in points.items()}
        ratios = pd.Series({key: x and x.ratio.value for key, x in found.items()}, dtype=float)
        marks = pd.Series({key: x and x.marks for key, x in found.items()})
        style.ratio_map(axes, ratios.unstack(), marks=marks.unstack())
        axes.set(xlabel="dimension d", ylabel="samples n" * (axes is grid[0]))
        axes.set_title(title, loc="left")
    return Report(figure, sweep_table(rows, ["d", "n"], memory=False), finding(rows))
