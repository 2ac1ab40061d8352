"""Runs a job in a worker, and restarts it without any peer that crashes or hangs."""

import fcntl
import multiprocessing
import os
import platform
import re
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from experiments.harness.config import COMMITTED_RUNS, Job
from experiments.harness.study import StudyError, unwritable

# The point's index -> the method -> its status and reason.
Lost = dict[int, dict[str, dict[str, str]]]
WHOLE_POINT = ""  # in place of a method, where memory ran out between calls

# Makes glibc reuse large blocks, as torch's allocator does on a GPU. By default its caches of small
# chunks keep freed blocks from merging, and a blocked peer spends most of its time on page faults.
_CPU_MALLOC = ":".join(
    f"glibc.malloc.{setting}"
    for setting in (
        "tcache_count=0",
        "mxfast=0",
        f"mmap_threshold={1 << 30}",
        f"trim_threshold={1 << 32}",
    )
)


def run(job: Job) -> Path:
    """Measure the points that the run lacks; the study's parquet file."""
    if job.run in COMMITTED_RUNS:
        raise StudyError(f"{job.directory} holds committed results: choose another run")
    if job.scale.device == "cpu":
        os.environ.setdefault("GLIBC_TUNABLES", _CPU_MALLOC)  # the worker reads it as it starts
    log = job.directory / "logs" / f"{job.study}.log"
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        lock = (job.directory.parent / f".lock-{platform.node()}").open("w")
    except OSError as error:
        raise unwritable(error.filename, error) from None
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (
        SpinnerColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with (
        lock,
        Progress(*columns, console=console, transient=True, auto_refresh=False) as progress,
    ):
        task = progress.add_task("waiting for another job", total=None)
        progress.refresh()
        fcntl.flock(lock, fcntl.LOCK_EX)  # two jobs must not time at once on one machine

        def show(done: int, total: int | None, activity: str) -> None:
            description = f"{job.study} {activity}"
            progress.update(
                task, completed=done, total=total, description=description, refresh=True
            )

        show(0, None, "starting")
        lost: Lost = {}
        while (path := _attempt(job, lost, log, show, console.print)) is None:
            pass
    console.print(f"{job.study}: results are in {path}")
    return path


def _attempt(
    job: Job,
    lost: Lost,
    log: Path,
    show: Callable[[int, int | None, str], None],
    tell: Callable[[str], None],
) -> Path | None:
    """Follow one worker. If a peer or a lack of memory ends it, add to `lost` and return None."""
    context = multiprocessing.get_context("spawn")
    pipe, workers_end = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(job, lost, workers_end, str(log)))
    worker.start()
    workers_end.close()
    index, total, point, peer, seconds = 0, None, "", None, None
    running, kills = None, _out_of_memory_kills()
    seen: set[str] = set()
    try:
        while pipe.poll(seconds):
            match pipe.recv():
                case ("plan", total, notes):
                    if notes and not lost:  # a restarted worker would repeat them
                        tell("\n".join(notes))
                case ("point", index, point):
                    running = WHOLE_POINT
                    seen.clear()
                    show(index, total, point)
                case ("call", method, ours, limit):
                    running = method
                    peer, seconds = (None, None) if ours else (method, limit)
                    if method not in seen:  # drawing while samples are taken would disturb them
                        seen.add(method)
                        show(index, total, f"{point} {method}")
                case ("idle",):
                    running, peer, seconds = WHOLE_POINT, None, None
                case ("rows", brief):
                    running = None
                    tell(f"{job.study} {point}: {brief}")
                case ("done", path):
                    worker.join(10)
                    return Path(path)
                case ("error", message):
                    raise StudyError(f"{job.study} {point}".strip() + f": {message}")
        outcome = {"status": "timeout", "reason": f"no answer in {seconds:g} s"}
    except EOFError:
        worker.join()
        outcome = {"status": "crashed", "reason": f"the worker ended with code {worker.exitcode}"}
        if worker.exitcode == -signal.SIGKILL and _out_of_memory_kills() > kills:
            peer, outcome = (
                running,
                {"status": "out_of_memory", "reason": "Linux killed the worker"},
            )
    finally:
        worker.kill()
        worker.join()
    if peer is None:
        raise StudyError(f"{job.study} {point}: {outcome['reason']}; see {log}")
    lost.setdefault(index, {})[peer] = outcome
    return None


def _out_of_memory_kills() -> int:
    """Linux grants more memory than it has, and kills the process that comes to use it."""
    statistics = Path("/proc/vmstat")
    count = re.search(r"oom_kill (\d+)", statistics.read_text()) if statistics.exists() else None
    return int(count[1]) if count else 0


def _work(job: Job, lost: Lost, pipe: Connection, log: str) -> None:
    from experiments.harness.worker import work  # the supervisor needs none of its imports

    work(job, lost, pipe, log)
