"""Result files of earlier formats, as today's. No other module knows those formats."""

import pandas as pd

from flashkernels.bench import statistics
from flashkernels.bench.study import OWN, PEER

_READ_BELOW = {"method", "device_name", "samples_ms", "time_ms", "time_ms_lo", "time_ms_hi"}


def from_version_1(rows: pd.DataFrame) -> pd.DataFrame:
    """Version 1 told roles and devices by their names, and took a time's interval by bootstrap.

    It has no list of sources, so its rows count as stale.
    """
    if not _READ_BELOW.issubset(rows):
        raise KeyError(", ".join(sorted(_READ_BELOW.difference(rows))))
    timed = rows["samples_ms"].dropna()
    times = pd.DataFrame(map(statistics.time_columns, timed), timed.index)
    times = times.reindex(rows.index, columns=["time_ms_lo", "time_ms_hi", "noisy"])
    is_own = rows["method"].str.startswith(("flashkernels", "KernelDensity"))
    is_cpu = rows["device_name"].str.endswith(("thread", "threads"))
    return rows.assign(
        schema_version=2,
        role=is_own.map({True: OWN, False: PEER}),
        device_type=is_cpu.map({True: "cpu", False: "cuda"}),
        time_ms_lo=times["time_ms_lo"].astype(float),
        time_ms_hi=times["time_ms_hi"].astype(float),
        noisy=times["noisy"].astype(object).where(times["noisy"].notna(), None),
        sources="{}",
        **{name: None for name in ("variant_index", "point_seconds") if name not in rows},
    )
