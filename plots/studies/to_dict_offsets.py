import pandas as pd

from flashkernels.bench import Report, style, sweep_table, text
from flashkernels.bench.results import at, first_seed, speedup, timed
from plots import OURS

_READS = {"all": "reading all keys", "one": "reading one key", "none": "creation alone"}
_SHAPE = ["strides", "weighted", "batch", "keys"]
_LAZY = ", no offsets"


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    reads = [read for read in _READS if read in set(rows["read"])]
    rows = pd.concat([rows[rows["read"] == read] for read in reads])
    usual = rows[_SHAPE].mode().iloc[0]

    def line(read: str, axis: str) -> pd.DataFrame:
        return at(rows[rows["read"] == read], usual.drop(axis))

    figure, grid = style.panels(2, len(reads), height=1.8, sharey="row")
    for panels, (axis, other) in zip(grid, [("keys", "batch"), ("batch", "keys")], strict=True):
        for axes, read in zip(panels, reads, strict=True):
            quantity = "time (ms)" * (read == reads[0])
            label = f"{axis} ({other} = {usual[other]:,})"
            style.sweep(axes, line(read, axis), axis, label, quantity=quantity)
            axes.set_title(_READS[read] * (axis == "keys"), loc="left")

    def by_keys(read: str, slower: str, faster: str) -> str:
        ratios = [
            (n, speedup(point, slower, faster)) for n, point in line(read, "keys").groupby("keys")
        ]
        parts = [f"{text.ratio(ratio)} at {n:,} keys" for n, ratio in ratios if ratio]
        return text.series(parts) or "not measured"

    counted = timed(line("all", "keys")).reindex(columns=["method", "metric_launches"]).dropna()
    most = counted.groupby("method", sort=False)["metric_launches"].max()
    phrases = {
        "batch": f"{usual['batch']:,}",
        "all": by_keys("all", "TorchRec", OURS),
        "one": by_keys("one", "TorchRec", OURS),
        "creation": by_keys("none", f"TorchRec{_LAZY}", f"{OURS}{_LAZY}"),
        "published": by_keys("none", "TorchRec", f"TorchRec{_LAZY}"),
        "published_all": by_keys("all", "TorchRec", f"TorchRec{_LAZY}"),
        "launches": text.series([f'{n:,.0f} for "{name}"' for name, n in most.items()])
        or "counted on a GPU only",
    }
    kind = rows["strides"] + rows["weighted"].map({True: ", weights", False: ""})
    table = sweep_table(
        rows.assign(strides=kind), ["read", "strides", "batch", "keys"], memory=False
    )
    return Report(figure, table, phrases)
