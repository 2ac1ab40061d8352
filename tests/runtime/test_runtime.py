"""Forks, arguments and buffers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from flashkernels._runtime import arrays, columns, module_internals, torch_internals
from flashkernels._runtime.options import whole_number
from tests.processes import run_python


def test_forked_workers_finish_with_the_same_results_and_threads():
    assert run_python("-m", "tests.runtime.in_a_pool") == "True\n"


def test_torch_still_tells_what_is_watching():
    x, seen = torch.ones(2), []

    def look(x):
        seen.append((torch_internals.is_transformed(), torch_internals.is_dual_or_wrapped(x)))
        return x + 1

    look(x)
    torch.jit.trace(look, x, check_trace=False)
    with FlopCounterMode(display=False):
        look(x)
    torch.vmap(look)(x)
    with forward_ad.dual_level():
        look(forward_ad.make_dual(x, x))
    assert seen == [(False, False), (True, False), (True, False), (True, True), (True, True)]
    assert not torch_internals.cuda_was_forked()


@pytest.mark.parametrize("value", [3, np.uint8(3), torch.tensor(3)])
def test_whole_numbers(value):
    assert whole_number("k", value, least=3) == 3
    assert type(whole_number("k", value)) is int


@pytest.mark.parametrize("value", [-1, 2.0, "2", None, True, [2]])
def test_what_is_no_whole_number(value):
    with pytest.raises(ValueError, match="k must be an integer of 0 or more"):
        whole_number("k", value)


@pytest.mark.usefixtures("_poisoned")
@pytest.mark.parametrize("name", ["float16", "complex64", "bool", "int8", "uint32", "int64"])
def test_fresh_buffers_are_poisoned(name):
    like = torch.zeros(3, dtype=getattr(torch, name))
    fresh = [like.new_empty(3), torch.empty_like(like), arrays.host_buffer(3, like.dtype)]
    for buffer in map(np.asarray, fresh):
        assert (np.isnan(buffer) if buffer.dtype.kind in "fc" else buffer.astype(bool)).all()


@pytest.mark.parametrize("name", ["float8_e5m2", "float16", "float32", "float64", "complex64"])
def test_finite_values_may_have_a_sum_that_is_not(name):
    dtype = getattr(torch, name)
    values = torch.full((2, 3), torch.finfo(dtype).max, dtype=dtype)
    arrays.require_finite("x", values)
    values[0, 2], values[1, 0] = torch.inf, -torch.inf
    with pytest.raises(ValueError, match=r"x contains infinity, first at index \[0, 2\]"):
        arrays.require_finite("x", values)


def test_running_sums(device):
    values = torch.randn(1000, 3).double() * torch.tensor([1e-200, 1, 0], dtype=torch.float64)
    error = arrays.running_sums(values.to(device), 0).cpu() - values.cumsum(0)
    assert (error.abs() <= 1e-14 * values.abs().sum(0)).all()


@pytest.mark.parametrize(
    ("names", "expected", "is_refused"),
    [
        ("ab", "ab", False),
        ("ba", "ab", True),
        ("bc", "ab", True),
        ("xy", "ab", False),
        ("ay", "ab", False),
        ([1, 0], [0, 1], True),
        ([1, 2], [0, 1], False),
        ([0, 1], "ab", False),
    ],
)
def test_the_order_of_columns(names, expected, is_refused):
    found = [columns.column_names(pd.DataFrame(columns=list(x))) for x in (names, expected)]
    if is_refused:
        with pytest.raises(ValueError, match="the columns of new must be in the same order"):
            columns.require_same_order("new", found[0], "old", found[1])
    else:
        assert columns.require_same_order("new", found[0], "old", found[1]) is None


def test_what_has_column_names():
    frame = pd.DataFrame({"column_names": [1], "b": [2]})
    for table in (frame, pa.Table.from_pandas(frame)):
        assert columns.column_names(table) == ["column_names", "b"]
    assert columns.entry_names(frame.iloc[0]) == ["column_names", "b"]
    assert columns.column_names(frame["b"]) is columns.entry_names([1, 2]) is None


def test_a_modules_weight_is_found_as_a_parameter_or_otherwise():
    plain, parametrised = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    torch.nn.utils.parametrizations.weight_norm(parametrised)
    first, second = module_internals.weights_of(torch.nn.Sequential(plain, parametrised), "01")
    assert first is plain.weight
    assert torch.equal(second, parametrised.weight)
