"""Several runs, of other machines or commits, in one figure and one table for each study.

Each run keeps its own rows. Methods are paired by round only within a run, and a ratio of two runs'
times has the unpaired interval of `results.quotient`.
"""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flashkernels.bench import records, results, style, text
from flashkernels.bench.project import Project
from flashkernels.bench.provenance import short_hash
from flashkernels.bench.reporting import compare, report, sweeps
from flashkernels.bench.study import StudyError

Looks = Mapping[str, tuple[Any, str]]  # each run's line and filling
Runs = Mapping[str, pd.DataFrame]  # one study's rows, by the name of their run
# A method has a colour and a marker, and a run has a line and a filling of that marker.
_RUN_LOOKS = (
    ("-", "full"), ("--", "none"), (":", "left"), ("-.", "right"),
    ((0, (6, 1)), "top"), ((0, (3, 1, 1, 1, 1, 1)), "bottom"),
)  # fmt: skip
_LONGEST_NAME = 100  # of the directory that is named after the runs


def write(paths: Sequence[Path], out: Path | None) -> None:
    """Draw each study that at least two of the runs have."""
    if len(paths) > len(_RUN_LOOKS):
        raise StudyError(
            f"one figure can tell {len(_RUN_LOOKS)} runs apart, not {len(paths)}. "
            "`flashkernels track` draws many commits"
        )
    read = [results.read_run(path) for path in paths]
    runs = dict(zip(_names(paths, read), read, strict=True))
    folders = {x: y.parent if y.is_file() else y for x, y in zip(runs, paths, strict=True)}
    out = out or _directory(list(runs))
    _require_no_run(out)
    having = {
        study: {name: run[study] for name, run in runs.items() if study in run}
        for study in sorted({study for run in read for study in run})
    }
    if all(len(own) < 2 for own in having.values()):
        raise StudyError(f"{text.series(list(runs))} have no study in common")

    style.use(Project.of_run(out).layout)
    for study, own in having.items():
        if len(own) < 2:
            continue
        first = next(iter(own))
        report.own_plot(Project.of_run(folders[first], study), own[first])  # for its colours
        looks = {name: look for name, look in zip(runs, _RUN_LOOKS, strict=False) if name in own}
        if (column := _column(own)) is None:
            print(f"{study} has neither a time nor an error to draw")
            continue
        shown = dict(
            zip(own, compare.on_one_clock(map(results.first_seed, own.values())), strict=True)
        )
        notes, warnings = _notes(own, folders)
        warnings += [f"{name} does not have this study" for name in runs if name not in own]
        made = report.Report(figure(shown, column, looks), table(shown, column))
        report.save(out, study, made, notes, {}, warnings)
        print(f"Wrote {out / 'figures' / study}.pdf, .png and its tables")
    for name in runs:
        if alone := [study for study, own in having.items() if list(own) == [name]]:
            print(f"Only {name} has {text.series(alone)}: `flashkernels plot` draws one run too.")


