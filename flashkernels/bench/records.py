"""Result rows on disk: one shard for each point and seed, joined into one file for each study."""

import fcntl
import hashlib
import json
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from experiments.harness.config import Job
from experiments.harness.study import StudyError, unwritable

Row = dict[str, Any]

SCHEMA_VERSION = 1
# Every file has these. Sweep axes, `error_*` and `metric_*` columns come from the study.
COLUMNS = {
    "schema_version": pa.int64(),
    "study": pa.string(),
    "method": pa.string(),
    "variant": pa.string(),
    "variant_index": pa.int64(),
    "status": pa.string(),
    "reason": pa.string(),
    "seed": pa.int64(),
    "time_ms": pa.float64(),
    "time_ms_lo": pa.float64(),
    "time_ms_hi": pa.float64(),
    "samples_ms": pa.list_(pa.float64()),
    "first_call_ms": pa.float64(),
    "point_seconds": pa.float64(),
    "peak_bytes": pa.int64(),
    "operations": pa.float64(),
    "bytes": pa.float64(),
    "device_name": pa.string(),
    "versions": pa.string(),
    "source_digest": pa.string(),
    "commit": pa.string(),
    "config": pa.string(),
}


class Records:
    """A study's rows in one run. Only shards that agree with `identity` count as measured."""

    def __init__(self, job: Job, identity: Mapping[str, str]) -> None:
        self._job = job
        self._identity = dict(identity)
        self._joined = job.directory / f"{job.study}.parquet"
        with suppress(OSError, pa.ArrowException):  # the shards make a lost or damaged one anew
            _refuse_newer(pq.read_table(self._joined), self._joined)
        self._shards = job.directory / "shards" / job.study / _hash(identity)
        self._shards.mkdir(parents=True, exist_ok=True)
        self._read: dict[Path, list[Row]] = {}  # a shard never changes

    def has(self, point: Row, seed: int) -> bool:
        return self._shard(point, seed).exists()

    def add(self, point: Row, seed: int, rows: Sequence[Row]) -> None:
        shared = {"schema_version": SCHEMA_VERSION, "study": self._job.study, "seed": seed}
        shared["config"] = json.dumps(self._job.settings | point | {"seed": seed})
        _write([shared | self._identity | point | row for row in rows], self._shard(point, seed))

    def rows(self) -> list[Row]:
        """All that is measured, by point and seed, with methods in the study's order."""
        for path in set(self._shards.glob("*.parquet")) - self._read.keys():
            self._read[path] = _read_shard(path)
        rows = [row for shard in self._read.values() for row in shard]
        return sorted(rows, key=lambda row: [row[key] for key in (*self._job.axes, "seed")])

    def join(self) -> Path:
        with (self._shards.parent / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # or a job on another node could drop these rows
            _write(self.rows(), self._joined)
        return self._joined

    def _shard(self, point: Row, seed: int) -> Path:
        return self._shards / f"{_hash([point, seed])}.parquet"


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _read_shard(path: Path) -> list[Row]:
    try:
        table = pq.read_table(path)
    except (OSError, pa.ArrowException):
        raise StudyError(
            f"{path} is cut short or damaged. Delete it, and that one point is measured again"
        ) from None
    _refuse_newer(table, path)
    return table.to_pylist()


def _refuse_newer(table: pa.Table, path: Path) -> None:
    versions = table["schema_version"].to_pylist() if "schema_version" in table.column_names else []
    version = max(versions, default=0)
    if version > SCHEMA_VERSION:
        raise StudyError(
            f"{path} has schema_version {version}, and this release writes {SCHEMA_VERSION}: "
            "upgrade flashkernels, or choose another run"
        )


def _write(rows: Sequence[Row], path: Path) -> None:
    """Atomically: a reader, or a job that resumes, finds the whole file or the one before it."""
    names = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
    table = pa.table(
        {name: pa.array([row.get(name) for row in rows], COLUMNS.get(name)) for name in names}
    )
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            pq.write_table(table, file, compression="zstd")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        draft.unlink(missing_ok=True)
