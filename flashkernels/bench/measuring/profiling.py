"""Where one call's time goes: its GPU kernels or its functions, as torch's profiler sees them."""

import json
import math
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from flashkernels.bench import files, records
from flashkernels.bench.measuring import checks, messages, processes, users, worker
from flashkernels.bench.measuring.config import Job
from flashkernels.bench.measuring.gpu import WORK, trace_of
from flashkernels.bench.measuring.timing import Stopwatch
from flashkernels.bench.study import Call, Case, Method, StudyError, Unsupported

Event = dict[str, Any]  # of a trace. Its start `ts` and its duration `dur` are in microseconds

_ON_THE_HOST = ("cpu_op", "python_function")
_WARM_UP_MS, _MOST_WARM_UP_CALLS = 125, 1000
_MOST_TRACES, _MOST_LINES, _WIDEST_NAME = 5, 25, 120
# The profiler drops a kernel that seems to lie outside its session, and the GPU's clock may be off.
_MARGIN_SECONDS = 0.02


class Line(NamedTuple):
    name: str
    calls: int
    ms: float  # of all its calls


class _Warm(NamedTuple):
    """A method, with the label, the call and the best time of its fastest variant."""

    method: Method
    variant: str
    call: Call
    ms: float


def work(job: Job, pipe: Connection, log: Path) -> None:
    """Send a table for each method that the job names. All other output goes to the file `log`."""
    try:
        processes.send_output_to(log)
        plan, stopwatch = worker.plan(job), Stopwatch(job.scale.device)
        for note in plan.notes:
            pipe.send(messages.Note(note))
        point = _only_point(job, plan.points)
        case = plan.case(point, job.seeds[0], stopwatch.device)
        case = users.joined(case, users.load(job.add), stopwatch.device)
        methods = _chosen(job, case)
        # All are timed first, since the profiler leaves every later launch slower.
        for warm in [_warmed_up(method, stopwatch) for method in methods]:
            pipe.send(messages.Note(_report(job, records.label(asdict(point)), warm, stopwatch)))
        if not job.only and (others := [x.name for x in case.methods if x not in methods]):
            example = shlex.quote(f"only=[{_as_item(others[0])}]")
            pipe.send(messages.Note(f"The other methods are {', '.join(others)}: add {example}"))
        pipe.send(messages.Done(job.directory))
    except Exception as error:
        pipe.send(worker.failure(error, log))


def _only_point(job: Job, points: Sequence[Any]) -> Any:
    columns = {axis: [getattr(point, axis) for point in points] for axis in job.axes}
    choices = {
        x: list(dict.fromkeys(map(str, v))) for x, v in (columns | {"seed": job.seeds}).items()
    }
    if several := {axis: values for axis, values in choices.items() if len(values) > 1}:
        last = asdict(points[-1]) | {"seed": job.seeds[0]}
        listed = "; ".join(f"{axis} is {', '.join(values)}" for axis, values in several.items())
        example = shlex.join(f"{axis}={last[axis]}" for axis in several)
        raise StudyError(f"a profile is of one point, but {listed}. Choose one, as in: {example}")
    return points[0]


def _chosen(job: Job, case: Case) -> list[Method]:
    """Those that `only` and `add` name, or else the leader."""
    names = [method.name for method in case.methods]
    if unknown := [name for name in job.only if name not in names]:
        raise StudyError(f"there is no method {unknown[0]!r} at this point, only {names}")
    named = [method for method in case.methods if method.name in job.only or method.added]
    return named or [min(case.methods, key=lambda method: not method.ours)]


