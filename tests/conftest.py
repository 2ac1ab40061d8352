"""Back ends under test. Without a GPU, the Triton kernels run in Triton's interpreter."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

from flashkernels._runtime import devices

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


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def _poisoned(monkeypatch):
    """Fresh buffers hold NaN, so that an element which no kernel wrote cannot pass."""

    def poisoned(allocate):
        def fill(*args, **kwargs):
            buffer = allocate(*args, **kwargs)
            return buffer.fill_(torch.nan) if buffer.is_floating_point() else buffer

        return fill

    monkeypatch.setattr(torch, "empty", poisoned(torch.empty))
    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned(torch.Tensor.new_empty))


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


def skip_in_the_interpreter(request):
    """For a test with the `device` fixture."""
    if request.node.callspec.params["device"] == "triton" and not HAS_GPU:
        pytest.skip("too large for Triton's interpreter")
