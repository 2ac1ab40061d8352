import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from flashkernels.bench import Report, style, text
from flashkernels.bench.results import find, first_seed
from plots import OURS
from plots._comparing import Comparison, compared

Phrases = Iterator[tuple[str, str]]

# In the order shown, each with what its lines' names begin with.
_TASKS = {
    "sd_kde": "SD-KDE: ",
    "estimator": "in float64: ",
    "density": "",
    "search": "search: ",
    "match": "match: ",
}
# KDE's stages, from the cheapest, with their names and colours.
_STAGES = {
    "products": ("tensor cores", "#0072B2"),
    "local_products": ("tensor cores, local", "#56B4E9"),
    "float32": ("float32 differences", "#009E73"),
    "local_float32": ("float32, local", "#99D8C2"),
    "grid": ("grid", "#E69F00"),
    "nearest_samples": ("nearest samples", "#CC79A7"),
    "float64": ("float64", "#000000"),
}
_TENSOR_CORES = ("products", "local_products")
_SCREENS = {"8_bit": "8-bit screen", "16_bit": "16-bit screen", "tree": "tree"}
_SCREENS |= {"cells": "cells", "groups": "groups"}
# A cause has its stage's colour.
_CAUSES = {
    "products": (*_STAGES["products"], "s"),
    "local": ("local centres", _STAGES["local_products"][1], "P"),
    "float32": (*_STAGES["float32"], "D"),
    "grid": (*_STAGES["grid"], "X"),
    "nearest_samples": (*_STAGES["nearest_samples"], "p"),
    "8_bit": ("8-bit screen", "#332288", "<"),
    "tree": ("tree", "#D55E00", "^"),
    "groups": ("groups", "#882255", "v"),
    "cheap": ("any arithmetic under float64", "#000000", "o"),
}
_GREY, _LINE = "#555555", 0.135  # the latter is a line's height, in inches


class _Line(NamedTuple):
    """One workload."""

    ours: Any
    point: pd.DataFrame

    @property
    def is_kde(self) -> bool:
        return self.ours.task not in ("search", "match")

    @property
    def workload(self) -> str:
        return f"{self.ours.samples.replace('_', ' ')} in {self.ours.d:,} dimensions"

    @property
    def name(self) -> str:
        own = self.ours
        return f"{_TASKS[own.task]}{own.samples.replace('_', ' ')}, {own.d}-D"

    @property
    def causes(self) -> list[str]:
        return list(self.ours.without.split("+"))

    def metric(self, name: str) -> float:
        """NaN if it has none."""
        value = getattr(self.ours, f"metric_{name}", math.nan)
        return math.nan if pd.isna(value) else float(value)

    def kept(self, stage: str) -> float:
        return share if (share := self.metric(f"kept_{stage}")) > 0 else 0.0

    @property
    def first_kept(self) -> float:
        return 1 - self.metric("passed_on")

    @property
    def starts_on_tensor_cores(self) -> bool:
        """A row has no order of stages, but it has a share for each that ran, and the first's."""
        shares = {x: y for x in _STAGES if not math.isnan(y := self.metric(f"kept_{x}"))}
        others = [share for stage, share in shares.items() if stage not in _TENSOR_CORES]
        is_another = any(math.isclose(x, self.first_kept, abs_tol=1e-12) for x in others)
        return len(others) < len(shares) and not is_another

    @property
    def scored(self) -> float:
        """For each neighbour that is wanted."""
        return self.metric("scored") / max(self.ours.k, 1)

    def gain(self, cause: str, over: str = OURS) -> Comparison | None:
        """The time without a cause over that with it."""
        return compared(self.point, f"{OURS}, without {cause}", over)


