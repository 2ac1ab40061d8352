"""Measure all methods at one point: warm each up, check its output, then sample in rounds."""

import gc
import random
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import torch

from experiments.harness import timing
from experiments.harness.config import Scale
from experiments.harness.records import Row
from experiments.harness.study import Call, Case, Method, StudyError, Unsupported

# Tells the supervisor that a method is running, and how many seconds it may take.
Watch = Callable[[Method, float], AbstractContextManager[None]]

# A call is given up for lost at this multiple of the scale's limit.
PATIENCE = 4
# A shorter call is primed. Otherwise it would pay for the caches that the method before it evicted
# and the threads that it left spinning, which can double a time.
SHORT_MS = 100
# Where a call would take longer, variants are not compared again: the losers would take minutes.
LONG_SECONDS = 4


@dataclass
class _Entry:
    method: Method
    row: Row
    call: Call | None = None  # set once warmed up
    samples: list[float] = field(default_factory=list)


@dataclass
class Measurement:
    """One point. `smaller` holds the rows of the points before it along the last axis."""

    case: Case
    scale: Scale
    stopwatch: timing.Stopwatch
    watch: Watch
    smaller: Sequence[Row]

    def rows(self, lost: Mapping[str, Row]) -> list[Row]:
        """A row for each method. `lost` has those that took an earlier worker down."""
        work = {"operations": self.case.operations, "bytes": self.case.bytes}
        entries = [
            _Entry(
                method, {"method": method.name, "status": "ok", **work, **lost.get(method.name, {})}
            )
            for method in self.case.methods
        ]
        for entry in _healthy(entries):
            with _failure_as_row(entry):
                self._warm_up(entry)
        if self.case.timed:
            with _old_objects_frozen():
                self._sample_in_rounds(entries)
        return [entry.row for entry in entries]

    def _sample_in_rounds(self, entries: Sequence[_Entry]) -> None:
        order = random.Random(0)
        while active := [entry for entry in _healthy(entries) if not self._has_enough(entry)]:
            order.shuffle(active)  # so that no method always inherits the same one's caches
            for entry in active:
                with _failure_as_row(entry):
                    self._sample(entry)

        for entry in _healthy(entries):
            entry.row |= timing.summary(entry.samples)

    def _has_enough(self, entry: _Entry) -> bool:
        budget = self.scale.seconds_per_method
        return timing.enough(entry.samples, entry.row["first_call_ms"], budget)

    def _warm_up(self, entry: _Entry) -> None:
        method = entry.method
        seconds, last_index = self._prediction(method)
        if seconds > self.scale.seconds_per_call and not method.ours:
            reason = f"smaller points predict more than {self.scale.seconds_per_call:g} s a call"
            entry.row |= {"status": "skipped", "reason": reason}
            return

        variants = dict(method.call) if isinstance(method.call, Mapping) else {"": method.call}
        # Counted from the end, because the smallest blocks merge as the problem grows.
        labels, calls = list(variants), dict(enumerate(variants.values(), -len(variants)))
        if seconds > min(LONG_SECONDS, self.scale.seconds_per_call / 2) and last_index in calls:
            calls = {last_index: calls[last_index]}
        index, first = self._fastest(method, calls)

        entry.call = calls[index]
        entry.row["first_call_ms"] = first.ms
        if isinstance(method.call, Mapping):
            entry.row |= {"variant": labels[index], "variant_index": index}
        entry.row |= self.case.assess(method.name, first.output)
        excess = entry.row.get("error_contract", 0)
        if method.ours and not excess <= 1:
            raise StudyError(f"{method.name} is outside its contract, by a factor of {excess:.3g}")
        if self._is_a_sample(method, first):
            entry.samples.append(first.ms)

    def _sample(self, entry: _Entry) -> None:
        assert entry.call is not None
        short = min([entry.row["first_call_ms"], *entry.samples]) < SHORT_MS
        sample = self._time(entry.method, entry.call, primed=short)
        if not short and sample.ms < SHORT_MS:  # the first call was long only because it compiled
            sample = self._time(entry.method, entry.call, primed=True)
        entry.samples.append(sample.ms)
        entry.row["peak_bytes"] = sample.peak_bytes

    def _prediction(self, method: Method) -> tuple[float, int | None]:
        """The seconds that a call would take, from the largest smaller point, and its variant.

        The variant of a short call, whose time may be mostly overhead, is no guide to a long one's.
        """
        own = [row for row in self.smaller if row["method"] == method.name]
        if any(row["status"] == "timeout" for row in own):
            return float("inf"), None
        timed = [row for row in own if row["time_ms"] is not None]
        if not timed:
            return 0.0, None
        last = max(timed, key=lambda row: row["operations"])
        seconds = last["time_ms"] / 1e3 * self.case.operations / last["operations"]
        return seconds, last.get("variant_index") if last["time_ms"] >= SHORT_MS else None

    def _is_a_sample(self, method: Method, first: timing.Sample) -> bool:
        """Whether a first call is long, and had nothing to compile, so that it need not repeat."""
        return not method.warms_up and first.ms >= 1e3 * self.scale.seconds_per_method

    def _fastest(self, method: Method, calls: Mapping[int, Call]) -> tuple[int, timing.Sample]:
        """The key of the variant to keep, and its first call."""
        firsts = {index: self._time(method, call, first=True) for index, call in calls.items()}
        index = next(iter(calls))
        if len(calls) > 1:
            index = min(calls, key=lambda index: self._best_ms(method, calls[index], firsts[index]))
        return index, firsts[index]

    def _best_ms(self, method: Method, call: Call, first: timing.Sample) -> float:
        if self._is_a_sample(method, first):
            return first.ms
        times = [self._time(method, call).ms]
        while len(times) < 20 and sum(times) < SHORT_MS:
            times.append(self._time(method, call).ms)
        return min(times)

    def _time(
        self, method: Method, call: Call, first: bool = False, primed: bool = False
    ) -> timing.Sample:
        seconds = PATIENCE * self.scale.seconds_per_call
        if first and method.warms_up:
            seconds += self.scale.seconds_to_compile
        with self.watch(method, seconds):
            return self.stopwatch.time(call, primed)


def _healthy(entries: Sequence[_Entry]) -> list[_Entry]:
    return [entry for entry in entries if entry.row["status"] == "ok"]


@contextmanager
def _old_objects_frozen() -> Iterator[None]:
    """A full garbage collection would walk every peer's modules, and stall a sample for 0.5 s."""
    gc.collect(1)  # so that the warm-up's garbage does not keep its tensors
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _failure_as_row(entry: _Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, Unsupported):
            status = "unsupported"
        elif is_out_of_memory(error):
            status = "out_of_memory"
        elif entry.method.ours:
            raise
        else:
            status = "missing" if isinstance(error, ModuleNotFoundError) else "failed"
            traceback.print_exc()
        entry.row |= {"status": status, "reason": reason(error)}


def is_out_of_memory(error: Exception) -> bool:
    """torch's CPU allocator raises a plain RuntimeError."""
    refused = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return refused or isinstance(error, MemoryError | torch.OutOfMemoryError)


def reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
