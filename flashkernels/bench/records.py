"""Result rows on disk: one shard for each point and seed, joined into one file for each study."""

import io
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from flashkernels.bench import files
from flashkernels.bench.project import Project
from flashkernels.bench.provenance import Provenance, short_hash
from flashkernels.bench.study import Row, StudyError

SCHEMA_VERSION = 3
HISTORY = "history"  # in a run's directory: the files that newer measurements have replaced
# The keys of a row's `config` that are not axes of its point.
SETTINGS = ("study", "scale", "seed", "data", "add", "only", "timer", "extra_seeds")
# Every file has these. Sweep axes, `error_*` and `metric_*` columns come from the study.
COLUMNS = {
    "schema_version": pa.int64(),
    "study": pa.string(),
    "method": pa.string(),
    "role": pa.string(),
    "variant": pa.string(),
    "variant_index": pa.int64(),
    "status": pa.string(),
    "reason": pa.string(),
    "seed": pa.int64(),
    "timer": pa.string(),
    "time_ms": pa.float64(),
    "time_ms_lo": pa.float64(),
    "time_ms_hi": pa.float64(),
    "noisy": pa.bool_(),
    "samples_ms": pa.list_(pa.float64()),
    "doubt": pa.string(),
    "wall_ms": pa.float64(),
    "device_ms": pa.float64(),
    "launches": pa.float64(),
    "waits": pa.float64(),
    "clock_mhz": pa.float64(),
    "throttling": pa.string(),
    "first_call_ms": pa.float64(),
    "point_seconds": pa.float64(),
    "peak_bytes": pa.int64(),
    "operations": pa.float64(),
    "bytes": pa.float64(),
    "ceiling_gbps": pa.float64(),
    "ceiling_tflops": pa.float64(),
    "ceiling_half_tflops": pa.float64(),
    "device_name": pa.string(),
    "device_type": pa.string(),
    "versions": pa.string(),
    "sources": pa.string(),
    "source_digest": pa.string(),
    "commit": pa.string(),
    "config": pa.string(),
}


