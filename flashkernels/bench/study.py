"""What a study gives the harness.

A study's module has a dataclass `Point`, whose fields are its sweep axes, and a function
`case(point, seed, device) -> Case`. The last axis is the one along which the work grows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

Call = Callable[..., Any]
Columns = Mapping[str, float | list[float]]  # named error_* and metric_*
Row = dict[str, Any]

# A method's role: the study's own kernel, one that it is compared with, or one given with `add=`.
OWN, PEER, ADDED = "ours", "peer", "added"
EXTRAS = ("rates", "roofline")  # what a study's key `show` may add to its standard report


class StudyError(Exception):
    """The work cannot go on: a bad configuration or file, or a kernel under test has failed."""


class Refusal(StudyError):
    """A fault in how a point is set up, which stops the work even if it shows in a peer."""


class Unsupported(Exception):
    """Raised by a method, or one of its variants, that cannot take this point or device."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


@dataclass(frozen=True)
class Method:
    """One row of a point.

    Attributes:
        call: The public call to time, or several *variants* by label (tile or chunk sizes), of
            which the fastest is kept. Counted from the last, their order must be the same at every
            point. It imports its peer itself, so that a missing one becomes a row.
        ours: A failure, or an `error_contract` above 1, fails the job.
        warms_up: False if it compiles nothing, so that a first call of seconds counts as a sample.
        fresh: Makes, off the clock, a new argument for each call, for work that keeps its results
            or changes its input in place.
        seconds: The longest call that is worth waiting for, in place of the scale's limit.
        guarded: False to keep the harness from spoiling its results and stirring its inputs, if
            that misjudges it. Its time is then marked as doubted.
        added: Set by the harness, for a function that was given with `add=`.
    """

    name: str
    call: Call | Mapping[str, Call]
    ours: bool = False
    warms_up: bool = True
    fresh: Callable[[], Any] | None = None
    seconds: float | None = None
    added: bool = False
    guarded: bool = True

    @property
    def role(self) -> str:
        return OWN if self.ours else ADDED if self.added else PEER

    @property
    def variants(self) -> dict[str, Call]:
        """A lone call has the label ""."""
        return dict(self.call) if isinstance(self.call, Mapping) else {"": self.call}

    def arguments(self) -> tuple[Any, ...]:
        return () if self.fresh is None else (self.fresh(),)

    def run(self, variant: str | None = None) -> Any:
        """Call a variant once, by default the first, without timing it."""
        calls = self.variants
        return calls[next(iter(calls)) if variant is None else variant](*self.arguments())


@dataclass(frozen=True)
class Challenge:
    """How a function that is given with `add=` takes part in a case.

    Attributes:
        task: Its one argument. Each function gets a copy of its own.
        assess: From its result to its columns, with `error_contract` as for the study's own kernel.
        shape: That of its result, which `assess` then gets as a tensor on the study's device.
        run: From the function and the task to the result, where that is more than one call.
    """

    task: Any
    assess: Callable[[Any], Columns]
    shape: tuple[int, ...] | None = None
    run: Callable[[Call, Any], Any] | None = None


@dataclass(frozen=True)
class Case:
    """The work at one point.

    Attributes:
        assess: From a method's name and output to its `error_*` and `metric_*` columns.
        operations: Arithmetic that the problem needs. It predicts which methods would overrun.
        bytes: The size of its inputs and outputs.
        timed: False to call each method once, for its errors and metrics alone.
        challenge: Opens the study to `add=`.
    """

    methods: Sequence[Method]
    assess: Callable[[str, Any], Columns]
    operations: float
    bytes: float
    timed: bool = True
    challenge: Challenge | None = None


@dataclass(frozen=True)
class DataFile:
    """The user's file, with the keys under `data.` that say how to read it."""

    path: Path
    sha256: str
    label: str | None = None
    outlier: str | None = None
    ignore: tuple[str, ...] = ()
    header: bool | None = None
    decimal: str | None = None
    delimiter: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """Without the directory, so that they are the same wherever the file lies."""
        options = {key: value for key, value in asdict(self).items() if key != "path"}
        return {"name": self.path.name} | options


class Source(Protocol):
    """What `read(file)` returns, in a study that takes a file. `case` gets it as `source`."""

    @property
    def notes(self) -> list[str]:
        """How the file was understood, to be shown to the user."""

    def settle(self, point: Row) -> Row:
        """The point, with the file's values on the axes that the file decides."""