def report(rows: pd.DataFrame) -> Report:
    points = (point for _, point in first_seed(rows).groupby("config"))
    lines = [_Line(ours, point) for point in points if (ours := find(point, OURS))]
    lines.sort(key=lambda x: (list(_TASKS).index(x.ours.task), x.ours.samples, x.ours.d, x.ours.n))
    kde, searches = [x for x in lines if x.is_kde], [x for x in lines if not x.is_kde]

    bands = [(x, draw) for x, draw in ((kde, _draw_stages), (searches, _draw_scored)) if x]
    figure, panels = style.panels(
        len(bands), 3, (0.4 * len(bands) + 0.4 + _LINE * len(lines)) / len(bands), sharey="row",
        height_ratios=[len(band) + 0.2 for band, _ in bands], width_ratios=[4, 4, 5],
    )  # fmt: skip
    for (band, draw), (left, middle, right) in zip(bands, panels, strict=True):
        draw(left, band)
        _draw_bounds(middle, band, lines)
        _draw_gains(right, band, lines)
        names = [line.name for line in band]
        sizes = (f", {x.ours.n:,}" * (names.count(x.name) > 1) for x in band)
        style.name_points(left, [name + size for name, size in zip(names, sizes, strict=True)])
    panels[-1][1].set_xlabel("bound over true error")
    panels[-1][2].set_xlabel("time without it, over ours")
    _add_legends(figure, lines)
    return Report(figure, pd.DataFrame(map(_cells, lines)), _phrases(lines))


def _add_legends(figure: Figure, lines: list[_Line]) -> None:
    """One above the stages, and one above the times."""
    stages = [
        Patch(color=colour, label=name)
        for stage, (name, colour) in _STAGES.items()
        if any(line.kept(stage) for line in lines)
    ]
    causes = [
        Line2D([], [], label=name, **_look(cause))
        for cause, (name, *_) in _CAUSES.items()
        if any(line.gain(cause) for line in lines)
    ]
    legends: list[tuple[Sequence[Artist], str, Any]] = [
        (stages, "Answered by", "outside upper left"),
        (causes, "Without", "outside upper right"),
    ]
    for handles, title, place in legends:
        if handles:
            figure.legend(
                handles=handles, loc=place, ncols=math.ceil(len(handles) / 3),
                title=title, title_fontsize=7.5, fontsize=7, alignment="left", labelspacing=0.25,
                handlelength=1, handletextpad=0.4, columnspacing=1,
            )  # fmt: skip


def _draw_stages(axes: Axes, lines: list[_Line]) -> None:
    starts = [0.0] * len(lines)
    for stage, (_, colour) in _STAGES.items():
        if any(shares := [line.kept(stage) for line in lines]):
            axes.barh(range(len(lines)), shares, 0.72, starts, color=colour, lw=0)
            starts = [x + y for x, y in zip(starts, shares, strict=True)]
    for place, line in enumerate(lines):
        axes.text(1.04, place, _share(line.first_kept), va="center", size=6.5)
    axes.set_title("kept by the first stage", loc="right", size=6.5, pad=1)
    axes.set(xlim=(0, 1.5), xticks=[0, 0.5, 1], xlabel="queries answered")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params("x", labelsize=7)
    axes.grid(visible=False)


def _draw_scored(axes: Axes, lines: list[_Line]) -> None:
    """A bar from 1, which is the least that any search scores."""
    ends = [line.scored if line.scored > 0 else 1 for line in lines]
    axes.barh(range(len(lines)), [end - 1 for end in ends], 0.72, 1, color="#999999", lw=0)
    for place, (line, end) in enumerate(zip(lines, ends, strict=True)):
        if line.kept("tree"):
            axes.text(1.1, place, "with boxes", va="center", size=6, in_layout=False)
        axes.annotate(
            text.digits(end) if line.scored > 0 else "not counted", (end, place), (2, 0),
            textcoords="offset points", va="center", size=6.5, in_layout=False,
        )  # fmt: skip
    _ratio_axis(axes, [2.5 * end for end in ends])
    axes.set(xlim=(1, None), xlabel="float64 scores over k")
    axes.grid(visible=False, axis="y")


def _draw_bounds(axes: Axes, band: list[_Line], lines: list[_Line]) -> None:
    """Both bands have one scale, which `lines` decide."""
    for place, line in enumerate(band):
        median, least = line.metric("bound"), line.metric("bound_least")
        if math.isfinite(median):
            axes.plot([least, median], [place] * 2, color=_GREY, lw=1, marker="|", markevery=[0])
            axes.plot(median, place, "o", color=_GREY, ms=3.5)
        else:
            axes.text(1.4, place, "no bound measured", va="center", size=6.5, color=_GREY)
    ends = [x.metric(name) for x in lines for name in ("bound", "bound_least")]
    _ratio_axis(axes, [x for x in ends if math.isfinite(x)])


