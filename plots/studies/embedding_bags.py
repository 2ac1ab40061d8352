import pandas as pd

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import find, first_seed, methods_that_ran, speedup
from plots import OURS
from plots._comparing import finding

_AXES = ["task", "source", "skew", "rows", "ids", "width", "batch", "keys"]
_TASKS = {"forward": "forward", "backward": "both passes", "training": "training step"}


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    points = {_label(*key): point for key, point in rows.groupby(_AXES, sort=False)}
    methods = methods_that_ran(rows)
    figure, ((axes,),) = style.panels(1, 1, height=0.6 + 0.16 * len(points))
    for place, point in enumerate(points.values()):
        for name in methods:
            if name != OURS and (ratio := speedup(point, name, OURS)):
                axes.plot(ratio.value, place, **style.look(name) | {"linestyle": ""})
    axes.axvline(1, color=style.look(OURS)["color"], linewidth=1)
    axes.set(xscale="log", xlabel="time over ours", ylim=(len(points) - 0.5, -0.5))
    low, high = axes.get_xlim()
    ticks = [x for x in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500) if low <= x <= high]
    axes.set_xticks(ticks, [f"{x:g}{text.TIMES}" for x in ticks])
    axes.set_yticks(range(len(points)), list(points), size=7)
    axes.minorticks_off()

    lines = [
        {"task; keys, batch and ids a bag; table": label}
        | {name: text.time_cell(point, name) for name in methods}
        for label, point in points.items()
    ]
    if "metric_kernels_ms" in rows:
        for line, point in zip(lines, points.values(), strict=True):
            ours = find(point, OURS)
            line["our kernels"] = (
                f"{ours.metric_launches:.0f} in {text.duration(ours.metric_kernels_ms)}"
            )
    return Report(figure, pd.DataFrame(lines), finding(rows))


def _label(
    task: str, source: str, skew: float, rows: int, ids: int, width: int, batch: int, keys: int
) -> str:
    bags = [f"{keys:,}", f"{batch:,}", "cities' text" if source == "cities" else str(ids)]
    words = [_TASKS[task], f" {text.TIMES} ".join(bags), f"{rows:,} {text.TIMES} {width}"]
    return "; ".join(words + [f"skew {skew:g}"] * bool(skew))