def _names(paths: Sequence[Path], runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each one's directory, after as much of its path as tells it from its namesakes."""
    places = [path.resolve() for path in paths]
    places = [
        place.parent if place.is_file() and place.stem in run else place
        for place, run in zip(places, runs, strict=True)
    ]
    names = []
    for place in places:
        if places.count(place) > 1:
            raise StudyError(f"{place} is given twice")
        others = [x for x in places if x.name == place.name]
        above = place.parent.parts[len(Path(os.path.commonpath(others)).parts) :]
        if place.name == records.HISTORY:
            above = above or (place.parent.name,)
        if all(x.parent.name == "results" for x in others):
            above = above[:-1]
        names.append("/".join([*above, place.name]))
    return names


def _directory(names: Sequence[str]) -> Path:
    """No run's name has a plus sign."""
    name = "+".join(re.sub(r"[^\w.-]", "_", name) for name in names)
    if len(name.encode()) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME // 2]}+{short_hash(names)[:8]}"
    return Path("results", name)


def _require_no_run(out: Path) -> None:
    if any(out.glob("*.parquet")):
        raise StudyError(f"{out} holds a run, whose own figures would be lost: give another --out")
    for folder in (out.resolve(), *out.resolve().parents):
        if folder.parent.name == "results" and (
            folder.name in Project(folder.parent.parent).committed_runs
        ):
            raise StudyError(f"{folder} holds committed results: give an --out outside it")


def _column(runs: Runs) -> str | None:
    """What to show: the time or, of a study that has none, its first error or metric."""
    rows = pd.concat(x.dropna(axis=1, how="all") for x in runs.values()).select_dtypes("number")
    measures = [name for name in rows if name.startswith(("error_", "metric_"))]
    return next((name for name in ("time_ms", *measures) if name in rows), None)


def _notes(runs: Runs, folders: Mapping[str, Path]) -> tuple[list[str], list[str]]:
    """How each run was measured, and what is amiss."""
    notes, warnings = [], []
    for name, rows in runs.items():
        commits = [f"commit {x}" for x in rows["commit"].dropna().unique()[:1]]
        facts = [*rows.get("data_file", pd.Series())[:1], rows["device_name"].iloc[0], *commits]
        notes.append(f"{name}: {', '.join([*facts, *report.conditions(rows)])}")
        change = results.staleness(rows, folders[name])
        if faults := [*report.faults(rows), *[f"stale: {change}"] * bool(change)]:
            warnings.append(f"{name}: {', '.join(faults)}")
    if len({text.time_name(rows) for rows in runs.values()}) > 1:
        warnings.append("the timers differ, so wall times are shown, and some have no interval")
    return notes, warnings


def table(runs: Runs, column: str = "time_ms") -> pd.DataFrame:
    """A line for each point and method, with each run's time and its ratio to the first run's."""
    points = {name: dict(list(rows.groupby(results.points(rows)))) for name, rows in runs.items()}
    (first, *later), places, lines = runs, [], []
    for label, rows in joined(runs).groupby("point ", sort=False):
        found = {name: own[label] for name, own in points.items() if label in own}
        for method in results.methods_that_ran(rows) or rows["method"].unique():
            places.append(axis_cells(rows))
            line = {"method": method}
            line |= {f"{x} ": _cell(point, method, column) for x, point in found.items()}
            for name in (x for x in later if column == "time_ms" and {first, x} <= found.keys()):
                pair = found[name], found[first]
                if ratio := results.quotient(*(results.time(x, method) for x in pair)):
                    marks = text.marks(*(results.find(x, method) for x in pair))
                    line[f"{name} over {first}"] = text.ratio(ratio, True, marks)
            lines.append(line)
    cells = pd.DataFrame(lines)
    order = ["method", *(f"{x} " for x in runs), *(f"{x} over {first}" for x in later)]
    cells = cells[[name for name in order if name in cells]]
    quantity = "" if column == "time_ms" else f": {column}"
    cells = cells.rename(columns={f"{name} ": f"{name}{quantity}" for name in runs})
    return pd.concat([pd.DataFrame(places, dtype=object), cells], axis=1).fillna(text.NOTHING)


def axis_cells(point: pd.DataFrame) -> dict[str, Any]:
    """The cells that name a point in a table."""
    settings = results.settings(point)
    file = {"file": settings["data"]["name"]} if "data" in settings else {}
    return file | {axis: sweeps.axis_cell(x) for axis, x in records.axes(settings).items()}


def _cell(point: pd.DataFrame, method: str, column: str) -> str:
    if column == "time_ms" or (row := results.find(point, method)) is None:
        return text.time_cell(point, method)
    return text.error(getattr(row, column, float("nan"))) + text.marks(row)


def joined(runs: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    """All rows in the order of their points, to be drawn or listed but never paired.

    The added columns end in a space, so that no axis has their names.
    """
    named = [x.assign(**{"run ": name, "point ": results.points(x)}) for name, x in runs.items()]
    rows = pd.concat([x.dropna(axis=1, how="all") for x in named], ignore_index=True)
    rows = rows.reindex(columns=list(dict.fromkeys(itertools.chain(*named))))
    axes = dict.fromkeys(axis for own in runs.values() for axis in results.axes(own))
    is_mixed = [x for x in axes if len(set(map(type, rows[x].dropna()))) > 1]
    return rows.sort_values([x for x in axes if x not in is_mixed], kind="stable")


def figure(runs: Runs, column: str, looks: Looks) -> Figure:
    """Against the last axis if that makes a few panels of lines, and otherwise point by point."""
    rows = joined(runs)
    style.begin(rows)
    (*fixed, last), *others = (results.axes(own) for own in runs.values())
    is_alike = all(axes == [*fixed, last] for axes in others) and "data_file" not in rows
    panels = sweeps.panels(rows, fixed, last, "run ") if is_alike else []
    made, axes = _along(panels, last, column, looks) if panels else _by_point(rows, column, looks)
    for name, (line, filling) in looks.items():
        axes.plot(
            [], [], linestyle=line if panels else "", marker="o", fillstyle=filling,
            color="#555555", label=f"run {name}",
        )  # fmt: skip
    return made


def _draw(axes: Axes, rows: pd.DataFrame, x: str, y: str, looks: Looks, **more: Any) -> None:
    for name, own in rows.groupby("run ", sort=False):
        line, filling = looks[str(name)]
        style.draw(axes, own, x, y, **{"linestyle": line, "fillstyle": filling, "label": ""} | more)
    for method in results.methods_that_ran(rows):  # for the legend
        axes.plot([], [], linestyle="", **style.look(method))


def _along(
    panels: Sequence[tuple[str, pd.DataFrame]],
    axis: str,
    column: str,
    looks: Looks,
) -> tuple[Figure, Axes]:
    across = min(len(panels), 2 if style.WIDTH > 4.5 else 1)
    made, grid = style.panels(
        -(-len(panels) // across), across, 2.6 if style.WIDTH > 4.5 else 3, sharey=True
    )
    for axes, (title, rows) in zip(grid.flat, panels, strict=False):
        _draw(axes, rows, axis, column, looks)
        axes.set(xscale="log", xlabel=axis)
        axes.set_title(sweeps.wrapped(title, style.WIDTH / across), loc="left", parse_math=False)
        style.measure_axis(axes.yaxis, rows, column)
        style.ticks(axes, sizes := sorted(set(rows[axis])))
        axes.tick_params("x", labelrotation=90 * (len(sizes) > 1.8 * style.WIDTH / across))
    for spare in grid.flat[len(panels) :]:
        spare.remove()
    return made, grid.flat[len(panels) - 1]


def _by_point(rows: pd.DataFrame, column: str, looks: Looks) -> tuple[Figure, Axes]:
    """The runs share each point's line of the y axis, one below the other."""
    places, labels = pd.factorize(rows["point "])
    names = [sweeps.wrapped(label, style.WIDTH / 2) for label in labels]
    order = rows["run "].map({name: index for index, name in enumerate(looks)})
    rows = rows.assign(**{"place ": places + 0.8 * ((order + 0.5) / len(looks) - 0.5)})
    line = 0.06 + max(0.1 * len(looks), 0.115 * max(name.count("\n") + 1 for name in names))
    made = Figure(figsize=(style.WIDTH, 1.4 + line * len(names)), layout="constrained")
    _draw(axes := made.subplots(), rows, column, "place ", looks, linestyle="")
    style.measure_axis(axes.xaxis, rows, column)
    style.name_points(axes, names)
    for name in axes.get_yticklabels():
        name.set_linespacing(1.1)  # some fonts' own would make neighbouring names overlap
    axes.grid(visible=False, axis="y")
    for place in range(0, len(names), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#F4F4F4", zorder=0)
    return made, axes
