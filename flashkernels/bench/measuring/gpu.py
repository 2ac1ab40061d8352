"""What a GPU does during a call, from torch's profiler, and its state, from NVML.

Nothing here changes the GPU's settings.
"""

import json
import os
import tempfile
import warnings
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile, record_function

from flashkernels.bench.study import StudyError, Unsupported

_LABEL = "flashkernels sample"
# A trace's categories of events: the GPU's own work, and the host's calls of CUDA.
WORK, _HOST_CALLS = ("kernel", "gpu_memcpy", "gpu_memset"), ("cuda_runtime", "cuda_driver")
_BRACKET = "cudaDeviceSynchronize"
# NVML's bits. Long float16 products always meet the power cap, so it alone marks no time as noisy.
_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "power brake",
}
_HARMLESS = ("", "power cap")


class Activity(NamedTuple):
    """Of one call."""

    ms: float  # in which the GPU was at work. Kernels that run side by side count once
    launches: int  # its kernels, copies and fills
    waits: int  # the times that the host stopped for it


@contextmanager
def profiler() -> Iterator[profile]:
    """Of the host and the GPU. Afterwards it lets go of CUDA, or every launch would stay slower."""
    before = os.environ.get("TEARDOWN_CUPTI")
    os.environ["TEARDOWN_CUPTI"] = before or "1"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Profiler clears events")
            with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as session:
                yield session
        torch.cuda.synchronize()  # it lets go at the end of CUDA's next call
    finally:
        if before is None:
            del os.environ["TEARDOWN_CUPTI"]


def trace_of(session: profile) -> bytes:
    """In Chrome's format, which Perfetto opens too."""
    with tempfile.TemporaryDirectory() as folder:
        session.export_chrome_trace(str(path := Path(folder, "trace.json")))
        return path.read_bytes()


class Recording:
    """Calls under one profiler.

    Attributes:
        activities: By the calls' keys, once the recording is over. There are none if another
            profiler has the GPU.
    """

    def __init__(self) -> None:
        self._keys: list[Hashable] = []
        self.activities: dict[Hashable, list[Activity]] = {}

    def call(self, key: Hashable, call: Callable[[], Any]) -> None:
        self._keys.append(key)
        with record_function(_LABEL):
            torch.cuda.synchronize()
            try:
                call()
            finally:
                torch.cuda.synchronize()

    @contextmanager
    def running(self) -> Iterator[None]:
        with profiler() as session:
            yield
        events = json.loads(trace_of(session), strict=False)["traceEvents"]
        for key, activity in zip(self._keys, activities(events), strict=False):
            if activity is not None:
                self.activities.setdefault(key, []).append(activity)


def activities(events: Sequence[dict[str, Any]]) -> Iterator[Activity | None]:
    """For each labelled call in a trace, what lies between the two waits that bracket it.

    The host's and the GPU's clocks can disagree by more than a short call takes. So the GPU's work
    is told by its *correlation*, which counts the host's calls of CUDA.
    """

    def ordered(kinds: Sequence[str], key: Callable[[Any], float]) -> list[Any]:
        return sorted((x for x in events if x.get("cat") in kinds), key=key)

    def between(
        found: list[Any], key: Callable[[Any], float], low: float, high: float
    ) -> list[Any]:
        return found[bisect_left(found, low, key=key) : bisect_left(found, high, key=key)]

    host, work = ordered(_HOST_CALLS, _start), ordered(WORK, _correlation)
    for span in (x for x in ordered(["user_annotation"], _start) if x["name"] == _LABEL):
        calls = between(host, _start, span["ts"], span["ts"] + span["dur"])
        brackets = [_correlation(x) for x in calls if x["name"] == _BRACKET]
        if len(brackets) < 2:
            yield None
            continue
        own = between(work, _correlation, brackets[0], brackets[-1])
        waits = sum(_is_wait(x["name"]) for x in calls) - 2
        yield Activity(_busy_microseconds(own) / 1e3, len(own), waits)


def activity_columns(
    found: Sequence[Activity], period: int, is_timer: bool
) -> tuple[dict[str, float], list[float]]:
    """A method's columns, and its samples of the GPU's time. Each is the mean of `period` calls."""
    if is_timer and not found:
        raise StudyError("torch's profiler cannot see the GPU. Is another profiler running?")
    if not found:
        return {}, []
    samples = np.reshape(found[: len(found) // period * period], (-1, period, 3)).mean(1)
    ms, launches, waits = np.median(samples, 0).tolist()
    if is_timer and not ms:
        raise Unsupported("it does no work on the GPU, which is all that the device's timer sees")
    return {"device_ms": ms, "launches": launches, "waits": waits}, samples[:, 0].tolist()


def _start(event: Any) -> float:
    return event["ts"]


def _correlation(event: Any) -> float:
    return event["args"].get("correlation", -1)


def _is_wait(name: str) -> bool:
    return "Synchronize" in name or ("Memcpy" in name and "Async" not in name)


def _busy_microseconds(work: Sequence[Any]) -> float:
    """The length of the union of their spans."""
    total, end = 0.0, 0.0
    for event in sorted(work, key=_start):
        total += max(event["dur"] - max(end - event["ts"], 0), 0)
        end = max(end, event["ts"] + event["dur"])
    return total


class State(NamedTuple):
    clock_mhz: int
    reasons: frozenset[str]  # for which the clock is held down


def state() -> State | None:
    """Of the current GPU, or None if NVML cannot tell."""
    import pynvml

    try:
        handle = _handle(torch.cuda.current_device())
        held = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        clock = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
    except pynvml.NVMLError:
        return None
    return State(clock, frozenset(reason for bit, reason in _REASONS.items() if held & bit))


@cache
def _handle(index: int) -> Any:
    """By its UUID, since NVML and CUDA may number the GPUs differently."""
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(index).uuid}")


def state_columns(states: Sequence[State]) -> dict[str, Any]:
    """The lowest clock, and every reason."""
    if not states:
        return {}
    reasons = sorted({reason for state in states for reason in state.reasons})
    return {"clock_mhz": min(x.clock_mhz for x in states), "throttling": ", ".join(reasons)}


def is_disturbed(throttling: str | None) -> bool:
    return throttling is not None and throttling not in _HARMLESS
