"""Timing one call, and the statistics of many."""

import platform
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
import torch

from experiments.harness.study import Call, StudyError

FEWEST_SAMPLES, MOST_SAMPLES = 30, 300
OVERRUN = 5
TIGHT = 0.01  # the half-width of the median's interval, relative to it, at which sampling stops


class Sample(NamedTuple):
    output: Any
    ms: float
    peak_bytes: int | None  # above what was allocated before; measured on a GPU only


class Stopwatch:
    """Synchronised wall time on one device, from a cold L2 cache on a GPU."""

    def __init__(self, device: str) -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device not in ("cpu", "cuda"):
            raise StudyError(f"scale.device must be cuda, cpu or auto, not {device!r}")
        if device == "cuda" and not torch.cuda.is_available():
            raise StudyError("this scale needs a CUDA GPU, and torch finds none: use scale=cpu")
        self.device = torch.device(device)
        self._flush = None
        if device == "cuda":
            cache_bytes = torch.cuda.get_device_properties().L2_cache_size
            self._flush = torch.empty(2 * cache_bytes, dtype=torch.uint8, device=device)

    @property
    def device_name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name()
        info = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
        threads = torch.get_num_threads()
        return f"{model[1] if model else platform.machine()}, {threads} thread{'s' * (threads > 1)}"

    def time(self, call: Call, primed: bool = False) -> Sample:
        """If `primed`, an untimed call comes first, and leaves the host as a loop would."""
        if self._flush is not None:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
        if primed:
            call()
        if self._flush is not None:
            self._flush.zero_()
        self._synchronize()
        start = time.perf_counter()
        output = call()
        self._synchronize()
        ms = 1e3 * (time.perf_counter() - start)
        peak = None if self._flush is None else torch.cuda.max_memory_allocated() - before
        return Sample(output, ms, peak)

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()


def enough(samples_ms: Sequence[float], first_call_ms: float, seconds: float) -> bool:
    """Whether the budget is spent or the median is known well."""
    budget_ms = 1e3 * seconds
    # An interval is worth some overrun, but that of two samples is too wide to decide anything.
    # A lone sample may have stalled, so the first call must have been long too.
    if len(samples_ms) < 3:
        return len(samples_ms) == 1 and min(first_call_ms, *samples_ms) >= OVERRUN * budget_ms
    if sum(samples_ms) >= budget_ms or len(samples_ms) >= MOST_SAMPLES:
        return True
    if len(samples_ms) < FEWEST_SAMPLES:
        return False
    low, median, high = np.percentile(samples_ms, [25, 50, 75])
    notch = 1.58 * (high - low) / np.sqrt(len(samples_ms))  # as in a box plot
    return bool(notch <= TIGHT * median)


def summary(samples_ms: Sequence[float]) -> dict[str, Any]:
    """The median and its 95% bootstrap interval, which one sample does not have."""
    low = high = None
    if len(samples_ms) > 1:
        low, high = scipy.stats.bootstrap(
            (samples_ms,), np.median, n_resamples=2000, method="percentile", rng=0
        ).confidence_interval
    return {
        "time_ms": np.median(samples_ms),
        "time_ms_lo": low,
        "time_ms_hi": high,
        "samples_ms": list(samples_ms),
    }
