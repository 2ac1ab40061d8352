"""The process that measures a job's points, and reports to the supervisor as it goes."""

import os
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from experiments.harness.measure import Measurement
from experiments.harness.records import Records, Row
from experiments.harness.study import Case, Method, StudyError
from experiments.harness.supervisor import Lost
from experiments.harness.timing import Stopwatch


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
        traceback.print_exc()
        pipe.send(("error", f"{type(error).__name__}: {error} (the traceback is in {log})"))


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
        case = make_case(typed, seed, stopwatch.device)
        *series, _ = job.axes
        smaller = [
            row
            for row in records.rows()
            if all(row[axis] == point[axis] for axis in series)
            and row["operations"] <= case.operations
        ]
        measurement = Measurement(case, job.scale, stopwatch, partial(_watch, pipe), smaller)
        rows = measurement.rows(lost.get(index, {}))
        records.add(point, seed, [row | {"commit": commit} for row in rows])
        pipe.send(("rows", ", ".join(map(_brief, rows))))
    pipe.send(("done", str(records.join())))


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
