"""Measured values as text, for tables and for the paper's prose."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from flashkernels.bench.results import (
    find,
    leader,
    peers,
    require_one_point,
    speedup,
    timed,
    wrongness,
)
from flashkernels.bench.statistics import Ratio

TIMES = "\N{MULTIPLICATION SIGN}"
NOTHING = "\N{EN DASH}"
# A mark follows a figure that should not be taken at its word. The fonts of Matplotlib, Typst and
# LaTeX all have these four.
NOISY = "\N{DAGGER}"
LONE = "\N{DOUBLE DAGGER}"
WRONG = "\N{SECTION SIGN}"
DOUBTED = "\N{PILCROW SIGN}"
MEANINGS = {
    NOISY: "noisy time",
    LONE: "time from one sample",
    WRONG: "wrong result (outside its contract, or not finite)",
    DOUBTED: "time that is hard to believe",
}


def marks(*rows: Any) -> str:
    """Every mark of these rows, once. A ratio has those of both of its rows."""
    found = {mark for row in rows if row is not None for mark in _marks_of(row)}
    return "".join(mark for mark in MEANINGS if mark in found)


def _marks_of(row: Any) -> list[str]:
    noisy, doubt = getattr(row, "noisy", None), getattr(row, "doubt", None)
    applies = {
        NOISY: pd.notna(noisy) and noisy,
        LONE: np.shape(getattr(row, "samples_ms", ())) == (1,),
        WRONG: wrongness(row),
        DOUBTED: pd.notna(doubt) and doubt,
    }
    return [mark for mark in applies if applies[mark]]


def marks_of_each(rows: pd.DataFrame) -> list[str]:
    return [marks(row) for row in rows.itertuples()]


def ratio_marks(point: pd.DataFrame, method: str, over: str | None = None) -> str:
    """Those of `results.speedup` with the same arguments."""
    require_one_point(point)
    return marks(find(point, method), find(point, over or leader(point)))


def key(shown: Iterable[object], note: str = "") -> list[str]:
    """Each mark that occurs in these texts, with its meaning, unless the note explains it."""
    unexplained = set("".join(map(str, shown))) - set(note)
    return [f"{mark} {meaning}" for mark, meaning in MEANINGS.items() if mark in unexplained]


def on_one_line(words: str) -> str:
    """With a space for each control character."""
    return "".join(character if character.isprintable() else " " for character in words)


def digits(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(ms: float) -> str:
    return f"{digits(ms / 1e3)} s" if ms >= 999.5 else f"{digits(ms)} ms"


def time(row: Any) -> str:
    """A row's, with its marks."""
    return NOTHING if pd.isna(row.time_ms) else duration(row.time_ms) + marks(row)


def time_name(rows: pd.DataFrame) -> str:
    """What a label calls these rows' `time_ms`."""
    return "device time" if "timer" in rows and rows["timer"].eq("device").any() else "time"


def count(value: float) -> str:
    """Of launches or waits, which may be an average over calls."""
    return NOTHING if pd.isna(value) else f"{value:,.1f}".removesuffix(".0")


def megabytes(size: float) -> str:
    return NOTHING if math.isnan(size) else f"{digits(size / 1e6)} MB"


def percent(share: float) -> str:
    if math.isnan(share):
        return NOTHING
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def error(value: float) -> str:
    if math.isnan(value):
        return NOTHING
    return f"{value:.1e}".replace("e-0", "e-").replace("e+00", "").replace("e+0", "e")


def ratio(value: Ratio, interval: bool = False, marks: str = "") -> str:
    bare = f"{digits(value.value)}{TIMES}{marks}"
    if interval and value.low is not None and value.high is not None:
        return f"{bare} ({digits(value.low)} to {digits(value.high)})"
    return bare


def multiple(point: pd.DataFrame, method: str, of: str | None = None, interval: bool = True) -> str:
    """One method's time over another's, by default the leader's, with the marks of both."""
    value = speedup(point, method, of)
    return ratio(value, interval, ratio_marks(point, method, of)) if value else "not measured"


def point(values: Mapping[str, object]) -> str:
    return ", ".join(
        f"{axis} = {value:,}" if isinstance(value, int) else f"{axis} = {value}"
        for axis, value in values.items()
    )


def series(items: Sequence[str]) -> str:
    """'a, b and c'."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def time_cell(point: pd.DataFrame, method: str) -> str:
    """A time, with its ratio to the leader's; or why there is none."""
    require_one_point(point)
    row = find(point, method)
    if row is None:
        status = point.loc[point["method"] == method, "status"]
        return (
            NOTHING
            if status.empty or status.iloc[0] == "unsupported"
            else status.iloc[0].replace("_", " ")
        )
    first = leader(point)
    if method == first or (slower := speedup(point, method, first)) is None:
        return time(row)
    return f"{time(row)} ({ratio(slower, marks=marks(row, find(point, first)))})"


def standing(point: pd.DataFrame) -> str:
    """A clause on our time at one point, and every peer's as a multiple of it."""
    require_one_point(point)
    own = None if point.empty else find(point, leader(point))
    if own is None:
        return "ours did not finish"
    raced = [peer for peer in timed(peers(point))["method"].unique() if speedup(point, peer)]
    others = [f"{peer} takes {multiple(point, peer)}" for peer in raced]
    clause = f"{own.method} takes {time(own)}" + " of device time" * (time_name(point) != "time")
    return f"{clause}; {series(others)} as long" if others else clause
