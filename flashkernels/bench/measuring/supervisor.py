"""Runs a job in a worker, and restarts it without any peer that crashes or hangs."""

import os
import platform
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from flashkernels.bench import provenance
from flashkernels.bench.files import unwritable
from flashkernels.bench.measuring import loading, messages, processes
from flashkernels.bench.measuring.config import Job
from flashkernels.bench.measuring.messages import WHOLE_POINT, Lost
from flashkernels.bench.study import StudyError

_STATISTICS = Path("/proc/vmstat")


class Outcome(NamedTuple):
    path: Path  # the study's parquet file
    resumed: messages.Resuming | None  # what the run had already


def run(job: Job, is_brief: bool = False) -> Outcome:
    """Measure the points that the run lacks. If `is_brief`, their lines go to the study's log."""
    _prepare(job)
    log = job.directory / "logs" / f"{job.study}.log"
    display = _Display(job.study, log if is_brief else None)
    with display.bar, alone(job.directory):
        display.show("starting")
        lost: Lost = {}
        while (path := _attempt(job, lost, log, display)) is None:
            pass
    display.record(f"{job.study}: results are in {path}")
    return Outcome(path, display.resumed)


def profile(job: Job) -> None:
    """Print where the time of the job's one point goes. It takes its turn among the timings."""
    _prepare(job)
    with alone(job.directory) as logs:
        log, (pipe, workers_end) = logs / "profile.log", processes.CONTEXT.Pipe(duplex=False)
        worker = processes.start(
            job.project, f"{__package__}.profiling:work", job, workers_end, log
        )
        workers_end.close()
        try:
            while isinstance(message := pipe.recv(), messages.Note):
                print(message.text, flush=True)
        except EOFError:
            worker.join()
            message = messages.Failed(f"the worker ended with code {worker.exitcode}; see {log}")
        finally:
            worker.kill()
            worker.join()
    if isinstance(message, messages.Failed):
        raise StudyError(f"{job.study}: {message.message}")


def _prepare(job: Job) -> None:
    if job.run in job.project.committed_runs:
        raise StudyError(f"{job.directory} holds committed results: choose another run")
    processes.start_server(processes.FOR_MEASURING, job.scale.device)


@contextmanager
def alone(run: Path) -> Iterator[Path]:
    """Wait until no other job under this results/ uses the machine. Gives the logs' directory."""
    try:
        (run / "logs").mkdir(parents=True, exist_ok=True)
        lock = FileLock(run.parent / f".lock-{platform.node()}").acquire()
    except OSError as error:
        raise unwritable(error.filename, error) from None
    with lock:
        yield run / "logs"


class _Display:
    """A line for each finished point and, on a terminal, a bar that is drawn between calls."""

    def __init__(self, study: str, log: Path | None) -> None:
        self._log = log
        self.resumed: messages.Resuming | None = None
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        words = TextColumn("{task.description}", markup=False)
        columns = (SpinnerColumn(), MofNCompleteColumn(), TimeElapsedColumn(), words)
        self.bar = Progress(*columns, console=self._console, transient=True, auto_refresh=False)
        self.bar.disable = not self._console.is_terminal  # where it would leave an empty line
        self._study, self._task = study, self.bar.add_task("waiting for another job", total=None)
        self._told: set[str] = set()

    def show(self, activity: str, point: messages.Starting | None = None) -> None:
        done, total, label, seconds = point or (0, None, "", None)
        words = " ".join(filter(None, [self._study, label, activity, _time_left(seconds)]))
        self.bar.update(self._task, completed=done, total=total, description=words, refresh=True)

    def tell(self, line: str) -> None:
        if line not in self._told:  # a restarted worker repeats its notes
            self._told.add(line)
            self._console.print(line)

    def record(self, line: str) -> None:
        """A routine line, which a brief display keeps in the log."""
        if self._log is None:
            self.tell(line)
            return
        # The rows are safe, and a full disk is reported when the next ones are written.
        with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
            print(line, file=log)


def _time_left(seconds: float | None) -> str:
    if seconds is None or seconds < 1:
        return ""
    return (
        f"(about {seconds:.0f} s left)" if seconds < 100 else f"(about {seconds / 60:.0f} min left)"
    )


def _attempt(job: Job, lost: Lost, log: Path, display: _Display) -> Path | None:
    """Follow one worker. If a peer or a lack of memory ends it, add to `lost` and return None."""
    known = loading.packages_by_module(), provenance.KNOWN.copy(), dict(os.environ)
    pipe, workers_end = processes.CONTEXT.Pipe(duplex=False)
    worker = processes.start(
        job.project, f"{__package__}.worker:work", job, lost, *known, workers_end, log
    )
    workers_end.close()
    point, kills = messages.Starting(0, 0, "", None), _out_of_memory_kills()
    running: str | None = None
    seconds: float | None = None  # for as long as the running method may be given up
    seen: set[str] = set()
    try:
        while pipe.poll(seconds):
            match message := pipe.recv():
                case messages.Note(text):
                    display.tell(text)
                case messages.Resuming():
                    display.resumed = message
                case messages.Starting():
                    point, running, seen = message, WHOLE_POINT, set()
                    display.show("", point)
                case messages.Calling(running, seconds):
                    if running not in seen:  # drawing while samples are taken would disturb them
                        seen.add(running)
                        display.show(running, point)
                case messages.Returned():
                    running, seconds = WHOLE_POINT, None
                case messages.Measured(summary, left):
                    running, place = None, f"{point.number + 1}/{point.total} {point.label}"
                    display.record(f"{job.study} {place}: {summary} {_time_left(left)}".rstrip())
                case messages.Done(path):
                    worker.join(10)
                    return path
                case messages.Failed(text):
                    raise StudyError(f"{job.study} {point.label}".strip() + f": {text}")
        outcome = {"status": "timeout", "reason": f"no answer in {seconds:g} s"}
    except EOFError:
        worker.join()
        outcome = {"status": "crashed", "reason": f"the worker ended with code {worker.exitcode}"}
        if worker.exitcode in (-signal.SIGINT, -signal.SIGTERM):
            raise StudyError(
                f"{job.study} was interrupted, and the same command resumes it"
            ) from None
        if _out_of_memory_kills() > kills and worker.exitcode == -signal.SIGKILL:
            outcome = {"status": "out_of_memory", "reason": "Linux killed the worker"}
    finally:
        worker.kill()
        worker.join()
    if running is None or (seconds is None and outcome["status"] == "crashed"):
        raise StudyError(f"{job.study} {point.label}: {outcome['reason']}; see {log}")
    lost.setdefault(point.number, {})[running] = outcome
    return None


def _out_of_memory_kills() -> int:
    """Linux grants more memory than it has, and kills the process that comes to use it."""
    count = re.search(r"oom_kill (\d+)", _STATISTICS.read_text()) if _STATISTICS.exists() else None
    return int(count[1]) if count else 0