def _as_item(name: str) -> str:
    """As Hydra reads it in a list."""
    return (
        name if re.fullmatch(r"[\w.-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)
    )


def _report(job: Job, point: str, warm: _Warm, stopwatch: Stopwatch) -> str:
    (method, variant, call, ms), on_gpu = warm, stopwatch.device.type == "cuda"
    which = f" ({variant}, its fastest variant)" if len(method.variants) > 1 else ""
    said = [
        f"{job.study} {point}: {method.name}{which} takes {ms:.4g} ms on {stopwatch.device_name}"
    ]
    if on_gpu:
        trace = traced(call, method, gpu=stopwatch)
        if lines := kernels(trace):
            said += [f"Its kernels and copies take {sum(x.ms for x in lines):.4g} ms of the GPU:"]
        else:
            said += ["The profiler saw no work on the GPU."]
    if not on_gpu or not lines:
        trace = traced(call, method)
        lines = functions(trace)
        said += [
            f"Its functions take {sum(x.ms for x in lines):.4g} ms under the profiler, "
            "each without those that it calls:"
        ]
    name = re.sub(r"[^\w.=-]+", "_", f"{job.study}-{point}-{method.name}")
    path = job.directory / "profiles" / f"{name[-200:]}.json"
    files.write(path, trace)
    return "\n".join([*said, *table(lines), f"The trace is {path}. Open it at ui.perfetto.dev\n"])


def _warmed_up(method: Method, stopwatch: Stopwatch) -> _Warm:
    variants, refusal = [], None
    for label, call in method.variants.items():
        try:
            output = stopwatch.time(call, method.arguments).output  # which may compile
        except Unsupported as error:
            refusal = error
            continue
        checks.require_done(method.name, output)
        whole = checks.waited_for(call) if checks.is_pending(output) else call
        del output
        times: list[float] = []
        while sum(times) < _WARM_UP_MS and len(times) < _MOST_WARM_UP_CALLS:
            times.append(stopwatch.time(whole, method.arguments).ms)
        variants.append(_Warm(method, label, whole, min(times)))
    if not variants:
        raise StudyError(f"{method.name} does not support this point: {refusal}")
    return min(variants, key=lambda warm: warm.ms)


def traced(call: Call, method: Method, gpu: Stopwatch | None = None) -> bytes:
    """The quickest of a few calls, in Chrome's trace format. The first only starts the profiler.

    With the stopwatch of a `gpu` it has the kernels, from a cold L2 cache as in a study. Without,
    it has Python's functions.
    """
    on_gpu = gpu is not None
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]

    def settle() -> None:
        if on_gpu:
            torch.cuda.synchronize()
            time.sleep(_MARGIN_SECONDS)

    def once() -> tuple[float, bytes]:
        arguments = method.arguments()
        if gpu is not None:
            gpu.empty_the_cache()
        settle()  # so that those kernels, and the ones of `fresh`, are over
        # Following Python's calls would widen the gaps between a GPU's kernels.
        with profile(activities=activities, with_stack=not on_gpu) as profiler:
            settle()
            started = time.perf_counter()
            _the_call(call, arguments)
            settle()
            seconds = time.perf_counter() - started
        return seconds, trace_of(profiler)

    attempts = [once(), once()]
    while len(attempts) < _MOST_TRACES and sum(seconds for seconds, _ in attempts) < 1:
        attempts.append(once())
    return min(attempts[1:])[1]


def _the_call(call: Call, arguments: tuple[Any, ...]) -> Any:
    """Its frame marks the call in a trace."""
    return call(*arguments)


def kernels(trace: bytes) -> list[Line]:
    """With the copies and the fills."""
    return _totals([(event["name"], event["dur"]) for event in _events(trace, WORK)])


def functions(trace: bytes) -> list[Line]:
    """Those of the calling thread, each with the time that it did not spend in another."""
    events = sorted(_events(trace, _ON_THE_HOST), key=lambda event: (event["ts"], -event["dur"]))
    whole = next(event for event in events if event["name"].endswith(f": {_the_call.__name__}"))
    names, own = ["(the call itself)"], [whole["dur"]]
    callers = [(math.inf, 0)]  # when each call that is still open ends, and its place in the lists
    for event in events[events.index(whole) + 1 :]:
        middle = event["ts"] + event["dur"] / 2  # its ends are rounded, so may seem to stick out
        if event["tid"] != whole["tid"] or middle >= whole["ts"] + whole["dur"]:
            continue
        while middle >= callers[-1][0]:
            callers.pop()
        own[callers[-1][1]] -= event["dur"]
        callers.append((event["ts"] + event["dur"], len(own)))
        names.append(re.sub(r" at 0x[0-9a-fA-F]+", "", event["name"]))
        own.append(event["dur"])
    return _totals([(name, max(spent, 0)) for name, spent in zip(names, own, strict=True)])


def _events(trace: bytes, categories: Sequence[str]) -> list[Event]:
    events = json.loads(trace.decode(errors="replace"), strict=False)["traceEvents"]
    return [x for x in events if x.get("ph") == "X" and x.get("cat") in categories]


def _totals(spans: Sequence[tuple[str, float]]) -> list[Line]:
    """By name, the longest first."""
    by_name = defaultdict(list)
    for name, microseconds in spans:
        by_name[name].append(microseconds)
    lines = (Line(name, len(times), sum(times) / 1e3) for name, times in by_name.items())
    return sorted(lines, key=lambda line: -line.ms)


def table(lines: Sequence[Line]) -> Iterator[str]:
    shown, rest = list(lines[:_MOST_LINES]), lines[_MOST_LINES:]
    if rest:
        shown.append(
            Line(f"({len(rest)} more)", sum(x.calls for x in rest), sum(x.ms for x in rest))
        )
    total = sum(line.ms for line in lines) or 1
    yield f"{'count':>7} {'time (ms)':>11} {'share':>7}  name"
    for name, calls, ms in shown:
        short = name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 3]}..."
        yield f"{calls:7} {ms:11.4f} {ms / total:7.1%}  {short}"
