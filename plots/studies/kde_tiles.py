import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import first_seed, speedup
from plots import OURS

_AXES = ["samples", "queries", "chunk"]


def report(rows: pd.DataFrame) -> Report:
    """A heat map for each number of samples in a tile, of the time over that of our default."""
    rows = first_seed(rows[rows["n"] == rows["n"].max()])
    (varied,) = set(rows["method"]) - {OURS}
    found = {key: speedup(point, varied, OURS) for key, point in rows.groupby(_AXES)}
    ratios = pd.Series({key: r.value if r else np.nan for key, r in found.items()})
    ratios = ratios.rename_axis(_AXES)
    is_ours = varied.startswith(OURS)

    maps = {samples: own.droplevel(0).unstack() for samples, own in ratios.groupby("samples")}
    figure, (grid,) = style.panels(1, len(maps), 1.6, sharey=True)
    norm = LogNorm(min(ratios.min(), 1), max(ratios.max(), 2))
    for axes, (samples, values) in zip(grid, maps.items(), strict=True):
        axes.imshow(values, norm=norm, cmap="viridis_r", origin="lower", aspect="auto")
        for (y, x), value in np.ndenumerate(values.to_numpy()):
            if not np.isnan(value):
                colour = "white" if norm(value) > 0.45 else "black"
                axes.text(x, y, text.digits(value), ha="center", va="center", color=colour)
        axes.set_xticks(range(values.shape[1]), [f"{size:,}" for size in values.columns])
        axes.set_yticks(range(len(values)), [f"{size:,}" for size in values.index])
        axes.set(xlabel="samples in a chunk")
        axes.set_title(f"{samples} samples in a tile" if is_ours else f"{varied}, in blocks")
        axes.grid(visible=False)
    grid[0].set_ylabel("queries in a tile")
    figure.suptitle("The score pass's time, as a multiple of our default's", size=8.5)

    cells = ratios.map(lambda r: text.NOTHING if np.isnan(r) else text.digits(r) + text.TIMES)
    table = cells.unstack().rename(columns="chunks of {:,}".format).reset_index()

    def shape(key: tuple[int, int, int]) -> str:
        tile = f"{key[1]} {text.TIMES} {key[0]} tiles" if is_ours else f"{key[1]:,} queries"
        return f"{cells[key]} ({tile}, chunks of {key[2]:,})"

    phrases = {
        "varied": "our kernel's time" if is_ours else "the time of blocked torch",
        "n": f"{rows['n'].max():,}",
        "range": f"{shape(ratios.idxmin())} to {shape(ratios.idxmax())}",
    }
    return Report(figure, table if is_ours else table.drop(columns="samples"), phrases)
