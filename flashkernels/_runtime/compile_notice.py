"""One line that says why a first call is slow, for a person who is waiting for it."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

MESSAGE = "flashkernels: compiling kernels for this first call. Later calls like it will be fast."
PATIENCE = 3.0  # seconds of compiling, after which the message appears
# A call compiles its kernels one after another. A pause of this many seconds means a new call.
PAUSE = 2.0


@dataclass
class _Wait:
    """The compilations of one call."""

    seconds: float = 0.0
    ended: float = -math.inf
    explained: bool = False

    def explain(self) -> None:
        with _lock:
            if not self.explained:
                self.explained = True
                print(MESSAGE, file=sys.stderr, flush=True)


_lock, _wait = threading.Lock(), _Wait()


@contextmanager
def compiling() -> Iterator[None]:
    """Surrounds each compilation. Logs and pipes get no message."""
    global _wait
    if not _someone_is_watching():
        yield
        return
    started = time.monotonic()
    if started - _wait.ended > PAUSE:
        _wait = _Wait(ended=started)
    wait = _wait
    timer = threading.Timer(max(PATIENCE - wait.seconds, 0), wait.explain)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        now = time.monotonic()
        # Threads that wait for the same compilation count it once.
        wait.seconds, wait.ended = wait.seconds + now - max(started, wait.ended), now


def _someone_is_watching() -> bool:
    """Whether standard error is a terminal, or a cell of a Jupyter notebook."""
    stream = sys.stderr
    is_notebook = type(stream).__module__.startswith("ipykernel")
    return is_notebook or (hasattr(stream, "isatty") and stream.isatty())
