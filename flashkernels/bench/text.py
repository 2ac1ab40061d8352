"""Measured values as text, for tables and for the paper's prose."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from flashkernels.bench.results import find, leader, others, speedup, timed, wrongness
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
    noisy, samples, doubt = (getattr(row, name, None) for name in ("noisy", "samples_ms", "doubt"))
    applies = {
        NOISY: pd.notna(noisy) and noisy,
        LONE: np.shape(samples) == (1,),
        WRONG: wrongness(row),
        DOUBTED: pd.notna(doubt) and doubt,
    }
    return [mark for mark in applies if applies[mark]]


def key(shown: Iterable[object]) -> list[str]:
    """Each mark that occurs in these texts, with its meaning."""
    characters = set("".join(map(str, shown)))
    return [f"{mark} {meaning}" for mark, meaning in MEANINGS.items() if mark in characters]


def digits(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(ms: float) -> str:
    return f"{digits(ms / 1e3)} s" if ms >= 999.5 else f"{digits(ms)} ms"


def time(row: Any) -> str:
    """A row's, marked if it is noisy."""
    return NOTHING if pd.isna(row.time_ms) else duration(row.time_ms) + NOISY * bool(row.noisy)


def megabytes(count: float) -> str:
    return NOTHING if math.isnan(count) else f"{digits(count / 1e6)} MB"


def percent(share: float) -> str:
    if math.isnan(share):
        return NOTHING
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"


def error(value: float) -> str:
    if math.isnan(value):
        return NOTHING
    return f"{value:.1e}".replace("e-0", "e-").replace("e+00", "").replace("e+0", "e")


def ratio(value: Ratio, interval: bool = False) -> str:
    bare = f"{digits(value.value)}{TIMES}"
    if interval and value.low is not None and value.high is not None:
        return f"{bare} ({digits(value.low)} to {digits(value.high)})"
    return bare


def multiple(point: pd.DataFrame, method: str, of: str | None = None) -> str:
    """One method's time over another's, by default the leader's, with its interval."""
    value = speedup(point, method, of)
    return "not measured" if value is None else ratio(value, interval=True)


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
    row = find(point, method)
    if row is None:
        status = point.loc[point["method"] == method, "status"]
        return (
            NOTHING
            if status.empty or status.iloc[0] == "unsupported"
            else status.iloc[0].replace("_", " ")
        )
    slower = None if method == leader(point) else speedup(point, method)
    return time(row) + (f" ({ratio(slower)})" if slower else "")


def standing(point: pd.DataFrame) -> str:
    """A clause on our time at one point, and every peer's as a multiple of it."""
    own = None if point.empty else find(point, leader(point))
    if own is None:
        return "ours did not finish"
    ratios = {peer: speedup(point, peer) for peer in others(timed(point))["method"]}
    peers = [f"{peer} takes {ratio(x, interval=True)}" for peer, x in ratios.items() if x]
    clause = f"{own.method} takes {duration(own.time_ms)}"
    return f"{clause}; {series(peers)} as long" if peers else clause
