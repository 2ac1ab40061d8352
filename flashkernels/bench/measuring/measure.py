"""Measure all methods at one point: warm each up, check its output, then sample in rounds."""

import gc
import math
import random
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from flashkernels.bench import statistics
from flashkernels.bench.measuring import ceilings, checks, gpu, periods, timing
from flashkernels.bench.measuring.needs import leader_of
from flashkernels.bench.measuring.spoiling import Buffers
from flashkernels.bench.measuring.stirring import Stirred, keepers
from flashkernels.bench.study import PEER, Call, Case, Method, Refusal, Row, Unsupported, first_line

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
# A guard makes further calls of a method only while they take under this share of its budget.
SPARE = 0.03
# For the GPU's own time: the most samples, and those where that is the row's time.
DEVICE_SAMPLES, DEVICE_TIMER_SAMPLES = 5, 60


@dataclass
class _Entry:
    method: Method
    row: Row
    results: checks.Results
    call: Call = lambda: None  # the variant that is kept, once it is warmed up
    samples: list[float] = field(default_factory=list)
    is_finished: bool = False
    needs_spoiling: bool = True
    primings: list[float] = field(default_factory=list)  # the times of the calls before them
    period: int = 1  # the calls in a sample
    checked_sample: int | None = None  # the number of the one that is checked at random
    states: list[gpu.State] = field(default_factory=list)


