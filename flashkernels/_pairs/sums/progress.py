"""The pairs that a call visits, and its stages, for whoever watches it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from flashkernels._runtime.contexts import holding


class Watcher:
    """A call may sweep several times, and announces each sweep as it comes to it."""

    def expect(self, pairs: int) -> None:
        """That many more will be visited."""

    def advance(self, pairs: int) -> None:
        """Any thread may call this."""

    def end_stage(self, stage: Any, queries: int, kept: int) -> None:
        """A `plan.Stage` took that many queries, and kept some."""


_WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
current = _WATCHER.get


def announce(pairs: int) -> Watcher | None:
    """Begin a sweep. If there is a watcher, tell it of the pairs as they are done."""
    if watcher := _WATCHER.get():
        watcher.expect(pairs)
    return watcher


def watched_by(watcher: Watcher) -> AbstractContextManager[Watcher]:
    return holding(_WATCHER, watcher)


def bar(is_shown: bool) -> AbstractContextManager[None]:
    return _shown_bar() if is_shown else nullcontext()


@contextmanager
def _shown_bar() -> Iterator[None]:
    from tqdm.auto import tqdm

    with tqdm(total=0, unit=" pairs", unit_scale=True) as shown, watched_by(_Bar(shown)):
        yield


class _Bar(Watcher):
    def __init__(self, shown: Any) -> None:
        self._shown = shown

    def expect(self, pairs: int) -> None:
        self._shown.total += pairs

    def advance(self, pairs: int) -> None:
        with self._shown.get_lock():
            self._shown.update(pairs)
