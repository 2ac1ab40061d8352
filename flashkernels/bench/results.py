"""Reading a study's parquet file, and comparing its rows."""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.stats

from experiments.harness import provenance
from experiments.harness.records import COLUMNS, SCHEMA_VERSION

OURS = "flashkernels"
ONE_ROUND = 1.5  # a time that has no interval is taken to be right within this factor
_NEEDED = COLUMNS.keys() - {"variant_index", "point_seconds"}  # which older files lack
_ONE_IN_A_FILE = ("study", "device_name", "versions", "source_digest")


class ResultsError(ValueError):
    """Results cannot be read, or what is made from them cannot be written."""


class Ratio(NamedTuple):
    """A speed-up or another figure, with its 95% interval where there are enough rounds for one."""

    value: float
    low: float | None
    high: float | None


def read(path: Path) -> pd.DataFrame:
    try:
        rows = pd.read_parquet(path)
    except (OSError, pa.ArrowException):
        raise ResultsError(
            f"{path} is cut short, damaged or not parquet. If it is a study's, running that study "
            "again rebuilds it from the run's shards, and `git restore` a committed one"
        ) from None
    if fault := _fault(rows):
        raise ResultsError(f"{path} {fault}")
    return rows.reset_index(drop=True)  # a file that pandas has joined may repeat its labels


def _fault(rows: pd.DataFrame) -> str | None:
    """Why these cannot be one run's rows of one study."""
    if rows.empty or not pd.api.types.is_integer_dtype(rows.get("schema_version")):
        return "holds no results of a study"
    if (version := rows["schema_version"].max()) > SCHEMA_VERSION:
        return (
            f"has schema_version {version}, and this release reads {SCHEMA_VERSION}: "
            "upgrade flashkernels"
        )
    if "study" not in rows:
        return "holds no results of a study"
    present = set(rows)
    if lacking := _NEEDED - present or _axes(json.loads(rows["config"].iloc[0])).keys() - present:
        return f"lacks the columns {', '.join(sorted(lacking))}"
    for column in _ONE_IN_A_FILE:
        if rows[column].nunique() > 1:
            return f"mixes rows that differ in {column}: give each its own file"
    if repeated := list(rows["method"][rows.duplicated(["config", "method"])]):
        return f"has {repeated[0]} twice at one point and seed: give each run its own file"
    return None


def files(run: Path) -> list[Path]:
    """A run's parquet files, or the one that is given."""
    return [run] if run.is_file() else sorted(run.glob("*.parquet"))


def read_run(run: Path) -> dict[str, pd.DataFrame]:
    """By study."""
    found: dict[str, pd.DataFrame] = {}
    for rows in map(read, files(run)):
        if found.setdefault(study := rows["study"].iloc[0], rows) is not rows:
            raise ResultsError(f"{run} has two files of {study}: move one away")
    return found


def is_stale(rows: pd.DataFrame) -> bool:
    return provenance.is_stale(rows["config"].iloc[0], rows["source_digest"].iloc[0])


def scale(rows: pd.DataFrame) -> str:
    return json.loads(rows["config"].iloc[0])["scale"]["name"]


def device(rows: pd.DataFrame) -> str:
    """cuda or cpu. A CPU's name ends with its number of threads."""
    return "cpu" if rows["device_name"].iloc[0].endswith(("thread", "threads")) else "cuda"


def points(rows: pd.DataFrame) -> pd.Series:
    """A label for each row's problem, which is the same at every seed, scale and device."""

    def label(config: str) -> str:
        values = json.loads(config)
        file = [f"{data['name']} {data['sha256'][:8]}"] if (data := values.get("data")) else []
        return " ".join([*file, *(f"{axis}={value}" for axis, value in _axes(values).items())])

    return rows["config"].map(label)


def _axes(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in config if key not in ("study", "scale", "seed", "data")}


def is_ours(method: str) -> bool:
    return method.startswith((OURS, "KernelDensity"))


def first_seed(rows: pd.DataFrame) -> pd.DataFrame:
    """Each point's lowest, for reports that show one measurement of it."""
    return rows[rows["seed"] == rows["seed"].groupby(points(rows)).transform("min")]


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
    # Every cell of a table asks, and selecting a frame of one row would take most of a plot's time.
    found = (point["method"].to_numpy() == method) & (point["status"].to_numpy() == "ok")
    return SimpleNamespace(**point.iloc[found.argmax()].to_dict()) if found.any() else None


def fastest(point: pd.DataFrame) -> Any:
    """The row with the least time, or None if none has one."""
    return min(timed(point).itertuples(), key=lambda row: row.time_ms, default=None)


def speedup(point: pd.DataFrame, peer: str, ours: str = OURS) -> Ratio | None:
    """The median, over the rounds that both took part in, of the peer's time over ours."""
    theirs, own = find(point, peer), find(point, ours)
    if theirs is None or own is None or pd.isna(own.time_ms):
        return None
    rounds = min(len(theirs.samples_ms), len(own.samples_ms))
    if rounds < 2:
        return Ratio(theirs.time_ms / own.time_ms, None, None)
    return _median(theirs.samples_ms[:rounds] / own.samples_ms[:rounds])


def time(point: pd.DataFrame, method: str) -> Ratio | None:
    """The median of the method's samples."""
    row = find(point, method)
    return None if row is None or pd.isna(row.time_ms) else _median(row.samples_ms)


def _median(values: Any) -> Ratio:
    """A bootstrap stays within the values, which under six miss the median too often for 95%."""
    median = float(np.median(values))
    if len(values) < 2:
        return Ratio(median, None, None)
    if len(values) < 6:
        margin = np.exp(students_margin(np.log(values)))
        return Ratio(median, median / margin, median * margin)
    bootstrap = scipy.stats.bootstrap(
        (values,), np.median, n_resamples=2000, method="percentile", rng=0
    )
    return Ratio(median, *bootstrap.confidence_interval)


def students_margin(values: Any) -> float:
    """The half-width of their mean's 95% interval."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return float(scipy.stats.t.ppf(0.975, len(values) - 1) * error)


def quotient(above: Ratio | None, below: Ratio | None) -> Ratio | None:
    """Of figures that share no rounds. Its interval joins the far ends of theirs."""
    if above is None or below is None:
        return None
    if above.low is None or above.high is None or below.low is None or below.high is None:
        return Ratio(above.value / below.value, None, None)
    return Ratio(above.value / below.value, above.low / below.high, above.high / below.low)


def bounds(ratio: Ratio) -> tuple[float, float]:
    """The interval by which a ratio of times is judged."""
    if ratio.low is None or ratio.high is None:
        return ratio.value / ONE_ROUND, ratio.value * ONE_ROUND
    return ratio.low, ratio.high
