"""Threads for CPU kernels that release the GIL.

They are torch's own OpenMP threads. Those spin for some milliseconds after each operation of
torch's, so any others would compete with them for the cores, and lose a short call's whole gain.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

from flashkernels._runtime import subnormals, torch_internals

# Operations in a task: enough to dwarf its dispatch, few enough to share the load evenly.
_TASK_OPERATIONS = 1 << 25
# Operations in a stage: a fraction of a second for one thread.
_STAGE_OPERATIONS = 1 << 32

# A C function that calls the Python function that it is given.
_CALL = ctypes.CFUNCTYPE(None, ctypes.py_object)(lambda work: work())


def for_ranges(task: Callable[[int, int], None], count: int, operations_each: int) -> None:
    """Call `task(start, stop)` on consecutive ranges that cover `range(count)`.

    Ctrl-C waits for the tasks that have begun, so cut a long item into `stages`.
    """
    if count and count * operations_each <= _TASK_OPERATIONS:
        task(0, count)
        return
    starts, stops = _cut(count, _TASK_OPERATIONS // max(operations_each, 1))
    ranges, lock = zip(starts, stops, strict=True), threading.Lock()
    errors: list[BaseException] = []

    def next_range() -> tuple[int, int] | None:
        with lock:  # without the GIL, an iterator may give two threads the same item
            return next(ranges, None)

    def take_tasks(flushes: bool) -> None:
        try:
            with subnormals.flushing(flushes):
                while not errors and (taken := next_range()):
                    task(*taken)
        except BaseException as error:  # which cannot pass through C
            errors.append(error)

    if len(starts) > 1 and (threads := torch.get_num_threads()) > 1:
        _on_each_thread(partial(take_tasks, subnormals.is_flushing()), threads)
    if errors:
        raise errors[0]
    for start, stop in ranges:  # all of them, where no threads were wanted
        task(start, stop)


def _on_each_thread(work: Callable[[], None], threads: int) -> None:
    """The caller is one of them. With fewer than torch uses, OpenMP would end the rest."""
    if in_parallel := torch_internals.openmp_function("GOMP_parallel"):
        in_parallel(_CALL, ctypes.py_object(work), threads, 0)
        return
    with ThreadPoolExecutor(threads - 1) as pool:  # as on Windows
        for _ in range(threads - 1):
            pool.submit(work)
        work()


def stages(count: int, operations_each: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover `range(count)`, for work that must go in order and let Ctrl-C through."""
    return zip(*_cut(count, _STAGE_OPERATIONS // operations_each), strict=True)


def _cut(count: int, step: int) -> tuple[range, list[int]]:
    starts = range(0, count, max(1, step))
    return starts, [min(start + starts.step, count) for start in starts]
