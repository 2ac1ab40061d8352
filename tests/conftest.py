"""Back ends under test. Without a GPU, the Triton kernels run in Triton's interpreter."""

import gc
import os
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

from flashkernels._runtime import devices, forks
from tests import hostile

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    phases=[Phase.explicit, Phase.generate],  # shrinking takes minutes in the interpreter
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure():
    if not HAS_GPU and find_spec("triton"):
        from tests import interpreter

        interpreter.skip_idle_work()


def pytest_collection_modifyitems(items):
    """The long tests go first, so that the workers end together."""
    items.sort(key=lambda x: not x.nodeid.startswith(("tests/test_compile", "tests/workflow")))


def pytest_collection_finish():
    gc.freeze()  # so that collecting the interpreter's garbage walks no peer's modules
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item):
    """A report takes a test's counts from its worker to the summary."""
    item.user_properties += hostile.counted
    hostile.counted.clear()


def pytest_terminal_summary(terminalreporter):
    totals = {}
    for report in terminalreporter.getreports("passed") if hostile.ROUNDS > 1 else ():
        for name, counts in report.user_properties:
            totals[name] = np.add(totals.get(name, 0), counts)
    for name, (inputs, rows, kept) in sorted(totals.items()):
        terminalreporter.line(f"{name}: {inputs:,} inputs, {rows:,} rows, {kept:,} kept and sound")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _unwarned():
    """A device without a back end warns once, which an earlier test must not have used up."""
    devices.compute_device.cache_clear()


@pytest.fixture
def _poisoned(monkeypatch):
    """Fresh buffers hold NaN or a large number, so that what no kernel wrote cannot pass."""

    def poison(dtype):
        if dtype.is_floating_point or dtype.is_complex:
            return torch.nan
        return True if dtype == torch.bool else torch.iinfo(dtype).max // 3

    def poisoned(allocate):
        def fill(*args, **kwargs):
            buffer = allocate(*args, **kwargs)
            buffer.detach().fill_(poison(buffer.dtype))
            return buffer

        return fill

    for owner, name in [(torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")]:
        monkeypatch.setattr(owner, name, poisoned(getattr(owner, name)))


@pytest.fixture
def triton_device(monkeypatch, _poisoned):
    """The device on which calls reach the Triton kernels."""
    if find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    if not HAS_GPU:
        monkeypatch.setattr(devices, "uses_triton", lambda device: True)
    with np.errstate(all="ignore"):  # the interpreter computes masked lanes in NumPy
        yield "cuda" if HAS_GPU else "cpu"


@pytest.fixture(params=["numba", "triton"])
def device(request, _poisoned):
    """A device for each back end."""
    return "cpu" if request.param == "numba" else request.getfixturevalue("triton_device")


@contextmanager
def flushing_subnormals():
    """Also checks that what ran inside left the setting as it was."""
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor does not flush")
    try:
        yield
        assert sys.float_info.min / 2 == 0
    finally:
        torch.set_flush_denormal(False)
        forks.end_openmp_threads()


def is_interpreted(request):
    """For a test with the `device` fixture."""
    return request.node.callspec.params["device"] == "triton" and not HAS_GPU


def skip_in_the_interpreter(request):
    if is_interpreted(request):
        pytest.skip("too large for Triton's interpreter")
