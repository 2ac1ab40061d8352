"""`flashkernels profile`."""

import json
import re
from pathlib import Path

import pytest
import torch

from flashkernels.bench import Method
from flashkernels.bench.measuring import profiling
from flashkernels.bench.measuring.timing import Stopwatch
from flashkernels.bench.workflow.starter import write_project


def trace(*events):
    """Each has a name, a category, a start, a duration and a thread."""
    keys = ("name", "cat", "ts", "dur", "tid")
    events = [dict(zip(keys, event, strict=True), ph="X") for event in events]
    return json.dumps({"traceEvents": events}).encode()


def test_a_function_is_not_charged_for_those_that_it_calls():
    found = profiling.functions(
        trace(
            ("before", "python_function", 0, 5, 1),
            ("a.py(1): _the_call", "python_function", 10, 1000, 1),
            ("outer", "python_function", 20, 900, 1),
            ("inner", "cpu_op", 30, 200, 1),
            ("inner", "cpu_op", 230, 400, 1),
            ("another thread's", "cpu_op", 40, 500, 2),
            ("after", "python_function", 1020, 5, 1),
        )
    )
    assert found == [("inner", 2, 0.6), ("outer", 1, 0.3), ("(the call itself)", 1, 0.1)]
    assert list(profiling.table(found))[1].split() == ["2", "0.6000", "60.0%", "inner"]


def test_kernels_and_copies_count_and_their_launches_do_not():
    found = profiling.kernels(
        trace(
            ("cudaLaunchKernel", "cuda_runtime", 0, 5, 1),
            ("sin", "kernel", 10, 100, 7),
            ("sin", "kernel", 110, 200, 7),
            ("Memcpy DtoH", "gpu_memcpy", 310, 50, 7),
        )
    )
    assert found == [("sin", 2, 0.3), ("Memcpy DtoH", 1, 0.05)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpus_kernels_are_counted_without_those_of_fresh():
    x = torch.rand(1 << 20, device="cuda")
    method = Method("m", lambda y: y.sin().sin().sin().cpu(), fresh=x.cos)
    lines = profiling.kernels(profiling.traced(method.call, method, gpu=Stopwatch("cuda")))
    assert {"Memcpy" in line.name: line.calls for line in lines} == {False: 3, True: 1}
    assert all(line.ms > 0 and "cos" not in line.name for line in lines)


def test_a_row_is_profiled_and_no_result_is_written(folder):
    """On a GPU if there is one."""
    write_project(folder.root)
    folder.write("mine.py", "def f(task):\n    return task[0].sin().sin().sin()")
    variants = '{"slow": lambda: __import__("time").sleep(0.2), "quick": lambda: x.cos()}'
    old = "lambda: baseline.squared_distances(x, y)"
    folder.replace("experiments/studies/distances.py", old, variants)
    command = "profile study=distances scale=smoke"
    assert "n is 64, 256. Choose one, as in: n=256" in folder.call(command, status=1)
    assert "has no key 'm'" in folder.call(f"{command} m=8", status=1)

    printed = folder.call(f"{command} n=8 only=[differences] add=[mine.py:f]")
    assert "differences (quick, its fastest variant) takes" in printed
    name = r".*sin_kernel" if torch.cuda.is_available() else "aten::sin$"
    assert re.search(rf"^ +3 +[\d.]+ +[\d.]+% +{name}", printed, re.MULTILINE)
    _, path = re.findall(r"The trace is (\S+)\. ", printed)
    events = json.loads(Path(path).read_text())["traceEvents"]
    assert [event["name"] for event in events].count("aten::sin") == 3
    assert not list(folder.root.rglob("*.parquet"))
