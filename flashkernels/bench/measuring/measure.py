"""Measure all methods at one point: warm each up, check its output, then sample in rounds."""

import gc
import math
import random
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from flashkernels.bench import statistics
from flashkernels.bench.measuring import timing
from flashkernels.bench.study import (
    PEER,
    Call,
    Case,
    Columns,
    Method,
    Row,
    StudyError,
    Unsupported,
    first_line,
)

# Tells the supervisor that a method is running, and how many seconds it may take.
Watch = Callable[[Method, float], AbstractContextManager[None]]

# A call is given up for lost at this multiple of its limit.
PATIENCE = 4
# A shorter call is primed. Otherwise it would pay for the caches that the method before it evicted
# and the threads that it left spinning, which can double a time.
PRIMED_MS = 30
# A device that has idled is slow at first. No shorter sample counts before it has worked this long.
SETTLING_MS = 125
# A shorter call may be mostly overhead, so its best variant is no guide to a larger point's.
TELLING_MS = 100
# Where a call would take longer, variants are not compared again: the losers would take minutes.
LONG_SECONDS = 4
# A first call within this factor of its predicted time had little to set up. A much shorter one
# proves nothing, since a point that is mostly overhead predicts too much.
AS_PREDICTED = 1.15
# Even a first call that compiles nothing may load kernels or touch new memory, for half a second.
# Only a call this long dwarfs that.
DWARFS_SET_UP_MS = 4000


@dataclass
class _Entry:
    method: Method
    row: Row
    call: Call | None = None  # set once warmed up
    checksum: str | None = None  # of its first output
    samples: list[float] = field(default_factory=list)