def _draw_gains(axes: Axes, band: list[_Line], lines: list[_Line]) -> None:
    for cause, (_, colour, _) in _CAUSES.items():
        for place, line in enumerate(band):
            if gain := line.gain(cause):
                value, low, high = (x or gain.ratio.value for x in gain.ratio)
                axes.errorbar(value, place, xerr=[[value - low], [high - value]], **_look(cause))
                style.mark(axes, [value], [place], [gain.marks], colour)
    gains = (line.gain(cause) for line in lines for cause in line.causes)
    _ratio_axis(axes, [gain.ratio.value for gain in gains if gain])


def _look(cause: str) -> dict[str, Any]:
    """Cheap arithmetic is a ring, since it can fall on one of the stages that it includes."""
    _, colour, marker = _CAUSES[cause]
    ring = {"ms": 6, "mfc": "none"} if cause == "cheap" else {}
    return {"color": colour, "marker": marker, "ms": 4, "ls": "", "lw": 1} | ring


def _ratio_axis(axes: Axes, values: list[float]) -> None:
    """With ticks at powers of ten, since the panels are narrow."""
    most = max([10, *values]) * 1.6
    style.ratio_axis(axes.xaxis, min([1, *values]) / 1.4, most)
    ticks = [10**x for x in range(0, int(math.log10(most)) + 1, 1 + (most >= 1e4))]
    axes.set_xticks(ticks, [f"{x:,}{text.TIMES}" for x in ticks], size=7)
    axes.axvline(1, color=_GREY, lw=0.6)


def _cells(line: _Line) -> dict[str, str]:
    own, scored = line.ours, line.metric("scored")
    names = {stage: name for stage, (name, _) in _STAGES.items()} | _SCREENS
    sizes = [f"n = {own.n:,}", f"m = {own.m or own.n:,}"]
    sizes += [f"h = {own.h:g}"] * (own.h > 0) + [f"k = {own.k}"] * (not line.is_kde)
    gains = ((_CAUSES[cause][0], line.gain(cause)) for cause in line.causes)
    cells = {
        "workload": ", ".join([line.name, *sizes]),
        "time": text.time(own),
        "answered by": "; ".join(
            f"{name}: {_share(line.kept(stage))}"
            for stage, name in names.items()
            if line.kept(stage)
        ),
        "pairs visited": text.percent(line.metric("visited") or math.nan),
        "float64 scores (most)": "",
        "bound over error (least)": "",
        "time without, over ours": ", ".join(f"{x} {_gain(gain)}" for x, gain in gains if gain),
    }
    if scored > 0:
        most = line.metric("scored_most")
        cells["float64 scores (most)"] = f"{text.digits(scored)} ({most:,.0f})"
    if (bound := line.metric("bound")) > 0:
        cells["bound over error (least)"] = (
            f"{_times(bound)} ({_times(line.metric('bound_least'))})"
        )
    return {name: cell or text.NOTHING for name, cell in cells.items()}


def _phrases(lines: list[_Line]) -> dict[str, str]:
    families = {
        "kde": [x for x in lines if x.ours.task in ("sd_kde", "density")],
        "search": [x for x in lines if x.ours.task == "search"],
        "match": [x for x in lines if x.ours.task == "match"],
    }
    phrases = dict(_of_kde(families["kde"])) | dict(_of_searches(families["search"]))
    if scored := [x.scored for x in families["match"] if x.scored > 0]:
        phrases["match_scored"] = _range(scored, text.digits)
    for family, own in families.items():
        phrases |= dict(_of_family(family, own))
    phrases |= dict(_of_headlines(lines))

    sentences = {
        "kept_range": "KDE's first stage keeps {kept_range} of a workload's queries.",
        "shortlist_range": "A search's screen leaves {shortlist_range} float64 scores for each "
        "neighbour.",
    }
    if found := [words.format(**phrases) for name, words in sentences.items() if name in phrases]:
        phrases["finding"] = " ".join(found)
    return phrases


