"""The threads of the CPU kernels: torch's, and a pool where its OpenMP cannot be called."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from flashkernels._runtime import forks, threads, torch_internals

A_TASK_EACH = threads._TASK_OPERATIONS


@pytest.fixture(autouse=True, params=["openmp", "pool"])
def _three_threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if request.param == "pool":
        monkeypatch.setattr(torch_internals, "openmp_function", lambda name: None)


def on_each_thread(look):
    found, barrier = [], threading.Barrier(3, timeout=60)

    def task(start, stop):
        barrier.wait()
        found.append(look())

    threads.for_ranges(task, 3, A_TASK_EACH)
    return found


def times_taken(count, per_task):
    taken = np.zeros(count, int)

    def task(start, stop):
        taken[start:stop] += 1

    threads.for_ranges(task, count, A_TASK_EACH // per_task)
    return taken.tolist()


@pytest.mark.parametrize("count", [0, 1, 4, 5, 1001])
def test_each_item_is_taken_once(count):
    assert times_taken(count, 4) == [1] * count


def test_two_threads_never_advance_the_iterator_at_once(monkeypatch):
    """Without the GIL both could get the same task. Here the first waits inside for another."""
    inside, overlaps, another_came = threading.Lock(), [], threading.Event()

    def slow_next(iterator, default):
        if not inside.acquire(blocking=False):
            overlaps.append(True)
            another_came.set()
            return next(iterator, default)
        overlaps.append(False)
        another_came.wait(0.2)
        another_came.set()
        taken = next(iterator, default)
        inside.release()
        return taken

    monkeypatch.setattr(threads, "next", slow_next, raising=False)
    assert times_taken(9, 1) == [1] * 9
    assert set(overlaps) == {False}


def test_callers_on_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(times_taken, [500] * 20, [2] * 20)) == [[1] * 500] * 20


def test_the_caller_and_two_others_work_at_once():
    workers = set(on_each_thread(threading.get_native_id))
    assert len(workers) == 3
    assert threading.get_native_id() in workers


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of torch may differ")
def test_torch_still_shares_its_threads(request):
    first, second = (set(on_each_thread(threading.get_native_id)) for _ in range(2))
    assert (first == second) == (request.node.callspec.params["_three_threads"] == "openmp")


def test_an_error_on_another_thread_reaches_the_caller():
    caller = threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        on_each_thread(lambda: 1 / (threading.get_ident() == caller))
    assert times_taken(9, 1) == [1] * 9


def test_ctrl_c_on_the_caller_stops_every_thread():
    begun, caller = [], threading.get_ident()

    def task(start, stop):
        begun.append(start)
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        threads.for_ranges(task, 5000, A_TASK_EACH)
    assert len(begun) < 5000


@pytest.mark.parametrize("flushes", [False, True])
def test_all_threads_treat_subnormals_as_the_caller_does(flushes):
    forks.end_openmp_threads()
    if not torch.set_flush_denormal(not flushes):
        pytest.skip("this processor does not flush")
    try:
        on_each_thread(lambda: None)  # they start with the other setting
        torch.set_flush_denormal(flushes)
        assert on_each_thread(lambda: sys.float_info.min / 2 == 0) == [flushes] * 3
    finally:
        torch.set_flush_denormal(False)
        forks.end_openmp_threads()
