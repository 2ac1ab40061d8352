"""The processes that measure and plot. They are forked from a server that has done the imports."""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from multiprocessing.process import BaseProcess
from typing import Any

from flashkernels.bench.project import Project

FOR_MEASURING = ("torch", "pandas", "pyarrow.parquet", "scipy.special", "hydra")
FOR_PLOTTING = (
    *("pandas", "pyarrow.parquet", "scipy.special", "omegaconf", "rich.table"),
    *("matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf"),
)
# Windows cannot fork, so there each process does its own imports.
_HAS_SERVER = "forkserver" in multiprocessing.get_all_start_methods()
CONTEXT: Any = multiprocessing.get_context("forkserver" if _HAS_SERVER else "spawn")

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
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def start_server(modules: Iterable[str], device: str | None = None) -> None:
    """Unless it runs already. It imports the modules while the caller goes on."""
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        # In one of joblib's workers. A child would be told to use that method, and not know it.
        multiprocessing.set_start_method(CONTEXT.get_start_method(), force=True)
    if not _HAS_SERVER:
        return
    from multiprocessing import forkserver

    CONTEXT.set_forkserver_preload(list(modules))
    # The server reads it as it starts. Here it must not stay, or it would pass for the user's.
    if is_tuned := device in ("cpu", "auto") and "GLIBC_TUNABLES" not in os.environ:
        os.environ["GLIBC_TUNABLES"] = _CPU_MALLOC
    try:
        forkserver.ensure_running()
    finally:
        if is_tuned:
            del os.environ["GLIBC_TUNABLES"]


def own_cores() -> set[int]:
    """Those that this process may run on: all of them, where the system does not say."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@contextmanager
def reusing_large_blocks() -> Iterator[None]:
    """As much of `_CPU_MALLOC` as a running process can set. It needs glibc."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return

    def set_thresholds(mmap_bytes: int) -> None:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, mmap_bytes)
        mallopt(_M_TRIM_THRESHOLD, 2 * mmap_bytes - 1)

    set_thresholds(1 << 30)
    try:
        yield
    finally:
        set_thresholds(1 << 25)  # where glibc's own adjustment of them ends


def start(project: Project | None, function: str, *arguments: Any) -> BaseProcess:
    """Call "module:function" in a new process. The caller need not import that module."""
    process = CONTEXT.Process(target=_child, args=(project, function, arguments))
    process.start()
    return process


def _child(project: Project | None, function: str, arguments: tuple[Any, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C also ends a compiled kernel
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if project is not None:
        sys.path.insert(0, str(project.root))
    module, _, name = function.partition(":")
    sys.exit(getattr(import_module(module), name)(*arguments))


def _end_with_parent() -> None:
    """An orphan would go on timing beside the job that resumes its work."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def send_output_to(log: os.PathLike[str]) -> None:
    """All of this process's, including what compiled code and its own children print."""
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
