import io
import sys
import threading

import pytest

from flashkernels._runtime import compile_notice
from flashkernels._runtime.jit import cached_kernel


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.fixture
def watch(monkeypatch):
    """Sets standard error, and the seconds of compiling after which a message is due."""

    def watched(stream, patience):
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(compile_notice, "PATIENCE", patience)
        monkeypatch.setattr(compile_notice, "_wait", compile_notice._Wait())
        return stream

    return watched


def compile_until_the_timers_end():
    with compile_notice.compiling():
        for timer in threading.enumerate():
            if isinstance(timer, threading.Timer):
                timer.join()


@pytest.mark.parametrize(("stream", "lines"), [(Terminal, 1), (Notebook, 1), (io.StringIO, 0)])
def test_a_slow_call_says_so_once_and_only_to_a_person(watch, monkeypatch, stream, lines):
    printed = watch(stream(), patience=0.01)
    monkeypatch.setattr(compile_notice, "PAUSE", 1e6)
    for _ in range(3):
        compile_until_the_timers_end()
    assert printed.getvalue().splitlines() == [compile_notice.MESSAGE] * lines


def test_a_later_slow_call_says_so_too(watch, monkeypatch):
    printed = watch(Terminal(), patience=0.01)
    monkeypatch.setattr(compile_notice, "PAUSE", -1)
    for _ in range(2):
        compile_until_the_timers_end()
    assert printed.getvalue().splitlines() == [compile_notice.MESSAGE] * 2


@pytest.mark.parametrize(("patience", "lines"), [(0, 1), (1e6, 0)])
def test_a_kernel_reports_its_compilation(watch, patience, lines):
    printed = watch(Terminal(), patience)
    assert cached_kernel()(eval("lambda x: x + 1"))(1) == 2  # with no file, it cannot be cached
    assert printed.getvalue().splitlines() == [compile_notice.MESSAGE] * lines
