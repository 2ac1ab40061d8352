"""A few callables timed against each other in this process, as in a notebook."""

from __future__ import annotations  # so that help() shows the types by their short names

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from flashkernels._runtime import integers
from flashkernels.bench import statistics
from flashkernels.bench.measuring import arrays, processes, users
from flashkernels.bench.measuring.measure import Measurement
from flashkernels.bench.measuring.timing import Stopwatch
from flashkernels.bench.study import Call, Case, Columns, StudyError

_SHOWN = [
    "time_ms",
    "time_ms_lo",
    "time_ms_hi",
    "ratio",
    "ratio_lo",
    "ratio_hi",
    "samples",
    "noisy",
]
_OF_A_GPU = ["wall_ms", "device_ms", "launches", "waits", "clock_mhz", "throttling"]
# A later error of this many times the earlier ones is no chance. A few errors vary far more.
_WORSE, _WORSE_AMONG_FEW = 10, 10_000


def race(
    calls: Mapping[str, Call],
    reference: Any = None,
    fresh: Call | None = None,
    timer: Literal["wall", "device"] = "wall",
    *,
    seconds: float = 0.5,
    device: str | torch.device = "auto",
    guarded: bool = True,
) -> pd.DataFrame:
    """Time callables in shuffled rounds, as a study times its methods, and with the same guards.

    Args:
        calls: Functions of no arguments, by name. Ratios are to the first one's time.
        reference: The right result: an array or a tensor, or a tuple, list or dict of those. Each
            call's error is then measured.
        fresh: Makes, off the clock, a new argument for each call, which then takes that one.
            A call that changes its input in place, or keeps its result, needs this.
        timer: "wall" for the whole call, or "device" for the time in which the GPU is at work. On
            a CPU they are the same.
        seconds: The time to spend on each one's samples.
        device: "cuda" to wait for the GPU and flush its cache, "cpu" not to, or "auto" for the
            first if there is a GPU.
        guarded: False to leave the calls' arrays alone, if a guard misjudges them.

    Returns:
        A row for each name. `time_ms` is the median time, and `ratio` the median over rounds of
        that time over the first call's, so above 1 is slower. Each has a 95% interval, `_lo` to
        `_hi`, unless there is only one of the `samples`. `noisy` marks a disturbed time. A GPU adds
        `wall_ms`, `device_ms`, `launches`, `waits`, `clock_mhz` and `throttling`. With a reference
        there are the absolute errors `error_median` and `error_max`. If one is unsupported or out
        of memory, `status` says so.

    Raises:
        StudyError: If a call raises, returns another shape than the reference's, or is caught by
            one of the guards that docs/harness.md lists.
    """
    if not isinstance(calls, Mapping) or not calls:
        raise StudyError(
            "race takes a dict from names to functions, such as {'mine': lambda: f(x)}"
        )
    for name, call in calls.items():
        if not callable(call):
            raise StudyError(f"{name} is a {type(call).__name__}, not a function: use lambda: ...")
    if not seconds > 0:
        raise StudyError(f"seconds must be above 0, not {seconds}")
    if fresh is not None and not callable(fresh):
        raise StudyError(
            "fresh must be a function that makes an argument, such as lambda: x.clone()"
        )
    assess = (lambda name, output: {}) if reference is None else _Reference(reference).errors
    methods = [users.method(name, call, fresh) for name, call in calls.items()]
    case = Case([replace(method, guarded=guarded) for method in methods], assess, 1, 1)
    stopwatch = Stopwatch(str(device), timer)
    with processes.reusing_large_blocks():
        rows = Measurement(case, stopwatch, seconds, has_contracts=False).rows({})
    for row in rows:
        row["samples"] = len(row.get("samples_ms", ()))
        if row["samples"] and rows[0]["samples"]:
            ratio = statistics.paired_ratio(row["samples_ms"], rows[0]["samples_ms"])
            row |= zip(("ratio", "ratio_lo", "ratio_hi"), ratio, strict=True)
    table = pd.DataFrame(rows).set_index("method")
    extra = _OF_A_GPU * (stopwatch.device.type == "cuda")
    extra += ["error_median", "error_max"] * (reference is not None)
    return table.reindex(columns=_SHOWN + extra + ["status", "reason"] * ("reason" in table))


class _Reference:
    """A copy of the right result, since the original may lie in a buffer that a call writes."""

    def __init__(self, reference: Any) -> None:
        self._form = reference
        parts = (
            users.shaped("reference", x, np.shape(x)) for x in _parts("", reference, reference)
        )
        self._right = [part.to("cpu", copy=True) for part in parts]
        self._earlier: dict[str, float] = {}  # each call's worst error so far

    def errors(self, name: str, output: Any) -> Columns:
        pairs = zip(_parts(name, output, self._form), self._right, strict=True)
        errors = torch.cat([_errors(users.shaped(name, x, y.shape).cpu(), y) for x, y in pairs])
        errors = errors if len(errors) else torch.zeros(1)
        worst, earlier = float(errors.max()), self._earlier.get(name, math.inf)
        # There is no contract here, so a call is held to its own earlier results.
        factor = _WORSE if len(errors) >= arrays.TINY else _WORSE_AMONG_FEW
        if worst > factor * earlier and worst > self._rounding:
            raise StudyError(
                f"{name} erred by {earlier:.3g} at first, and by {worst:.3g} on a later call. It "
                "keeps state from call to call, or leaves part of its result unwritten"
            )
        self._earlier[name] = max(worst, self._earlier.get(name, 0))
        return {"error_median": float(errors.median()), "error_max": worst}

    @cached_property
    def _rounding(self) -> float:
        """An error that a change in the order of a sum could make, even in 16 bits."""
        floats = [x for x in self._right if x.numel() and (x.is_floating_point() or x.is_complex())]
        return max((0.01 * float(x.abs().nan_to_num(0, 0).max()) for x in floats), default=0.0)


def _parts(name: str, result: Any, form: Any) -> Iterator[Any]:
    """The arrays of a result that is nested as `form` is. A list of numbers is one array."""
    if isinstance(form, Mapping) and form:
        if not isinstance(result, Mapping) or result.keys() != form.keys():
            raise StudyError(f"{name} must return a dict with the reference's keys, {list(form)}")
        pairs = [(result[key], part) for key, part in form.items()]
    elif isinstance(form, list | tuple) and any(map(arrays.is_array, arrays.parts_of(form))):
        if not isinstance(result, list | tuple) or len(result) != len(form):
            kind = type(result).__name__
            raise StudyError(f"{name} returned {kind}, and not the reference's {len(form)} parts")
        pairs = list(zip(result, form, strict=True))
    else:
        yield result
        return
    for own, part in pairs:
        yield from _parts(name, own, part)


def _errors(found: Tensor, right: Tensor) -> Tensor:
    """Equal entries are right even if infinite or NaN. Any other NaN is infinitely wrong."""
    wide = torch.complex128 if found.is_complex() or right.is_complex() else torch.float64
    ours, theirs = found.to(wide), right.to(wide)
    is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    errors = (ours - theirs).masked_fill(is_same, 0)
    for sign, side in ((1, found), (-1, right)):  # what float64 lost of large integers
        if (lost := integers.remainders(side, side)) is not None:
            errors += sign * lost
    return errors.abs().nan_to_num(math.inf, math.inf).flatten()
