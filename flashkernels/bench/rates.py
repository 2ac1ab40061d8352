"""What follows from a row's time: its rates, and the host's share of it."""

import pandas as pd


def with_rates(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with three more columns, which are null where there is nothing to take them from.

    `gbps` and `tflops` are the point's `bytes` and `operations` over the time, in GB/s and TFLOP/s.
    `host_share` is the part of the wall time, from 0 to 1, in which the GPU was idle.
    """
    given = rows[["bytes", "operations", "time_ms", "device_ms", "wall_ms"]].astype(float)
    positive = given.where(given > 0)
    return rows.assign(
        gbps=positive["bytes"] / positive["time_ms"] / 1e6,
        tflops=positive["operations"] / positive["time_ms"] / 1e9,
        # The two times come from different samples, so the device's can be the longer by a little.
        host_share=(1 - given["device_ms"] / positive["wall_ms"]).clip(lower=0),
    )
