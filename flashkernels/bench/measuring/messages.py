"""What a supervisor and its worker tell each other."""

from pathlib import Path
from typing import NamedTuple

# The point's index -> the method -> its status and reason. A restarted worker leaves these out.
Lost = dict[int, dict[str, dict[str, str]]]
WHOLE_POINT = ""  # in place of a method, where memory ran out between calls


class Note(NamedTuple):
    """A line for the user."""

    text: str


class Resuming(NamedTuple):
    """The run has some of the job's points already."""

    points: int
    since: float  # when the oldest of them was measured, in seconds from the epoch


class Starting(NamedTuple):
    """A point is being set up."""

    number: int
    total: int
    label: str
    seconds_left: float | None  # for the study, if that can be told yet


class Calling(NamedTuple):
    method: str
    seconds: float | None  # after which the call is given up. None for a method that may not fail


class Returned(NamedTuple):
    """The call is over."""


class Measured(NamedTuple):
    """The point's rows are on disk."""

    summary: str
    seconds_left: float | None


class Done(NamedTuple):
    path: Path


class Failed(NamedTuple):
    message: str
