import numpy as np
import pandas as pd

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import first_seed
from plots import OURS
from plots._comparing import compared

_AXES = ["samples", "queries", "chunk"]


def report(rows: pd.DataFrame) -> Report:
    """A heat map for each number of samples in a tile, of the time over that of our default."""
    rows = first_seed(rows[rows["n"] == rows["n"].max()])
    (varied,) = set(rows["method"]) - {OURS}
    found = {key: compared(point, varied, OURS) for key, point in rows.groupby(_AXES)}
    ratios = pd.Series({key: x.ratio.value if x else np.nan for key, x in found.items()})
    ratios = ratios.rename_axis(_AXES)
    marks = pd.Series([x.marks if x else "" for x in found.values()], ratios.index)
    is_ours = varied.startswith(OURS)

    maps = {samples: own.droplevel(0).unstack() for samples, own in ratios.groupby("samples")}
    figure, (grid,) = style.panels(1, len(maps), 1.6, sharey=True)
    for axes, (samples, values) in zip(grid, maps.items(), strict=True):
        style.ratio_map(axes, values, "vlag", marks.loc[samples].unstack())
        axes.set(xlabel="samples in a chunk", ylabel="")
        axes.set_title(f"{samples} samples in a tile" if is_ours else f"{varied}, in blocks")
    grid[0].set_ylabel("queries in a tile")
    figure.suptitle("The score pass's time, as a multiple of our default's", size=8.5)

    cells = ratios.map(lambda r: text.NOTHING if np.isnan(r) else text.digits(r) + text.TIMES)
    cells += marks
    table = cells.unstack().rename(columns="chunks of {:,}".format).reset_index()

    phrases = {"finding": f"The fastest setting takes {cells[ratios.idxmin()]} our default's time."}
    return Report(figure, table if is_ours else table.drop(columns="samples"), phrases)
