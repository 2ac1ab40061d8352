import pandas as pd

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import first_seed, timed
from plots import OURS

_WITHOUT = f"{OURS}, without the stage"


def report(rows: pd.DataFrame) -> Report:
    rows = first_seed(rows)
    points = list(rows.groupby(["stage", "samples", "d", "h", "n"], sort=False))
    lines = []
    for (stage, samples, d, h, n), point in points:
        kept = timed(point).set_index("method")["metric_kept"].get(OURS)
        lines.append({
            "stage": stage.replace("_", " "),
            "workload": f"{samples.replace('_', ' ')}, d = {d}, h = {h:g}, n = {n:,}",
            "with it": text.time_cell(point, OURS),
            "without": text.time_cell(point, _WITHOUT),
            "queries kept": text.NOTHING if kept is None else f"{kept:.1%}",
        })  # fmt: skip
    figure, ((times,),) = style.panels(1, 1, 0.9 + 0.2 * len(points))
    shown = pd.concat(point.assign(place=place) for place, (_, point) in enumerate(points))
    style.draw(times, shown, "time_ms", "place", linestyle="")
    style.measure_axis(times.xaxis, rows, "time_ms")
    style.name_points(times, [line["stage"] for line in lines])
    return Report(figure, pd.DataFrame(lines))
