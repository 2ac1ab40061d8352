"""What a worker says of its progress: each point's outcome, and the time that is left."""

import json
import math
from collections.abc import Sequence

from flashkernels.bench import records, statistics
from flashkernels.bench.measuring.config import Job
from flashkernels.bench.study import ADDED, Row


class Forecast:
    """From what each point took in an earlier run, scaled by how this one has gone so far."""

    def __init__(self, job: Job, labels: list[str]) -> None:
        committed = [
            run for run, scale in job.project.committed_runs.items() if scale == job.scale.name
        ]
        runs = [*(job.project.root / "results" / run for run in committed), job.directory]
        earlier = {
            records.label(records.axes(json.loads(row["config"]))): row["point_seconds"]
            for run in runs
            for row in records.read_quietly(run / f"{job.study}.parquet")
            if row.get("config") and row.get("point_seconds")
        }
        self._is_informed = bool(labels) and all(label in earlier for label in labels)
        self._expected = [earlier[label] if self._is_informed else 1.0 for label in labels]
        self._spent: list[float] = []

    def finish_one(self, seconds: float) -> None:
        self._spent.append(seconds)

    def seconds_left(self) -> float | None:
        done = len(self._spent)
        if not done:
            return sum(self._expected) if self._is_informed else None
        return sum(self._expected[done:]) * sum(self._spent) / sum(self._expected[:done])


def summary(rows: Sequence[Row]) -> str:
    """Each method's time. An added function also has its ratio to the first, and its error."""
    return ", ".join(f"{row['method']} {_outcome(row, rows[0])}" for row in rows)


def _outcome(row: Row, first: Row) -> str:
    if "time_ms" not in row:
        is_expected = row["status"] in ("ok", "unsupported", "skipped") and row["role"] != ADDED
        return row["status"] + ("" if is_expected or "reason" not in row else f" ({row['reason']})")
    remarks, excess = ["noisy"] * row["noisy"], row.get("error_contract")
    remarks += ["one sample"] * (len(row["samples_ms"]) == 1)
    remarks += [f"DOUBTFUL: {row['doubt']}"] if row.get("doubt") else []
    if row["role"] == ADDED and "time_ms" in first and first is not row:
        ratio = statistics.paired_ratio(row["samples_ms"], first["samples_ms"]).value
        remarks.append(f"{ratio:.3g} times the time of {first['method']}")
    if excess is not None and not excess <= 1:
        wrong = f"WRONG: outside the contract by a factor of {excess:.3g}"
        wrong += f", with errors up to {row['error_max']:.2g}" if "error_max" in row else ""
        wrong += f" in {row['error_share']:.2%} of the results" if "error_share" in row else ""
        remarks.append(wrong)
    elif row.get("error_max") == math.inf:
        remarks.append("WRONG: not finite")
    elif excess is not None and row["role"] == ADDED:
        remarks.append("within the contract")
    unit = "ms on the device" if row.get("timer") == "device" else "ms"
    return f"{row['time_ms']:.4g} {unit}" + (f" ({'; '.join(remarks)})" if remarks else "")
