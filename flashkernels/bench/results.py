"""Reading a study's parquet file, and comparing its rows."""

import json
import math
from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
import pyarrow as pa

from flashkernels.bench import migration, records, statistics
from flashkernels.bench.project import Project
from flashkernels.bench.provenance import Provenance
from flashkernels.bench.statistics import ONE_ROUND, Ratio
from flashkernels.bench.study import OWN, StudyError

_ONE_IN_A_FILE = ("study", "device_name", "versions", "source_digest")


def read(path: Path) -> pd.DataFrame:
    try:
        rows = pd.read_parquet(path)
    except (OSError, pa.ArrowException):
        raise StudyError(
            f"{path} is cut short, damaged or not parquet. If it is a study's, running that study "
            "again rebuilds it from the run's shards, and `git restore` a committed one"
        ) from None
    rows = _in_todays_format(path, rows.reset_index(drop=True))  # a joined frame may repeat labels
    if fault := _fault(rows):
        raise StudyError(f"{path} {fault}")
    return rows


def _in_todays_format(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    has_version = not rows.empty and pd.api.types.is_integer_dtype(rows.get("schema_version"))
    if has_version and (version := rows["schema_version"].max()) > records.SCHEMA_VERSION:
        raise StudyError(
            f"{path} has schema_version {version}, and this release reads "
            f"{records.SCHEMA_VERSION}: upgrade flashkernels"
        )
    if not has_version or "study" not in rows:
        raise StudyError(f"{path} holds no results of a study")
    try:
        return rows if version == records.SCHEMA_VERSION else migration.upgraded(rows, version)
    except KeyError as error:
        raise StudyError(f"{path} lacks the columns {error.args[0]}") from None


def _fault(rows: pd.DataFrame) -> str | None:
    """Why these cannot be one run's rows of one study."""
    if lacking := records.COLUMNS.keys() - set(rows) or set(axes(rows)) - set(rows):
        return f"lacks the columns {', '.join(sorted(lacking))}"
    for column in _ONE_IN_A_FILE:
        if rows[column].nunique() > 1:
            return f"mixes rows that differ in {column}: give each its own file"
    if repeated := list(rows["method"][rows.duplicated(["config", "method"])]):
        return f"has {repeated[0]} twice at one point and seed: give each run its own file"
    return None


def files(run: Path) -> list[Path]:
    """A run's parquet files, or the one that is given. Of a run's history, each study's latest."""
    if run.name == records.HISTORY and (replaced := sorted(run.glob("*/*.parquet"))):
        return sorted({path.name: path for path in replaced}.values(), key=lambda path: path.name)
    return [run] if run.is_file() else sorted(run.glob("*.parquet"))


def read_run(run: Path) -> dict[str, pd.DataFrame]:
    """By study."""
    found: dict[str, pd.DataFrame] = {}
    for rows in map(read, files(run)):
        if found.setdefault(study := rows["study"].iloc[0], rows) is not rows:
            raise StudyError(f"{run} has two files of {study}: move one away")
    return found


def staleness(rows: pd.DataFrame, run: Path) -> str | None:
    """A clause on what has changed since these rows of the run's were measured, if anything has."""
    project = Project.of_run(run, rows["study"].iloc[0])
    is_committed = run.resolve().name in project.committed_runs
    return Provenance.of_row(rows.iloc[0]).change(project, on_this_machine=not is_committed)


def settings(rows: pd.DataFrame) -> dict[str, Any]:
    """The `config` of the first row."""
    return json.loads(rows["config"].iloc[0])


def axes(rows: pd.DataFrame) -> list[str]:
    """The names of the study's axes."""
    return list(records.axes(settings(rows)))


def scale(rows: pd.DataFrame) -> str:
    return settings(rows)["scale"]["name"]


def points(rows: pd.DataFrame) -> pd.Series:
    """A label for each row's problem, which is the same at every seed, scale and device."""

    def label(config: str) -> str:
        values = json.loads(config)
        file = [f"{data['name']} {data['sha256'][:8]}"] if (data := values.get("data")) else []
        return " ".join([*file, records.label(records.axes(values))])

    return rows["config"].map(label)


def leader(rows: pd.DataFrame) -> str:
    """The method that the others are compared with: the first that is ours, or else the first."""
    return rows["method"].iloc[(rows["role"].to_numpy() == OWN).argmax()]


def ours(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["role"] == OWN]


def with_peers(rows: pd.DataFrame, not_peers: Collection[str] = ()) -> pd.DataFrame:
    """A study's rows with the column `is_peer`, as a plot gets them.

    A *peer* is any method that is not ours, not the leader, and not among `not_peers`.
    """
    is_excluded = rows["method"].isin([leader(rows), *not_peers])
    return rows.assign(is_peer=(rows["role"] != OWN) & ~is_excluded)


def peers(rows: pd.DataFrame) -> pd.DataFrame:
    """Their rows. The project's `not_peers` count only if these come from `with_peers`."""
    if rows.empty:
        return rows
    return rows[(rows if "is_peer" in rows else with_peers(rows))["is_peer"]]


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


def require_one_point(rows: pd.DataFrame) -> None:
    """Refuse rows that differ along an axis. Several seeds of a point are one point."""
    if "config" not in rows or len(configs := set(rows["config"].to_numpy())) < 2:
        return
    settings = [records.axes(json.loads(config)) for config in sorted(configs)]
    if varying := [x for x in settings[0] if any(y.get(x) != settings[0][x] for y in settings)]:
        raise StudyError(
            f"these rows are taken for one point, but they differ in {' and '.join(varying)}. Add "
            f"{varying} to sweep_table's axes, draw a panel for each of rows.groupby({varying}), "
            f"or select one value, as in rows[rows[{varying[0]!r}] == {settings[0][varying[0]]!r}]"
        )


def wrongness(row: Any) -> str | None:
    """Why a row's result is wrong, if it is. An error that is NaN is stored as infinity."""
    if getattr(row, "error_max", None) == math.inf:
        return "not finite"
    return "outside the contract" if (getattr(row, "error_contract", None) or 0) > 1 else None


def find(point: pd.DataFrame, method: str) -> Any:
    """The method's row among those of one point, or None if it has no time there."""
    # Every cell of a table asks, and selecting a frame of one row would take most of a plot's time.
    found = (point["method"].to_numpy() == method) & (point["status"].to_numpy() == "ok")
    if found.sum() > 1:
        require_one_point(point)
    return SimpleNamespace(**point.iloc[found.argmax()].to_dict()) if found.any() else None


def each(rows: pd.DataFrame) -> list[Any]:
    """The rows, with their columns as attributes. For a few wide rows `itertuples` is slow."""
    names = list(rows.columns)
    return [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in rows.to_numpy(object)]


def fastest(point: pd.DataFrame) -> Any:
    """The row with the least time, or None if none has one."""
    return min(timed(point).itertuples(), key=lambda row: row.time_ms, default=None)


def speedup(point: pd.DataFrame, method: str, over: str | None = None) -> Ratio | None:
    """The method's time over another's, by default the leader's, paired by round."""
    if point.empty:
        return None
    require_one_point(point)
    above, below = find(point, method), find(point, over or leader(point))
    if above is None or below is None or pd.isna(below.time_ms):
        return None
    return statistics.paired_ratio(above.samples_ms, below.samples_ms)


def time(point: pd.DataFrame, method: str) -> Ratio | None:
    """The median of the method's samples."""
    row = find(point, method)
    return None if row is None or pd.isna(row.time_ms) else statistics.median(row.samples_ms)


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
