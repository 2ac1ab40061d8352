import pandas as pd

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import find, first_seed, methods_that_ran
from plots import OURS

_EXHAUSTIVE, _PEER = "flashkernels, exhaustive", "torchsim groups"
_PURE_NOISE = 100


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows[rows["voxels"] == rows["voxels"].max()])
    rows = rows[rows["rank"] == rows["rank"].max()].sort_values(["atoms", "noise"], kind="stable")
    rows = rows.assign(level=[f"{x:g}" if x < _PURE_NOISE else "pure" for x in rows["noise"]])
    sizes = rows.groupby("atoms")
    figure, grid = style.panels(2, len(sizes), 1.6, sharey="row", sharex=True)
    for (times, shares), (atoms, own) in zip(grid.T, sizes, strict=True):
        style.draw(times, own, "level", "time_ms")
        ours = own[own["method"] == OURS]
        shares.plot(ours["level"], 100 * ours["metric_skipped"], **style.look(OURS))
        times.set(yscale="log", title=f"{atoms:,} atoms")
        shares.set(xlabel="noise of a coefficient", ylim=(-4, 104))
    grid[0, 0].set_ylabel(f"{text.time_name(rows)} (ms)")
    grid[1, 0].set_ylabel("pairs skipped (%)")

    lines = []
    for (atoms, level), point in rows.groupby(["atoms", "level"], sort=False):
        line = {"atoms": f"{atoms:,}", "noise": level}
        line |= {method: text.time_cell(point, method) for method in methods_that_ran(rows)}
        line["making the groups"] = text.duration(find(point, OURS).metric_grouping_ms)
        line["pairs skipped"] = f"{100 * find(point, OURS).metric_skipped:.1f}%"
        changed = point.set_index("method")["metric_changed"]
        line["changed: ours"], line["changed: torchsim"] = map(text.percent, changed[[OURS, _PEER]])
        lines.append(line)

    changed = rows.groupby("method")["metric_changed"].max()
    ours, theirs = (text.percent(changed[name]) for name in (OURS, _PEER))
    phrases = {
        "finding": f"Our groups change {ours} of the matches, and torchsim's up to {theirs}."
    }
    return Report(figure, pd.DataFrame(lines), phrases if pd.notna(changed[_PEER]) else {})