@dataclass
class Measurement:
    """One point. The *leader* is the first of its methods that is ours, or else the first.

    Attributes:
        seconds_per_method, seconds_per_call, seconds_to_compile: As in a scale's file.
        smaller: The rows of the points before it along the last axis.
        is_claimed: Whether a claim rests on a method's time, given its name, whether it leads,
            and its first sample.
        ceilings: The device's, if they have been measured.
        has_contracts: False if the case's `assess` is known to give no `error_contract`.
    """

    case: Case
    stopwatch: timing.Stopwatch
    seconds_per_method: float
    seconds_per_call: float = math.inf
    seconds_to_compile: float = 0
    watch: Watch = lambda method, seconds: nullcontext()
    smaller: Sequence[Row] = ()
    is_claimed: Callable[[str, bool, float], bool] = lambda name, is_leader, ms: False
    ceilings: Mapping[str, float] = field(default_factory=dict)
    has_contracts: bool = True
    _worked_ms: float = 0
    _buffers: Buffers = field(init=False)

    def rows(self, lost: Mapping[str, Row]) -> list[Row]:
        """A row for each method. `lost` has those that took an earlier worker down."""
        case, spare = self.case, self._spare_ms / 1e3
        shared = {"status": "ok", "operations": case.operations, "bytes": case.bytes}
        shared |= {"timer": self.stopwatch.timer, **self.ceilings}
        entries = []
        for method in case.methods:
            row = {"method": method.name, "role": method.role} | shared | lost.get(method.name, {})
            entries.append(_Entry(method, row, checks.Results(case, method, spare)))
        self._buffers = Buffers(case.methods)
        for entry in _healthy(entries):
            with _failure_as_row(entry):
                self._warm_up(entry)
                # At once, since a call that changes its input would make the others seem wrong.
                if case.timed and self._buffers.writes[name := entry.method.name].changes:
                    self._buffers.require_input_kept(name, partial(self._output, entry))
                    self._sample(entry, entries)
        if case.timed:
            with _old_objects_frozen():
                self._time_all(entries)
        for entry in entries:
            entry.row |= entry.results.columns
        return [entry.row for entry in entries]

    @property
    def _leader(self) -> Method:
        return leader_of(self.case)

    @property
    def _budget_ms(self) -> float:
        return 1e3 * self.seconds_per_method

    @property
    def _spare_ms(self) -> float:
        return max(SPARE * self._budget_ms, 3)

    def _time_all(self, entries: Sequence[_Entry]) -> None:
        others = timing.OtherWork()
        self._sample_in_rounds(entries)
        is_busy = others.is_heavy()
        for entry in _healthy(entries):
            entry.row |= {"wall_ms": float(np.median(entry.samples))}
            entry.row |= gpu.state_columns(entry.states)
        self._stir(_healthy(entries))
        if self.stopwatch.device.type == "cuda":
            self._sample_the_device(entries)
        for entry in _healthy(entries):
            row = entry.row
            row |= statistics.time_columns(entry.samples) | {"samples_ms": entry.samples}
            row["noisy"] |= is_busy and self.stopwatch.timer == "wall"
            row["noisy"] |= gpu.is_disturbed(row.get("throttling"))
            if self.ceilings:
                device, copy_gbps = self.stopwatch.device.type, self.ceilings["ceiling_gbps"]
                row["doubt"] = ceilings.doubt(self.case.bytes, row["time_ms"], device, copy_gbps)
            if not entry.method.guarded:
                row["doubt"] = row.get("doubt") or "was measured with its guards off"

    def _sample_in_rounds(self, entries: Sequence[_Entry]) -> None:
        order = random.Random(0)
        # A long call of the warm-up has already given its method the first round's sample.
        active = [entry for entry in _healthy(entries) if not entry.samples]
        while True:
            order.shuffle(active)  # so that no method always inherits the same one's caches
            for entry in active:
                with _failure_as_row(entry):
                    self._sample(entry, entries)
            # Only now is the leader's time known, by which one sample may be enough.
            for entry in (x for x in _healthy(entries) if len(x.samples) == 1):
                entry.is_finished = self._has_enough(entry, entries)
            if not (active := [entry for entry in _healthy(entries) if not entry.is_finished]):
                return

    def _has_enough(self, entry: _Entry, entries: Sequence[_Entry]) -> bool:
        leading = next(x.samples for x in entries if x.method is self._leader)
        leader_ms = float(np.median(leading)) if leading else math.inf
        method, first_ms = entry.method, entry.row["first_call_ms"]
        is_leader = method is self._leader
        if len(entry.samples) == 1 and self.is_claimed(method.name, is_leader, entry.samples[0]):
            return False  # with a second sample, `enough` asks for a third
        seconds = self.seconds_per_method / entry.period
        return statistics.enough(entry.samples, first_ms, seconds, leader_ms)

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
        with self._buffers.writes[method.name].learning():
            index, first, steady = self._fastest(method, calls, 1e3 * seconds)

        entry.call = calls[index]
        entry.row["first_call_ms"] = first.ms
        if isinstance(method.call, Mapping):
            entry.row |= {"variant": labels[index], "variant_index": index}
        is_tested = self.has_contracts and (method is self._leader or method.added)
        entry.results.check_first(first.output, tries_zeros=is_tested)
        self._buffers.remember(method.name, first.output, first.arguments)
        if steady is not None and steady.ms >= self._budget_ms:
            entry.samples.append(steady.ms)
            entry.row["peak_bytes"] = steady.peak_bytes
            self._note_state(entry)

    def _sample(self, entry: _Entry, entries: Sequence[_Entry]) -> None:
        """Take one, and check it if it is the first, the last or the one drawn at random."""
        name, is_spoilt = entry.method.name, entry.needs_spoiling
        if is_spoilt:
            with self._buffers.spoilt(name) as outputs:
                outputs.append((sample := self._whole_cycle(entry)).output)
        else:
            sample = self._whole_cycle(entry)
        entry.samples.append(sample.ms)
        entry.row["peak_bytes"], entry.needs_spoiling = sample.peak_bytes, False
        count, is_first = len(entry.samples), entry.checked_sample is None
        entry.is_finished = count > 1 and self._has_enough(entry, entries)
        if is_spoilt or entry.is_finished or count == entry.checked_sample:
            self._note_state(entry)
            may_be_last = entry.is_finished or sample.ms >= self._budget_ms
            entry.results.check_again(sample.output, is_needed=may_be_last)
        if is_first:
            likely = int(min(self._budget_ms / (sample.ms or 1), statistics.FEWEST_SAMPLES))
            entry.checked_sample = random.Random().randrange(2, max(likely, 3))
            call = partial(self._output, entry)
            entry.needs_spoiling = self._buffers.finds_more_buffers(name, call)

    def _whole_cycle(self, entry: _Entry) -> timing.Sample:
        """A call or, if the method has a cycle of cheap and dear ones, the mean of a cycle."""
        timed = partial(self._time, entry.method, entry.call)
        sample = self._settled_call(entry)
        if entry.period == 1 and sample.priming_ms is not None:
            pair = sample.priming_ms, sample.ms
            if not entry.primings and periods.alternates(pair, lambda: timed().ms):
                entry.period = 2
            else:
                entry.primings.append(sample.priming_ms)
                entry.period = periods.longer_cycle([*entry.samples, sample.ms], entry.primings)
            if entry.period > 1:
                entry.samples.clear()
                sample = timed(primed=True)
        further = [timed().ms for _ in range(entry.period - 1)]
        return sample._replace(ms=(sample.ms + sum(further)) / entry.period)

    def _settled_call(self, entry: _Entry) -> timing.Sample:
        method, call = entry.method, entry.call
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
        return sample

    def _stir(self, entries: Sequence[_Entry]) -> None:
        quick_ms = max([self._spare_ms, *(x.row["wall_ms"] / 10 for x in entries)])
        stirred = [
            Stirred(
                x.method, partial(self._output, x), x.results.first, x.row["wall_ms"] <= quick_ms
            )
            for x in entries
        ]
        for name, fault in keepers(stirred, self._buffers):
            with _failure_as_row(next(x for x in entries if x.method.name == name)):
                raise fault

    def _sample_the_device(self, entries: Sequence[_Entry]) -> None:
        """In rounds of their own, since the profiler slows the host."""
        is_timer, order = self.stopwatch.timer == "device", random.Random(0)
        leading = next(x.row for x in entries if x.method is self._leader)
        far_behind_ms = statistics.FAR_BEHIND * leading.get("wall_ms", math.inf)

        def wanted(entry: _Entry) -> int:
            if is_timer:
                return min(len(entry.samples), DEVICE_TIMER_SAMPLES)
            ms = entry.row["wall_ms"] * entry.period
            # A peer's hundred thousand launches would take the profiler many seconds to list.
            is_behind = entry.method.role == PEER and ms >= far_behind_ms
            longest = TELLING_MS if is_behind else 1e3 * LONG_SECONDS
            return min(max(int(self._spare_ms / ms), ms <= longest), DEVICE_SAMPLES)

        counts = {entry.method.name: wanted(entry) for entry in _healthy(entries)}
        with (recording := gpu.Recording()).running():
            for done in range(max(counts.values(), default=0)):
                active = [x for x in _healthy(entries) if counts[x.method.name] > done]
                for entry in order.sample(active, len(active)):
                    method = entry.method
                    with _failure_as_row(entry), self.watch(method, PATIENCE * self._limit(method)):
                        for _ in range(entry.period):
                            call = partial(entry.call, *method.arguments())
                            self.stopwatch.empty_the_cache()
                            recording.call(method.name, call)
        for entry in _healthy(entries):
            with _failure_as_row(entry):
                found = recording.activities.get(entry.method.name, [])
                columns, samples = gpu.activity_columns(found, entry.period, is_timer)
                entry.row |= columns
                entry.samples = samples if is_timer else entry.samples

    def _note_state(self, entry: _Entry) -> None:
        if self.stopwatch.device.type == "cuda" and (state := gpu.state()):
            entry.states.append(state)

    def _output(self, entry: _Entry) -> Any:
        return self._time(entry.method, entry.call).output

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
        self, method: Method, calls: dict[int, Call], predicted_ms: float
    ) -> tuple[int, timing.Sample, timing.Sample | None]:
        """The key of the variant to keep, its first call, and any call that set little up.

        A call that returns before its work is done is replaced by one that waits.
        """
        firsts, steady = {}, {}
        for index, call in calls.items():
            try:
                first = firsts[index] = self._time(method, call, first=True)
            except Unsupported:
                if index == max(calls) and not firsts:
                    raise
                continue
            checks.require_done(method.name, first.output)
            if checks.is_pending(first.output):
                call = calls[index] = checks.waited_for(call)
                first = firsts[index] = first._replace(ms=first.ms + self._wait(method, first))
            is_long = first.ms >= self._budget_ms
            if is_long and _set_little_up(method, first.ms, predicted_ms):
                steady[index] = first
            elif len(calls) > 1:
                steady[index] = self._best_of_a_few(method, call)
        index = min(steady, key=lambda index: steady[index].ms, default=next(iter(firsts)))
        return index, firsts[index], steady.get(index)

    def _wait(self, method: Method, sample: timing.Sample) -> float:
        with self.watch(method, PATIENCE * self._limit(method)):
            return self.stopwatch.time(checks.waited_for(lambda: sample.output), tuple).ms

    def _best_of_a_few(self, method: Method, call: Call) -> timing.Sample:
        samples: list[timing.Sample] = []
        while len(samples) < 20 and sum(sample.ms for sample in samples) < TELLING_MS / 2:
            samples.append(self._time(method, call)._replace(output=None, arguments=()))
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
        elif checks.is_out_of_memory(error):
            status = "out_of_memory"
        elif entry.method.ours or entry.method.added or isinstance(error, Refusal):
            raise
        else:
            status = "missing" if isinstance(error, ModuleNotFoundError) else "failed"
            traceback.print_exc()
        entry.row |= {"status": status, "reason": first_line(error)}