@dataclass
class Measurement:
    """One point. The *leader* is the first of its methods that is ours, or else the first.

    Attributes:
        seconds_per_method, seconds_per_call, seconds_to_compile: As in a scale's file.
        smaller: The rows of the points before it along the last axis.
    """

    case: Case
    stopwatch: timing.Stopwatch
    seconds_per_method: float
    seconds_per_call: float = math.inf
    seconds_to_compile: float = 0
    watch: Watch = lambda method, seconds: nullcontext()
    smaller: Sequence[Row] = ()
    _worked_ms: float = 0

    def rows(self, lost: Mapping[str, Row]) -> list[Row]:
        """A row for each method. `lost` has those that took an earlier worker down."""
        shared = {"status": "ok", "operations": self.case.operations, "bytes": self.case.bytes}
        entries = [
            _Entry(x, {"method": x.name, "role": x.role} | shared | lost.get(x.name, {}))
            for x in self.case.methods
        ]
        for entry in _healthy(entries):
            with _failure_as_row(entry):
                self._warm_up(entry)
        if self.case.timed:
            with _old_objects_frozen():
                self._sample_in_rounds(entries)
        return [entry.row for entry in entries]

    @property
    def _leader(self) -> Method:
        return min(self.case.methods, key=lambda method: not method.ours)

    def _sample_in_rounds(self, entries: Sequence[_Entry]) -> None:
        order, others = random.Random(0), timing.OtherWork()
        leading = next(entry.samples for entry in entries if entry.method is self._leader)

        def wants_more(entry: _Entry) -> bool:
            leader_ms = float(np.median(leading)) if leading else math.inf
            first_ms, budget = entry.row["first_call_ms"], self.seconds_per_method
            return not statistics.enough(entry.samples, first_ms, budget, leader_ms)

        def sample_once(active: list[_Entry]) -> None:
            order.shuffle(active)  # so that no method always inherits the same one's caches
            for entry in active:
                with _failure_as_row(entry):
                    self._sample(entry)

        # A long call of the warm-up has already given its method the first round's sample.
        sample_once([entry for entry in _healthy(entries) if not entry.samples])
        while unfinished := list(filter(wants_more, _healthy(entries))):
            sample_once(unfinished)

        is_busy = others.is_heavy()
        for entry in _healthy(entries):
            entry.row |= statistics.time_columns(entry.samples) | {"samples_ms": entry.samples}
            entry.row["noisy"] |= is_busy

    def _warm_up(self, entry: _Entry) -> None:
        method = entry.method
        seconds, last_index = self._prediction(method)
        if seconds > self._limit(method) and not method.ours:
            reason = f"smaller points predict more than {self._limit(method):g} s a call"
            entry.row |= {"status": "skipped", "reason": reason}
            return

        # Counted from the end, because the smallest blocks merge as the problem grows.
        labels = list(method.variants)
        calls = dict(enumerate(method.variants.values(), -len(labels)))
        if last_index in calls and seconds > self._longest_comparison(method):
            calls = {last_index: calls[last_index]}
        index, first, steady = self._fastest(method, calls, 1e3 * seconds)

        entry.call = calls[index]
        entry.row["first_call_ms"] = first.ms
        if isinstance(method.call, Mapping):
            entry.row |= {"variant": labels[index], "variant_index": index}
        entry.row |= self._assessed(method, first.output, "")
        entry.checksum = _checksum(first.output)
        if steady is not None and steady.ms >= 1e3 * self.seconds_per_method:
            entry.samples.append(steady.ms)
            entry.row["peak_bytes"] = steady.peak_bytes

    def _assessed(self, method: Method, output: Any, when: str) -> Columns:
        try:
            columns = self.case.assess(method.name, output)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            fault = f"{type(error).__name__}: {first_line(error)}"
            raise StudyError(f"checking what {method.name} returned raised {fault}") from error
        excess: Any = columns.get("error_contract", 0)
        if method.ours and not excess <= 1:
            raise StudyError(
                f"{method.name} is outside its contract{when}, by a factor of {excess:.3g}"
            )
        return columns

    def _check_again(self, entry: _Entry, output: Any) -> None:
        """A call that keeps state or changes its input is right only once. Worse errors count."""
        is_same = entry.checksum == _checksum(output)
        if is_same and (entry.checksum is not None or entry.method.role == PEER):
            return
        for name, error in self._assessed(entry.method, output, " when called again").items():
            if name.startswith("error_"):
                entry.row[name] = np.maximum(error, entry.row.get(name, error)).tolist()

    def _sample(self, entry: _Entry) -> None:
        method, call = entry.method, entry.call
        assert call is not None
        is_short = min([entry.row["first_call_ms"], *entry.samples]) < PRIMED_MS
        sample = self._time(method, call, primed=is_short)
        is_unsettled = self._worked_ms < SETTLING_MS and sample.ms < SETTLING_MS
        self._worked_ms += sample.ms
        if is_unsettled:
            with self.watch(method, PATIENCE * self._limit(method)):
                self.stopwatch.keep_busy(call, method.arguments, SETTLING_MS - self._worked_ms)
            self._worked_ms = SETTLING_MS
        # The first call may have been long only because it compiled.
        if is_unsettled or (sample.ms < PRIMED_MS and not is_short):
            sample = self._time(method, call, primed=sample.ms < PRIMED_MS)
        if not entry.samples:
            self._check_again(entry, sample.output)
        entry.samples.append(sample.ms)
        entry.row["peak_bytes"] = sample.peak_bytes

    def _limit(self, method: Method) -> float:
        return method.seconds or self.seconds_per_call

    def _earlier(self, method: Method) -> Row | None:
        """Its row at the largest smaller point where it has a time."""
        timed = [x for x in self.smaller if x["method"] == method.name and x["time_ms"] is not None]
        return max(timed, key=lambda row: row["operations"], default=None)

    def _prediction(self, method: Method) -> tuple[float, int | None]:
        """The seconds that a call would take, or 0 if unknown, and the variant to expect."""
        if any(x["method"] == method.name and x["status"] == "timeout" for x in self.smaller):
            return math.inf, None
        if (last := self._earlier(method)) is None:
            return 0.0, None
        seconds = last["time_ms"] / 1e3 * self.case.operations / (last["operations"] or 1)
        return seconds, last["variant_index"] if last["time_ms"] >= TELLING_MS else None

    def _longest_comparison(self, method: Method) -> float:
        """In seconds a call. The exact best variant of a method that is far behind matters less."""
        own, leader = self._earlier(method), self._earlier(self._leader)
        if own and leader and own["time_ms"] >= statistics.FAR_BEHIND * leader["time_ms"]:
            return self.seconds_per_method
        return min(LONG_SECONDS, self._limit(method) / 2)

    def _fastest(
        self, method: Method, calls: Mapping[int, Call], predicted_ms: float
    ) -> tuple[int, timing.Sample, timing.Sample | None]:
        """The key of the variant to keep, its first call, and any call that set little up."""
        firsts, steady = {}, {}
        for index, call in calls.items():
            try:
                first = firsts[index] = self._time(method, call, first=True)
            except Unsupported:
                if index == max(calls) and not firsts:
                    raise
                continue
            is_long = first.ms >= 1e3 * self.seconds_per_method
            if is_long and _set_little_up(method, first.ms, predicted_ms):
                steady[index] = first
            elif len(calls) > 1:
                steady[index] = self._best_of_a_few(method, call)
        index = min(steady, key=lambda index: steady[index].ms, default=next(iter(firsts)))
        return index, firsts[index], steady.get(index)

    def _best_of_a_few(self, method: Method, call: Call) -> timing.Sample:
        samples: list[timing.Sample] = []
        while len(samples) < 20 and sum(sample.ms for sample in samples) < TELLING_MS / 2:
            samples.append(self._time(method, call)._replace(output=None))
        return min(samples, key=lambda sample: sample.ms)

    def _time(
        self, method: Method, call: Call, first: bool = False, primed: bool = False
    ) -> timing.Sample:
        seconds = PATIENCE * self._limit(method)
        if first and method.warms_up:
            seconds += self.seconds_to_compile
        with self.watch(method, seconds):
            return self.stopwatch.time(call, method.arguments, primed)


def _set_little_up(method: Method, first_ms: float, predicted_ms: float) -> bool:
    """Whether a first call took about as long as the next one would."""
    is_as_predicted = predicted_ms / AS_PREDICTED <= first_ms <= predicted_ms * AS_PREDICTED
    return is_as_predicted or (not method.warms_up and first_ms >= DWARFS_SET_UP_MS)


def _healthy(entries: Sequence[_Entry]) -> list[_Entry]:
    return [entry for entry in entries if entry.row["status"] == "ok"]


def _checksum(output: Any) -> str | None:
    """Of a tensor or an array. It is text, so that NaN equals itself."""
    return repr(output.sum().item()) if isinstance(output, torch.Tensor | np.ndarray) else None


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
        elif entry.method.ours or entry.method.added:
            raise
        else:
            status = "missing" if isinstance(error, ModuleNotFoundError) else "failed"
            traceback.print_exc()
        entry.row |= {"status": status, "reason": first_line(error)}


def is_out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator raises a plain RuntimeError."""
    refused = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return refused or isinstance(error, MemoryError | torch.OutOfMemoryError)
