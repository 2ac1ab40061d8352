"""Result files of earlier formats, as today's. No other module knows those formats."""

import math

import pandas as pd

from flashkernels.bench import statistics
from flashkernels.bench.study import OWN, PEER

_READ_BELOW = {"method", "device_name", "samples_ms", "time_ms", "time_ms_lo", "time_ms_hi"}
_NEW_NUMBERS = (
    "waits", "clock_mhz", "ceiling_gbps", "ceiling_tflops", "ceiling_half_tflops",
)  # fmt: skip


def upgraded(rows: pd.DataFrame, version: int) -> pd.DataFrame:
    """From version 1 or 2 to version 3.

    Both knew only the wall clock, and their intervals took the rounds for independent. A few
    studies counted their launches, and their kernels' time, as measures of their own.
    """
    if not _READ_BELOW.issubset(rows):
        raise KeyError(", ".join(sorted(_READ_BELOW.difference(rows))))
    timed = rows["samples_ms"].dropna()
    times = pd.DataFrame(map(statistics.time_columns, timed), timed.index)
    times = times.reindex(rows.index, columns=["time_ms_lo", "time_ms_hi", "noisy"])
    if version == 1:
        rows = _with_the_columns_of_version_2(rows, times["noisy"])
    return rows.assign(
        schema_version=3,
        timer="wall",
        time_ms_lo=times["time_ms_lo"].astype(float),
        time_ms_hi=times["time_ms_hi"].astype(float),
        wall_ms=rows["time_ms"],
        launches=rows.get("metric_launches", math.nan),
        device_ms=rows.get("metric_kernels_ms", math.nan),
        doubt=None,
        throttling=None,
        **dict.fromkeys(_NEW_NUMBERS, math.nan),
    )


def _with_the_columns_of_version_2(rows: pd.DataFrame, noisy: pd.Series) -> pd.DataFrame:
    """Version 1 told roles and devices by their names. It lists no sources, so it is stale."""
    is_own = rows["method"].str.startswith(("flashkernels", "KernelDensity"))
    is_cpu = rows["device_name"].str.endswith(("thread", "threads"))
    return rows.assign(
        role=is_own.map({True: OWN, False: PEER}),
        device_type=is_cpu.map({True: "cpu", False: "cuda"}),
        noisy=noisy.astype(object).where(noisy.notna(), None),
        sources="{}",
        **{name: None for name in ("variant_index", "point_seconds") if name not in rows},
    )