def _of_family(family: str, lines: list[_Line]) -> Phrases:
    if lines:
        yield f"{family}_workloads", str(len(lines))
    if bounded := [x for x in lines if x.metric("bound") > 0]:
        yield f"{family}_bound", _range([x.metric("bound") for x in bounded], _times)
        yield f"{family}_bound_least", _times(min(x.metric("bound_least") for x in bounded))
    if gains := [gain for x in lines if (gain := x.gain("cheap"))]:
        yield f"{family}_cheap", _range(gains, _gain)


def _of_kde(lines: list[_Line]) -> Phrases:
    if not lines:
        return
    yield "kept_range", _range([x.first_kept for x in lines], _share)
    if shares := sorted(x.first_kept for x in lines if x.starts_on_tensor_cores):
        yield "tensor_first", str(len(shares))
        yield "tensor_kept", text.series([_share(share) for share in shares])
    yield "kde_passed_on", _at_most(lines, lambda x: x.metric("passed_on"))
    yield "float64_reached", _at_most(lines, lambda x: x.kept("float64"))
    meant = [(x.gain(x.causes[0]), x.causes[0]) for x in lines if x.ours.task == "density"]
    if gains := [(gain, cause) for gain, cause in meant if gain and cause != "cheap"]:
        gain, cause = min(gains, key=lambda pair: pair[0].ratio.value)
        yield from (("least_stage", _gain(gain)), ("least_stage_name", _CAUSES[cause][0]))


def _of_searches(lines: list[_Line]) -> Phrases:
    """Of those that a screen serves."""
    if screened := [x for x in lines if not x.kept("tree")]:
        yield "shortlist_range", _range([x.scored for x in screened], text.digits)
        yield "shortlist_most_name", max(screened, key=lambda x: x.scored).workload
    if coarse := [x for x in screened if x.kept("8_bit") or x.metric("passed_on")]:
        yield "search_passed_on", _at_most(coarse, lambda x: x.metric("passed_on"))


def _of_headlines(lines: list[_Line]) -> Phrases:
    """What each cause is worth on the workloads of the README's table."""

    def gains(task: str, samples: str, **names: str) -> Phrases:
        """Each at the first workload of this kind where that cause was removed."""
        own = [x for x in lines if (x.ours.task, x.ours.samples) == (task, samples)]
        for name, cause in names.items():
            if gain := next(filter(None, (x.gain(cause) for x in own)), None):
                yield name, _gain(gain)

    yield from gains("sd_kde", "mixture", sd_kde_tree="tree", sd_kde_products="products")
    yield from gains("density", "towns", towns_tree="tree", towns_cheap="cheap")
    yield from gains("estimator", "cities", cities_tree="tree")
    yield from gains("search", "clusters", search_8_bit="8_bit", search_16_bit="cheap")
    yield from gains("search", "uniform", search_tree="tree")
    yield from gains("match", "fingerprints", match_headline_cheap="cheap", match_groups="groups")
    for line in lines:
        kind = line.ours.task, line.ours.samples
        # Where there is an 8-bit screen, the 16-bit one is timed without it.
        if kind == ("search", "clusters") and (x := line.gain("cheap", f"{OURS}, without 8_bit")):
            yield "search_16_bit", _gain(x)


def _at_most(lines: list[_Line], share: Callable[[_Line], float]) -> str:
    """The largest share of the queries, with its workload."""
    if not share(worst := max(lines, key=share)) > 0:
        return "no query"
    return f"up to {_share(share(worst))} of a workload's queries ({worst.workload})"


def _range(values: list[Any], in_words: Callable[[Any], str]) -> str:
    return " to ".join(dict.fromkeys(map(in_words, (min(values), max(values)))))


def _gain(gain: Comparison) -> str:
    return text.ratio(gain.ratio, marks=gain.marks)


def _times(ratio: float) -> str:
    return text.digits(ratio) + text.TIMES


def _share(share: float) -> str:
    """Near 100%, with the digits that tell it from that."""
    if not 0.9 < share < 1 - 1e-12:
        return text.percent(share)
    return f"{share:.{max(math.ceil(-math.log10(1 - share)) - 2, 1)}%}"
