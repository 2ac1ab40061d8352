"""The process that measures a job's points, and reports to the supervisor as it goes."""

import errno
import gc
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib import import_module
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import torch
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from experiments.harness import provenance
from experiments.harness.config import Job
from experiments.harness.measure import Measurement, is_out_of_memory, reason
from experiments.harness.records import Records, Row
from experiments.harness.study import Case, Method, StudyError, unwritable
from experiments.harness.supervisor import WHOLE_POINT, Lost
from experiments.harness.timing import Stopwatch

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Source(Protocol):
    """What `read(file)` returns, in a study that takes a file. `case` gets it as `source`."""

    @property
    def notes(self) -> list[str]:
        """How the file was understood, to be shown to the user."""

    def settle(self, point: Row) -> Row:
        """The point, with the file's values on the axes that the file decides."""


class Plan(NamedTuple):
    points: list[Any]
    case: Callable[[Any, int, torch.device], Case]
    notes: list[str]


def plan(job: Job) -> Plan:
    """The study's distinct points and the maker of their cases, on the job's file if it has one."""
    study = import_module(f"experiments.studies.{job.study}")
    if job.file is None:
        return Plan(_distinct(study, job.points()), study.case, [])
    name = job.file.path.name
    try:
        source: Source = study.read(job.file)
        points = [source.settle(point) for point in job.points()]
    except StudyError as error:
        raise StudyError(f"{name}: {error}") from None
    notes = [f"{name}: {note}" for note in source.notes]
    return Plan(_distinct(study, points), partial(study.case, source=source), notes)


def work(job: Job, lost: Lost, pipe: Connection, log: str) -> None:
    """Measure what is missing, and join the shards. All output goes to the file `log`."""
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    try:
        _sweep(job, lost, pipe)
    except StudyError as error:
        pipe.send(("error", str(error)))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            pipe.send(("error", str(unwritable(error.filename or "a file", error))))
        else:
            with suppress(OSError):
                traceback.print_exc()
            message = f"{type(error).__name__}: {reason(error)} (the traceback is in {log})"
            pipe.send(("error", message))
    gc.freeze()  # or the exit would spend over a second collecting the peers' modules


def _end_with_supervisor() -> None:
    """An orphan would go on timing beside the job that resumes its work."""
    if (supervisor := parent_process()) is not None:
        supervisor.join()
        os._exit(1)


def _sweep(job: Job, lost: Lost, pipe: Connection) -> None:
    points, make_case, notes = plan(job)
    tasks = [(point, seed) for point in points for seed in job.seeds]
    pipe.send(("plan", len(tasks), notes))
    stopwatch = Stopwatch(job.scale.device)
    identity = {
        "device_name": stopwatch.device_name,
        "versions": provenance.versions(),
        "source_digest": provenance.source_digest(job),
    }
    if job.file:
        identity["data_file"] = job.file.path.name
    records, commit = Records(job, identity), provenance.commit()
    for index, (typed, seed) in enumerate(tasks):
        point = asdict(typed)
        if records.has(point, seed):
            continue
        pipe.send(("point", index, " ".join(f"{axis}={value}" for axis, value in point.items())))
        started = time.perf_counter()
        *series, _ = job.axes
        before = [row for row in records.rows() if all(row[a] == point[a] for a in series)]
        set_up = partial(make_case, typed, seed, stopwatch.device)
        rows = _measure(set_up, job, stopwatch, pipe, before, lost.get(index, {}))
        shared = {"commit": commit, "point_seconds": time.perf_counter() - started}
        records.add(point, seed, [row | shared for row in rows])
        pipe.send(("rows", ", ".join(map(_brief, rows))))
    pipe.send(("done", str(records.join())))


def _measure(
    set_up: Callable[[], Case],
    job: Job,
    stopwatch: Stopwatch,
    pipe: Connection,
    before: list[Row],
    lost: Mapping[str, Row],
) -> list[Row]:
    """A point's rows: one for each method, or just one if its inputs do not fit in memory."""
    whole = {"method": "flashkernels", "status": "out_of_memory"}
    if WHOLE_POINT in lost:
        return [whole | lost[WHOLE_POINT]]
    try:
        case = set_up()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return [whole | {"reason": f"setting up the point: {reason(error)}"}]
    smaller = [row for row in before if (row["operations"] or 0) <= case.operations]
    return Measurement(case, job.scale, stopwatch, partial(_watch, pipe), smaller).rows(lost)


def _distinct(study: ModuleType, points: list[Row]) -> list[Any]:
    typed = [_typed(study.Point, point) for point in points]
    return [point for index, point in enumerate(typed) if point not in typed[:index]]


def _typed(schema: type, point: Row) -> Any:
    # A file's name is plain text, whatever it would mean to OmegaConf.
    plain = {
        axis: v.replace("${", r"\${") if isinstance(v, str) else v for axis, v in point.items()
    }
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), plain))
    except (OmegaConfBaseException, ValueError) as error:
        raise StudyError(f"bad sweep point {point}: {str(error).splitlines()[0]}") from None


@contextmanager
def _watch(pipe: Connection, method: Method, seconds: float) -> Iterator[None]:
    pipe.send(("call", method.name, method.ours, seconds))
    try:
        yield
    except Exception:
        if torch.cuda.is_initialized() and not method.ours:
            _exit_if_cuda_is_broken()
        raise
    finally:
        pipe.send(("idle",))


def _exit_if_cuda_is_broken() -> None:
    """A fault in a kernel spoils the whole process, so it counts as that method's crash."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        traceback.print_exc()
        os._exit(1)


def _brief(row: Row) -> str:
    outcome = f"{row['time_ms']:.4g} ms" if "time_ms" in row else row["status"]
    return f"{row['method']} {outcome}"