class Records:
    """A study's rows in one run.

    A shard counts as measured if it has these `settings` and this `machine`, it lists all that
    is `declared`, no file that it loaded has changed, and its variables are as in `environment`.
    The others stay on disk, and count again if the change is undone.
    """

    def __init__(
        self,
        project: Project,
        run: Path,
        settings: Mapping[str, Any],
        machine: Mapping[str, str],
        declared: Provenance,
        environment: Mapping[str, str],
    ) -> None:
        self._declared, self._environment = declared, environment
        self._project, self._settings, self._machine = project, dict(settings), dict(machine)
        self.joined = run / f"{settings['study']}.parquet"
        _refuse_newer(read_quietly(self.joined), self.joined)
        self._shards = run / "shards" / settings["study"] / short_hash([settings, machine])
        self._shards.mkdir(parents=True, exist_ok=True)
        # Without it, a job on another node could drop these rows, or delete a shard being read.
        self._lock = FileLock(self._shards.parent / ".lock")
        self._seen: dict[tuple[Path, int], str] = {}  # a shard and when it was written -> config
        self._current: dict[str, list[Row]] = {}  # by config
        self._written: dict[str, int] = {}  # when each of those was, in nanoseconds
        with self._lock:
            self._read_new_shards()

    def has(self, point: Row, seed: int) -> bool:
        return self._config(point, seed) in self._current

    def measured_at(self, point: Row, seed: int) -> float:
        """When a point that it `has` was written, in seconds from the epoch."""
        return self._written[self._config(point, seed)] / 1e9

    def forget(self, tasks: Iterable[tuple[Row, int]]) -> Path | None:
        """Have these points and seeds measured again. It gives what `join` gives.

        Their rows go into the study's file first, and from there to the history when replaced.
        """
        configs = {self._config(point, seed) for point, seed in tasks} & self._current.keys()
        kept = self.join() if configs else None
        with self._lock:
            self._read_new_shards()
            for (path, _), config in self._seen.items():
                if config in configs and self._is_current(_read_shard(path)):
                    path.unlink()
            self._read_new_shards()
        return kept

    def add(self, point: Row, seed: int, rows: Sequence[Row], loaded: Provenance) -> None:
        config = self._config(point, seed)
        shared = {"schema_version": SCHEMA_VERSION, "study": self._settings["study"], "seed": seed}
        shared |= {"config": config} | self._machine | loaded.columns(self._settings) | point
        path = self._shards / f"{short_hash(config)}-{short_hash(loaded)}.parquet"
        _write([shared | row for row in rows], path)
        self._seen = {key: value for key, value in self._seen.items() if key[0] != path}
        self._written[config] = path.stat().st_mtime_ns
        self._seen[path, self._written[config]] = config
        self._current[config] = _read_shard(path)

    def rows(self) -> list[Row]:
        """All that is measured, by point and seed, with methods in the study's order."""

        def place(config: str) -> list[Any]:
            values = json.loads(config)
            return [*axes(values).values(), values["seed"]]

        return [row for config in sorted(self._current, key=place) for row in self._current[config]]

    def join(self) -> Path | None:
        """Write the study's file. If the last one has rows that it lacks, say where that went."""
        with self._lock:
            self._read_new_shards()
            loaded = Provenance({}, {}, {})
            for shard in self._current.values():
                loaded |= Provenance.of_row(shard[0])
            shared = loaded.columns(self._settings)
            rows = [row | shared for row in self.rows()]
            kept = self._keep_replaced(rows)
            _write(rows, self.joined)
        return kept

    def _keep_replaced(self, rows: list[Row]) -> Path | None:
        def measurements(rows: list[Row]) -> set[tuple[Any, ...]]:
            return {tuple(map(row.get, ("config", "method", "point_seconds"))) for row in rows}

        earlier = read_quietly(self.joined)
        if not self.joined.exists() or (earlier and measurements(earlier) <= measurements(rows)):
            return None
        moment = datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")[:-3]
        kept = self.joined.parent / HISTORY / moment / self.joined.name
        files.write(kept, self.joined.read_bytes(), durable=True)
        return kept

    def _read_new_shards(self) -> None:
        on_disk = {(path, path.stat().st_mtime_ns) for path in self._shards.glob("*.parquet")}
        for gone in self._seen.keys() - on_disk:  # a forced job has deleted or replaced it
            self._current.pop(self._seen.pop(gone), None)
        for path, written in sorted(on_disk - self._seen.keys()):
            rows = _read_shard(path)
            self._seen[path, written] = config = rows[0]["config"]
            if config not in self._current and self._is_current(rows):
                self._current[config], self._written[config] = rows, written

    def _is_current(self, shard: list[Row]) -> bool:
        used = Provenance.of_row(shard[0])
        is_alike = used.covers(self._declared) and used.holds_in(self._environment)
        return is_alike and not used.change(self._project)

    def _config(self, point: Row, seed: int) -> str:
        return json.dumps(self._settings | point | {"seed": seed})


def axes(config: Mapping[str, Any]) -> dict[str, Any]:
    """The point in a row's `config`."""
    return {key: value for key, value in config.items() if key not in SETTINGS}


def label(point: Row) -> str:
    return " ".join(f"{axis}={value}" for axis, value in point.items())


def read_quietly(path: Path) -> list[Row]:
    """No rows if the file is missing or damaged, since the shards make a study's file anew."""
    try:
        return pq.ParquetFile(path).read().to_pylist()
    except (OSError, pa.ArrowException):
        return []


def _read_shard(path: Path) -> list[Row]:
    if not (rows := read_quietly(path)):
        raise StudyError(
            f"{path} is cut short or damaged. Delete it, and that one point is measured again"
        )
    _refuse_newer(rows, path)
    return rows


def _refuse_newer(rows: list[Row], path: Path) -> None:
    version = rows[0].get("schema_version") if rows else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise StudyError(
            f"{path} has schema_version {version}, and this release writes {SCHEMA_VERSION}: "
            "upgrade flashkernels, or choose another run"
        )


def _write(rows: Sequence[Row], path: Path) -> None:
    names = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
    table = pa.table(
        {name: pa.array([row.get(name) for row in rows], COLUMNS.get(name)) for name in names}
    )
    content = io.BytesIO()
    pq.write_table(table, content, compression="zstd", write_statistics=False)
    files.write(path, content.getvalue(), durable=True)
