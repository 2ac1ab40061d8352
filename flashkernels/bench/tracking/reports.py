"""A study's history as a figure and a table, and its findings in words."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flashkernels.bench import results, style, tables, text
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import compare, report, several_runs, sweeps
from flashkernels.bench.tracking.findings import Finding, History
from flashkernels.bench.tracking.measurements import Outcome

_NARROWEST_PANEL = 1.5  # in inches
_TICKS_PER_INCH = 6
_CHANGE, _GAP, _MARGIN = "#CC3311", "#DDDDDD", "#EAF2F8"  # colours


def write(run: Path, study: str, history: History) -> None:
    """figures/ and tables/ of a study that has a result at some commit."""
    project = Project.of_run(run, study)
    style.use(project.layout)
    rows = _rows(history)
    report.own_plot(project, rows)  # for its colours
    style.begin(rows)
    notes = [*rows["device_name"].unique(), *report.conditions(rows)]
    if history.findings:
        notes.append(f"first change: {_where(history.findings[0], history)}")
    warnings = report.faults(rows)
    if failed := [x.commit.short for x in history.outcomes if x.log]:
        warnings.append(f"no result at {', '.join(failed)}")
    made = report.Report(figure(rows, history), _table(rows, history))
    report.save(run, study, made, notes, {}, warnings)


def _rows(history: History) -> pd.DataFrame:
    """Those of all commits. The "run" of each is its commit's place in the history."""
    measured = {i: x.rows for i, x in enumerate(history.outcomes) if x.rows is not None}
    chosen = compare.on_one_clock(map(results.first_seed, measured.values()))
    return several_runs.joined(dict(zip(measured, chosen, strict=True)))


