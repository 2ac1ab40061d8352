"""Threads for CPU kernels that release the GIL.

Numba's own pools are unsafe after a fork or under concurrent callers, depending on which one it
finds. A pool per call is neither, lets Ctrl-C through, and obeys `torch.set_num_threads`.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

# Operations in a task: enough to dwarf its dispatch, few enough to share the load evenly.
_TASK_OPERATIONS = 1 << 25
# Operations in a stage: a fraction of a second for one thread.
_STAGE_OPERATIONS = 1 << 32


def for_ranges(task: Callable[[int, int], None], count: int, operations_each: int) -> None:
    """Call `task(start, stop)` on consecutive ranges that cover `range(count)`.

    Ctrl-C waits for the tasks that have begun, so cut a long item into `stages`.
    """
    starts, stops = _cut(count, _TASK_OPERATIONS // operations_each)
    workers = min(torch.get_num_threads(), len(starts))
    if workers <= 1:
        list(map(task, starts, stops))
        return
    pool = ThreadPoolExecutor(workers)
    try:
        list(pool.map(task, starts, stops))
    finally:
        pool.shutdown(cancel_futures=True)


def stages(count: int, operations_each: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover `range(count)`, for work that must go in order and let Ctrl-C through."""
    return zip(*_cut(count, _STAGE_OPERATIONS // operations_each), strict=True)


def _cut(count: int, step: int) -> tuple[range, list[int]]:
    starts = range(0, count, max(1, step))
    return starts, [min(start + starts.step, count) for start in starts]
