"""The GPU's own time, launches and waits: from a made-up trace, and on a GPU from real calls."""

import os

import pandas as pd
import pytest
import torch

from flashkernels.bench import Case, Method, StudyError, race
from flashkernels.bench.measuring import ceilings, gpu, timing
from flashkernels.bench.measuring.measure import Measurement
from tests.conftest import HAS_GPU

on_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="it needs a GPU")


def event(kind, name, start, length=1, correlation=None):
    arguments = {} if correlation is None else {"correlation": correlation}
    return {"cat": kind, "name": name, "ts": start, "dur": length, "args": arguments}


def test_a_calls_share_of_a_trace():
    """The GPU's clock is far ahead, a flush comes first, and two kernels overlap."""
    calls = ["cudaLaunchKernel", "cudaDeviceSynchronize", "cuLaunchKernelEx", "cudaMemcpyAsync"]
    calls += ["cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaLaunchKernel"]
    calls += ["cudaDeviceSynchronize"]
    events = [event("cuda_runtime", name, 10 * i, 1, i) for i, name in enumerate(calls)]
    events += [event("user_annotation", gpu._LABEL, *span) for span in ((5, 70), (80, 9))]
    work = [(0, 900, 50), (2, 1000, 10), (3, 1004, 2), (6, 1008, 7)]
    events += [event("kernel", "k", start, length, number) for number, start, length in work]
    assert list(gpu.activities([{"name": "no category"}, *events])) == [(0.015, 3, 2), None]


def test_a_cycle_of_calls_is_one_sample():
    found = [gpu.Activity(1, 1, 0), gpu.Activity(5, 2, 1)] * 2
    columns = {"device_ms": 3, "launches": 1.5, "waits": 0.5}
    assert gpu.activity_columns(found, 2, is_timer=True) == (columns, [3, 3])
    with pytest.raises(StudyError, match="another profiler"):
        gpu.activity_columns([], 1, is_timer=True)


def test_only_the_power_cap_is_harmless():
    states = [gpu.State(1980, frozenset()), gpu.State(1700, frozenset({"power cap"}))]
    assert gpu.state_columns(states) == {"clock_mhz": 1700, "throttling": "power cap"}
    assert list(map(gpu.is_disturbed, [None, "", "power cap", "heat, power cap"])) == [0, 0, 0, 1]


def test_on_a_cpu_the_devices_time_is_the_wall_time(clock):
    case = Case([Method("a", clock.call("a", 2))], lambda *_: {}, 1, 1)
    (row,) = Measurement(case, timing.Stopwatch("cpu", "device"), 0.5).rows({})
    assert (row["timer"], row["time_ms"], row["wall_ms"]) == ("wall", *[pytest.approx(2)] * 2)
    assert "device_ms" not in row
    with pytest.raises(StudyError, match="must be wall or device"):
        race({"a": int}, timer="events")


def test_ceilings_are_work_over_the_fastest_time(monkeypatch):
    times = iter([9, 2, 3, 4, 8, 8, 4, 8])
    monkeypatch.setattr(timing.Stopwatch, "time", lambda *_: timing.Sample(None, next(times), None))
    expected = {"ceiling_gbps": 2 * 2**22 / 2e6, "ceiling_tflops": 2 * 256**3 / 4e9}
    assert ceilings.measured.__wrapped__("cpu", 0.02) == pytest.approx(expected)


@on_a_gpu
@pytest.mark.parametrize("timer", ["wall", "device"])
def test_launches_and_waits_on_a_gpu(timer):
    x, before = torch.randn(4096, device="cuda"), dict(os.environ)
    calls = {"one": x.sin, "three": lambda: x.sin().cos().exp(), "read": lambda: x.sum().item()}
    table = race(calls | {"host": lambda: 1}, timer=timer, seconds=0.05)
    assert table["launches"].tolist()[:3] == [1, 3, 2]
    assert table["waits"].tolist()[:3] == [0, 0, 1]
    assert (table["device_ms"][:3] > 0).all()
    assert (table["clock_mhz"][:3] > 0).all()
    pd.testing.assert_series_equal(
        table["time_ms"][:3], table[f"{timer}_ms"][:3], check_names=False
    )
    if timer == "device":
        assert table.loc["host", "status"] == "unsupported"
    else:
        assert table.loc["host", "launches"] == 0
    assert os.environ.get("TEARDOWN_CUPTI") == before.get("TEARDOWN_CUPTI")
