"""Threads for CPU kernels that release the GIL.

Numba's own pools are unsafe after a fork or under concurrent callers, depending on which one it
finds. A pool per call is neither, lets Ctrl-C through, and obeys `torch.set_num_threads`.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

# Operations in a task: enough to dwarf its dispatch, few enough to share the load evenly.
_TASK_OPERATIONS = 1 << 25


def for_ranges(task: Callable[[int, int], None], count: int, operations_each: int) -> None:
    """Call `task(start, stop)` on consecutive ranges that cover `range(count)`.

    Ctrl-C waits for the tasks that have begun, so no one item may take long.
    """
    step = max(1, _TASK_OPERATIONS // operations_each)
    starts = range(0, count, step)
    stops = [min(start + step, count) for start in starts]
    workers = min(torch.get_num_threads(), len(starts))
    if workers <= 1:
        list(map(task, starts, stops))
        return
    pool = ThreadPoolExecutor(workers)
    try:
        list(pool.map(task, starts, stops))
    finally:
        pool.shutdown(cancel_futures=True)
