"""Each kernel's share of its hardware limit."""

from collections.abc import Iterator

import pandas as pd
import seaborn as sns

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import find
from plots import OURS
from plots._comparing import compared
from plots.overviews import _points
from plots.overviews._points import Run, at_ends, rows_of


def report(run: Run) -> Report:
    shares = pd.DataFrame(_shares(run), columns=["kernel", "limit", "share", "marks"])
    marks = shares.pop("marks")
    figure, ((axes,),) = style.panels(1, 1, height=0.2 + 0.27 * len(shares))
    if shares.empty:
        axes.set_axis_off()
        axes.set_title("This run has none of this figure's studies.")
        return Report(figure, shares)
    names = shares["kernel"] + "\nagainst " + shares["limit"]
    sns.barplot(
        x=100 * shares["share"],
        y=names,
        color=style.look(OURS)["color"],
        saturation=1,
        width=0.65,
        ax=axes,
    )
    table = shares.assign(share=shares["share"].map(text.percent) + marks)
    axes.bar_label(axes.containers[0], list(table["share"]), padding=3, size=7)
    axes.axvline(100, color="black", linewidth=0.8)
    axes.set(xlabel="the limit's time as a share of ours (%)", ylabel="")
    axes.set_xlim(0, max(110, 112 * shares["share"].max()))
    low, high = table["share"][shares["share"].agg(["idxmin", "idxmax"])]
    return Report(figure, table, {"finding": f"Our kernels reach {low} to {high} of their limits."})


def _shares(run: Run) -> Iterator[tuple[str, str, float, str]]:
    rows = at_ends(rows_of(run, "kde_utilisation"), n="max")
    for d, point in rows.groupby("d") if len(rows) else ():
        if limit := find(point, "exp2 alone"):
            rates = [x.metric_exponentials / x.time_ms for x in (find(point, OURS), limit)]
            marks = text.ratio_marks(point, "exp2 alone", OURS)
            yield f"SD-KDE of all pairs, d = {d}", "exponentials", rates[0] / rates[1], marks

    rows = rows_of(run, "search_scaling", vectors="clusters")
    for d, own in rows.groupby("d") if len(rows) else ():
        own = own[own["metric"] == own["metric"].mode()[0]]
        for size in ("max", "min")[: own["m"].nunique()]:
            point = at_ends(own, m=size, k="min")
            if found := compared(point, "one product"):
                m, k = point[["m", "k"]].iloc[0]
                queries = "one query" if m == 1 else f"{m:,} queries"
                kernel = f"Search, d = {d}, {queries}, k = {k}"
                yield kernel, "one product", found.ratio.value, found.marks

    for name, method in (("a trace seen before", OURS), ("a new trace", f"{OURS}, new trace")):
        if found := compared(_points.gkr(run), "plain read", method):
            yield f"Columns of {name}", "a plain read", found.ratio.value, found.marks
