import pandas as pd

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import find, first_seed, methods_that_ran
from plots import OURS
from plots._comparing import finding

_AXES = ["task", "source", "skew", "rows", "ids", "width", "batch", "keys"]
_TASKS = {
    "forward": "forward", "backward": "both passes", "training": "training step",
    "sgd": "SGD step",
    "adagrad": "Adagrad step", "row_wise": "row-wise Adagrad step", "adam": "Adam step",
}  # fmt: skip


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    points = {_label(*key): point for key, point in rows.groupby(_AXES, sort=False)}
    methods = methods_that_ran(rows)
    figure, ((axes,),) = style.panels(1, 1, height=0.6 + 0.16 * len(points))
    style.speedups_by_point(axes, list(points.items()))

    lines = [
        {"task; keys, batch and ids a bag; table": label}
        | {name: text.time_cell(point, name) for name in methods}
        for label, point in points.items()
    ]
    for line, point in zip(lines, points.values(), strict=True):
        if (ours := find(point, OURS)) and pd.notna(ours.device_ms):
            line["our kernels"] = f"{text.count(ours.launches)} in {text.duration(ours.device_ms)}"
    return Report(figure, pd.DataFrame(lines).fillna(text.NOTHING), finding(rows))


def _label(
    task: str, source: str, skew: float, rows: int, ids: int, width: int, batch: int, keys: int
) -> str:
    bags = [f"{keys:,}", f"{batch:,}", "cities' text" if source == "cities" else str(ids)]
    words = [_TASKS[task], f" {text.TIMES} ".join(bags), f"{rows:,} {text.TIMES} {width}"]
    return "; ".join(words + [f"skew {skew:g}"] * bool(skew))
