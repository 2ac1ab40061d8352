"""Timing one call, and noticing what else the machine does meanwhile."""

import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from flashkernels.bench.measuring.processes import own_cores
from flashkernels.bench.study import Call, StudyError

# Other processes make a point noisy if they take this share of the cores while it is sampled.
_BUSY_SHARE = 0.3
_TICKS_OF_DOUBT = 4  # Linux counts time in ticks, so a short span says little


class Sample(NamedTuple):
    output: Any
    ms: float
    peak_bytes: int | None  # above what was allocated before; measured on a GPU only
    priming_ms: float | None = None  # of the call before it, which does not count
    arguments: tuple[Any, ...] = ()


class Stopwatch:
    """Synchronised wall time on one device, from a cold L2 cache on a GPU.

    Attributes:
        timer: "wall", or "device" if a row's time is to be that in which the GPU is at work.
    """

    def __init__(self, device: str, timer: str = "wall") -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device not in ("cpu", "cuda"):
            raise StudyError(
                f"the device must be cuda, cpu or auto, not {device!r}. cuda is torch's current GPU"
            )
        if device == "cuda" and not torch.cuda.is_available():
            raise StudyError("torch finds no CUDA GPU: use scale=cpu, or the device cpu")
        if timer not in ("wall", "device"):
            raise StudyError(f"the timer must be wall or device, not {timer!r}")
        # A CPU is the device, so there the two are the same.
        self.device, self.timer = torch.device(device), timer if device == "cuda" else "wall"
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

    def time(
        self, call: Call, arguments: Callable[[], tuple[Any, ...]], primed: bool = False
    ) -> Sample:
        """If `primed`, an uncounted call comes first, and leaves the host as a loop would."""
        given, priming_ms = arguments(), None
        if self._flush is not None:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
        if primed:
            other = arguments()
            priming_ms = self._synchronized(call, other)[1]
            if other and other[0] is given[0]:  # one buffer, which is filled anew for each call
                given = arguments()
            del other
        if self._flush is not None:
            self._flush.zero_()
        output, ms = self._synchronized(call, given)
        peak = None if self._flush is None else torch.cuda.max_memory_allocated() - before
        return Sample(output, ms, peak, priming_ms, given)

    def empty_the_cache(self) -> None:
        """By reading, so that no kernel's time includes writing back what a flush left there."""
        assert self._flush is not None
        self._flush.view(torch.int32).max()

    def keep_busy(self, call: Call, arguments: Callable[[], tuple[Any, ...]], ms: float) -> None:
        """Repeat a call for this long in all, or for less if it spends little of that at work."""
        deadline = time.perf_counter() + 2 * ms / 1e3
        while ms > 0 and time.perf_counter() < deadline:
            ms -= self._synchronized(call, arguments())[1]

    def _synchronized(self, call: Call, arguments: tuple[Any, ...]) -> tuple[Any, float]:
        if on_gpu := self.device.type == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        output = call(*arguments)
        if on_gpu:
            torch.cuda.synchronize()
        return output, 1e3 * (time.perf_counter() - start)


class OtherWork:
    """What other processes, and other virtual machines, take of this process's cores."""

    def __init__(self) -> None:
        self._started, self._others = time.perf_counter(), _seconds_of_others()

    def is_heavy(self) -> bool:
        """Since this object was made. It needs Linux."""
        if self._others is None:
            return False
        taken = (_seconds_of_others() or 0) - self._others
        available = (time.perf_counter() - self._started) * len(own_cores())
        return taken > _BUSY_SHARE * available + _TICKS_OF_DOUBT / os.sysconf("SC_CLK_TCK")


def _seconds_of_others() -> float | None:
    if not Path("/proc/stat").exists():
        return None
    ticks, own = 0, {f"cpu{core}" for core in own_cores()}
    for name, *counts in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in own:
            user, nice, system, _, _, interrupts, soft_interrupts, stolen = map(int, counts[:8])
            ticks += user + nice + system + interrupts + soft_interrupts + stolen
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
