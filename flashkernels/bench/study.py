"""What a study gives the harness.

A study's module has a dataclass `Point`, whose fields are its sweep axes, and a function
`case(point, seed, device) -> Case`. The last axis is the one along which the work grows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Call = Callable[[], Any]


class StudyError(Exception):
    """The job cannot go on: a bad configuration, or one of our kernels has failed."""


def unwritable(path: object, error: OSError) -> StudyError:
    return StudyError(
        f"cannot write {path}: {error.strerror or error}. "
        "Finished points are kept, and the same command resumes from them"
    )


class Unsupported(Exception):
    """Raised by a method that cannot take this point or device."""


@dataclass(frozen=True)
class Method:
    """One row of a point.

    Attributes:
        call: The public call to time, or several by label (tile or chunk sizes), of which the
            fastest is kept. Counted from the last, their order must be the same at every point.
            It imports its peer itself, so that a missing one becomes a row.
        ours: A failure, or an `error_contract` above 1, fails the job.
        warms_up: False if a first call has little to set up, so that a slow one is a sample.
    """

    name: str
    call: Call | Mapping[str, Call]
    ours: bool = False
    warms_up: bool = True


@dataclass(frozen=True)
class Case:
    """The work at one point.

    Attributes:
        assess: From a method's name and output to its `error_*` and `metric_*` columns.
        operations: Arithmetic that the problem needs. It predicts which methods would overrun.
        bytes: The size of its inputs and outputs.
        timed: False to call each method once, for its errors and metrics alone.
    """

    methods: Sequence[Method]
    assess: Callable[[str, Any], Mapping[str, float | list[float]]]
    operations: float
    bytes: float
    timed: bool = True