def figure(rows: pd.DataFrame, history: History) -> Figure:
    """A panel for each point, with each method's time over its own first.

    The peers' lines show how far the machine drifted.
    """
    points = list(rows.groupby("point ", sort=False))
    count = len(history.outcomes)
    most = int(style.WIDTH / max(_NARROWEST_PANEL, min(count / _TICKS_PER_INCH, 3)))
    down = -(-len(points) // max(1, most))
    across = -(-len(points) // down)
    titles = [sweeps.wrapped(str(x), style.WIDTH / across - 0.3) for x, _ in points]
    height = (2 if across == 1 else 1.4) * style.shrinkage()
    height += 0.55 + 0.13 * max(title.count("\n") for title in titles)
    made = Figure(figsize=(style.WIDTH, 0.6 + down * height), layout="constrained")
    grid = made.subplots(down, across, squeeze=False)
    step = math.ceil(count / (_TICKS_PER_INCH * (style.WIDTH / across - 0.4)))
    for axes, title, (label, point) in zip(grid.flat, titles, points, strict=False):
        _draw_point(axes, point, history)
        changed = {x.commit for x in history.findings if x.change.point == label}
        marked = [i for i, x in enumerate(history.outcomes) if x.commit in changed]
        for place in marked:
            axes.axvline(place, color=_CHANGE, linewidth=0.8, linestyle="--", label="a change")
        ticks = _ticks(marked, count, step)
        axes.set_xticks(ticks, [history.outcomes[i].commit.short for i in ticks], rotation=90)
        axes.set_title(title, loc="left", parse_math=False)
    for spare in grid.flat[len(points) :]:
        spare.remove()
    made.supylabel(f"{text.time_name(rows)} over the method's first", size=8)
    return made


def _ticks(marked: Sequence[int], count: int, step: int) -> list[int]:
    """Places at least `step` apart, among which the marked commits come first."""
    chosen: list[int] = []
    for place in [*marked, 0, count - 1, *range(count)]:
        if all(abs(place - other) >= step for other in chosen):
            chosen.append(place)
    return sorted(chosen)


def _draw_point(axes: Axes, point: pd.DataFrame, history: History) -> None:
    places, values = range(len(history.outcomes)), [1.0]
    for method, own in results.timed(point).dropna(subset="time_ms").groupby("method", sort=False):
        own = own.assign(marks=text.marks_of_each(own)).set_index("run ").sort_index()
        times = own[["time_ms", "time_ms_lo", "time_ms_hi"]] / own["time_ms"].iloc[0]
        times = times.reindex(places)  # with a gap at each commit that has no time
        look = style.look(str(method))
        axes.errorbar(places, times["time_ms"], style.time_bars(times), markersize=3, **look)
        style.mark(axes, own.index, times["time_ms"].dropna(), own["marks"], look["color"])
        values += list(times["time_ms"].dropna())
    for place, outcome in enumerate(history.outcomes):
        if outcome.rows is None:
            axes.axvspan(place - 0.5, place + 0.5, color=_GAP, linewidth=0, label="no result")
    limit = 1 + history.threshold
    axes.axhspan(1 / limit, limit, color=_MARGIN, zorder=0)
    axes.set_xlim(-0.5, len(places) - 0.5)
    axes.grid(visible=False, axis="x")
    style.ratio_axis(axes.yaxis, min(*values, 0.8) / 1.2, max(*values, 2) * 1.2)


def _table(rows: pd.DataFrame, history: History) -> pd.DataFrame:
    """A line for each point and commit, with each method's time."""
    methods, places, commits, times = results.methods_that_ran(rows), [], [], []
    for label, point in rows.groupby("point ", sort=False):
        for place, (commit, found, reason, _) in enumerate(history.outcomes):
            own = point[point["run "] == place]
            changes = [x for x in history.findings if (x.commit, x.change.point) == (commit, label)]
            words = "; ".join(f"{x.change.method} {_verdict(x)}" for x in changes)
            places.append(several_runs.axis_cells(point))
            commits.append([commit.short, commit.subject, words or reason or text.NOTHING])
            has_none = found is None or own.empty
            times.append([text.NOTHING if has_none else text.time_cell(own, x) for x in methods])
    described = pd.DataFrame(commits, columns=["commit", "subject", "change"])
    parts = pd.DataFrame(places, dtype=object), described, pd.DataFrame(times, columns=methods)
    return pd.concat(parts, axis=1).fillna(text.NOTHING)


def _verdict(finding: Finding) -> str:
    change = finding.change
    if change.ratio is None:
        return change.verdict
    ratio = text.ratio(change.ratio, interval=True, marks=change.marks)
    return f"{change.verdict}: {ratio} the time of {finding.since.short}"


def _where(finding: Finding, history: History) -> str:
    """Its commit, and any earlier ones that may have had a part in it."""
    commits = [outcome.commit for outcome in history.outcomes]
    between = history.outcomes[commits.index(finding.since) + 1 : commits.index(finding.commit)]
    span = f"{finding.since.short}..{finding.commit.short}"
    if any(outcome.rows is not None for outcome in between):
        return f"{finding.commit}, having built up over {span}"
    if between:
        return f"{finding.commit}, or a commit of {span} that has no result"
    return str(finding.commit)


def show(run: Path, histories: Mapping[str, History]) -> None:
    """Print each study's findings, and its failures with their logs."""
    for study, history in histories.items():
        if history.findings:
            tables.show(_findings_table(history.findings), f"Changes in {study}")
            print(f"{study}: the first change is at {_where(history.findings[0], history)}.")
        elif len(history.measured) > 1:
            beyond = f"the noise and {text.percent(history.threshold)}"
            print(f"{study}: no change lies beyond {beyond}, in {len(history.measured)} commits.")
        else:
            print(f"{study}: fewer than two commits have a result, so nothing was compared.")
        pairs = itertools.pairwise(history.outcomes)
        if broken := [x.commit for before, x in pairs if x.log and before.rows is not None]:
            print(f"{study}: the first commit that breaks it is {broken[0]}.")
        for line in [*_doubts(history), *map(_failure, (x for x in history.outcomes if x.log))]:
            print(f"  {line}")
        if history.measured:
            print(f"  Wrote {run / 'figures' / study}.pdf, .png and its tables")


def _findings_table(findings: Sequence[Finding]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "commit": x.commit.short,
            "subject": x.commit.subject,
            "point": x.change.point,
            "method": x.change.method,
            "change": _verdict(x),
        }
        for x in findings
    )


def _failure(outcome: Outcome) -> str:
    reason = text.on_one_line(outcome.reason).rstrip(".")
    return f"{outcome.commit} has no result: {reason}. Its log is {outcome.log}"


def _doubts(history: History) -> list[str]:
    """What a reader should know before taking the findings for the whole story."""
    lines = [
        f"Neither confirmed nor dismissed: {x.commit}, {x.change.point}, {x.change.method} "
        f"{_verdict(x)}."
        for x in history.unsettled
    ]
    if history.dismissed:
        lines.append(f"Suspects that new measurements dismissed: {len(history.dismissed)}.")
    if len(measured := history.measured) > 1:
        if count := sum(x.verdict == compare.NOISY for x in history.steps):
            lines.append(
                f"Too noisy to tell: {count} of {len(history.steps)} steps between commits."
            )
        frames = [x.rows for x in measured if x.rows is not None]
        if len({rows["source_digest"].iloc[0] for rows in frames}) == 1:
            lines.append("No file that the study is seen to load differs between these commits.")
        if results.scale(frames[0]) == "smoke":
            lines.append("At smoke scale the problems are too small for times to mean much.")
    return lines
