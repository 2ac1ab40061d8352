"""Reading a study's parquet file, and comparing its rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

SCHEMA_VERSION = 1
OURS = "flashkernels"


class Ratio(NamedTuple):
    """A speed-up, with its 95% interval where there are enough rounds for one."""

    value: float
    low: float | None
    high: float | None


def read(path: Path) -> pd.DataFrame:
    rows = pd.read_parquet(path)
    version = rows["schema_version"].max()
    if version > SCHEMA_VERSION:
        raise ValueError(
            f"{path} has schema_version {version}; this release reads {SCHEMA_VERSION}"
        )
    return rows


def first_seed(rows: pd.DataFrame) -> pd.DataFrame:
    """For reports that show one measurement of each point."""
    return rows[rows["seed"] == rows["seed"].min()]


def timed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["status"] == "ok"]


def methods_that_ran(rows: pd.DataFrame) -> list[str]:
    """Those with a time at some point, in the study's order."""
    ran = set(timed(rows)["method"])
    return [method for method in rows["method"].unique() if method in ran]


def at(rows: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """The rows that have these values in the columns that index them."""
    return rows[(rows[values.index] == values).all(axis=1)]


def find(point: pd.DataFrame, method: str) -> Any:
    """The method's row among those of one point, or None if it has no time there."""
    return next(timed(point[point["method"] == method]).itertuples(), None)


def speedup(point: pd.DataFrame, peer: str, ours: str = OURS) -> Ratio | None:
    """The median, over the rounds that both took part in, of the peer's time over ours."""
    theirs, own = find(point, peer), find(point, ours)
    if theirs is None or own is None:
        return None
    rounds = min(len(theirs.samples_ms), len(own.samples_ms))
    if rounds < 2:
        return Ratio(theirs.time_ms / own.time_ms, None, None)
    ratios = theirs.samples_ms[:rounds] / own.samples_ms[:rounds]
    bootstrap = scipy.stats.bootstrap(
        (ratios,), np.median, n_resamples=2000, method="percentile", rng=0
    )
    return Ratio(float(np.median(ratios)), *bootstrap.confidence_interval)
