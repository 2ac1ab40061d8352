from pathlib import PurePath

import pandas as pd

from flashkernels.bench import Report, style, sweep_table, text
from flashkernels.bench.results import find, first_seed, methods_that_ran, speedup, timed
from plots import OURS

_LIKE = {"core": "core-like", "keccak": "Keccak-like", "compress": "compress-like"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    files = rows["layout"].map(lambda path: PurePath(path).name) + " " + rows["tables_digest"]
    rows = rows.assign(
        shard=rows["layout"].map(_LIKE).fillna(files),
        cells=(rows["bytes"] / 4e6).map(text.digits) + "M",
    )
    shards = rows.groupby(["shard", "cells"], sort=False)
    methods = methods_that_ran(rows)
    figure, ((axes,),) = style.panels(1, 1, height=0.6 + 0.7 * len(shards))
    for place, method in enumerate(methods):
        own = timed(rows[rows["method"] == method])
        heights = shards.ngroup()[own.index] + 0.8 * (place + 0.5) / len(methods) - 0.4
        colour = style.look(method)["color"]
        bars = axes.barh(
            heights,
            own["time_ms"],
            0.72 / len(methods),
            xerr=style.time_bars(own),
            color=colour,
            label=method,
        )
        axes.bar_label(bars, [text.duration(ms) for ms in own["time_ms"]], padding=3, fontsize=6.5)
    labels = [f"{shard}\n{cells} cells" for (shard, cells), _ in shards]
    axes.set_yticks(range(len(shards)), labels, parse_math=False)
    axes.set(xscale="log", xlabel="time (ms)", xmargin=0.1)
    axes.invert_yaxis()
    axes.grid(False, axis="y")

    def each(slower: str, faster: str) -> str:
        ratios = [(shard, speedup(point, slower, faster)) for (shard, _), point in shards]
        parts = [f"{text.ratio(ratio)} ({shard})" for shard, ratio in ratios if ratio]
        return text.series(parts) or "not measured on this device"

    (_, cells), largest = max(shards, key=lambda shard: shard[1]["bytes"].iloc[0])
    new = f"{OURS}, new trace"
    phrases = {
        "published": each("folding", "per-table dot"),
        "new_dot": each("per-table dot", new),
        "new_read": each(new, "plain read"),
        "dot": each("per-table dot", OURS),
        "folding": each("folding", OURS),
        "torch": each("torch int64", OURS),
        "read": each(OURS, "plain read"),
        "batch": each(f"{OURS}, 4 points", OURS),
        "largest": f"{cells} cells in {text.duration(find(largest, new).time_ms)}",
        "largest_read": text.ratio(ratio) if (ratio := speedup(largest, new, "plain read")) else "",
    }
    return Report(figure, sweep_table(rows, ["shard", "cells"]), phrases)
