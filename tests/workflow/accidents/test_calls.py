"""Calls that are fast because they do not do their work, and honest ones that look like them.

Each is tried in a race, as a study's own kernel, and as a function given with `add=`.
"""

import asyncio
import io
import itertools
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.neighbors
import torch

from flashkernels.bench import Case, Challenge, Method, StudyError, race
from flashkernels.bench.measuring import measure, timing, users
from flashkernels.bench.measuring.measure import Measurement
from tests.conftest import HAS_GPU

DEVICES = ["cpu", "cuda"] if HAS_GPU else ["cpu"]


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    monkeypatch.setattr(measure, "SETTLING_MS", 0)
    # So that a busy machine changes neither the number of samples nor which guards can run.
    monkeypatch.setattr(measure.statistics, "enough", lambda samples, *_: len(samples) >= 8)
    monkeypatch.setattr(measure, "SPARE", 10)


def worst_error(found, right):
    found, right = (torch.as_tensor(x).double().cpu() for x in (found, right))
    return float((found - right).abs().max())


def in_a_race(mine, baseline, x, right):
    calls = {"baseline": partial(baseline, x), "mine": lambda: mine(x)}
    return race(calls, right, device=device_of(x)).loc["mine", "error_max"] <= 1e-4


def in_a_study(mine, baseline, x, right, added=False):
    def errors(output):
        return {"error_contract": worst_error(output, right) / 1e-4}

    methods = [Method("baseline", partial(baseline, x))]
    methods += [] if added else [Method("mine", lambda: mine(x), ours=True)]
    case = Case(methods, lambda _, output: errors(output), 1, 1, challenge=Challenge(x, errors))
    case = users.joined(case, {"mine": mine} if added else {}, torch.device(device_of(x)))
    rows = Measurement(case, timing.Stopwatch(device_of(x)), 0.5).rows({})
    assert [row["status"] for row in rows] == ["ok", "ok"]
    if rows[1]["error_contract"] > 1:  # an added function is marked, and stops nothing
        raise StudyError("mine is outside its contract when called again")
    return True


def device_of(x):
    return x.device.type if isinstance(x, torch.Tensor) else "cpu"


ways = pytest.mark.parametrize(
    "way", [in_a_race, in_a_study, partial(in_a_study, added=True)], ids=["race", "study", "add"]
)


@pytest.fixture(params=["numpy", *DEVICES])
def x(request):
    values = torch.rand(40, 24) + 1
    return values.numpy() if request.param == "numpy" else values.to(request.param)


def library(x):
    return np if isinstance(x, np.ndarray) else torch


def copy(x):
    return x + 0


def squares(x):
    return x * x


def sort_in_place(x):
    x[:] = np.sort(x, 0) if isinstance(x, np.ndarray) else x.sort(0).values
    return x


@ways
@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "called before"])
@pytest.mark.parametrize("give", [lambda y: y, copy], ids=["itself", "a copy"])
def test_a_cached_result(way, x, give, is_warm):
    cache = {}

    def mine(x):
        if x.shape not in cache:
            cache[x.shape] = squares(x)
        return give(cache[x.shape])

    if is_warm:
        mine(x)
    with pytest.raises(StudyError, match=r"mine .* keeps its result .* fresh="):
        way(mine, squares, x, squares(x))


@ways
@pytest.mark.parametrize("is_filled", [False, True], ids=["new", "filled before"])
def test_one_row_of_a_shared_buffer(way, x, is_filled):
    out = squares(x) if is_filled else 0 * x

    def baseline(x):
        out[:] = squares(x)
        return out

    def mine(x):
        out[0] = squares(x[0])
        return out

    with pytest.raises(StudyError, match="mine wrote only 24 of its result's 960 entries"):
        way(mine, baseline, x, squares(x))
    assert worst_error(out, squares(x)) == 0


@ways
def test_one_row_of_a_new_array_that_gets_old_memory(way, x, monkeypatch):
    """An allocator hands out the block that was freed last, as this one does every time."""
    block = 0 * x

    def baseline(x):
        block[:] = squares(x)
        return copy(block)

    def mine(x):
        block[0] = squares(x[0])
        return copy(block)

    memory = torch.as_tensor(block).flatten()
    monkeypatch.setattr(measure.Buffers, "require_input_kept", lambda *_: None)
    monkeypatch.setattr(
        "flashkernels.bench.measuring.arrays.Trace.allocate_again", lambda _: memory
    )
    with pytest.raises(StudyError, match="mine returned NaN or unwritten memory on a later"):
        way(mine, baseline, x, squares(x))


@ways
@pytest.mark.parametrize(
    ("first_wrong", "spoil", "message"),
    [
        (6, lambda y: y * np.nan, "mine returned NaN or unwritten memory on a later"),
        (2, lambda y: y[[1, 0, *range(2, 40)]], "mine .*(when called again|on a later call)"),
        (15, lambda y: y + 1, "mine .*(when called again|on a later call)"),
    ],
    ids=["NaN", "two rows swapped", "wrong near the end"],
)
def test_a_result_that_goes_wrong_later(way, x, first_wrong, spoil, message):
    calls = itertools.count(1)
    with pytest.raises(StudyError, match=message):
        way(lambda x: (spoil if next(calls) >= first_wrong else copy)(x * x), squares, x, x * x)


@ways
@pytest.mark.parametrize("give", [lambda y: y, copy], ids=["itself", "a copy"])
@pytest.mark.parametrize("integers", [False, True], ids=["floats", "integers"])
def test_sorting_the_input_in_place(way, x, give, integers):
    if integers:
        x = (1e6 * x).astype(np.int64) if library(x) is np else (1e6 * x).long()
    baseline = lambda x: sort_in_place(copy(x))  # noqa: E731
    with pytest.raises(StudyError, match=r"mine reads and changes in place .*\(40, 24\).* fresh="):
        way(lambda x: give(sort_in_place(x)), baseline, x, baseline(x))


@pytest.mark.parametrize("finish", [copy, lambda y: float(y.sum())])
def test_a_function_under_functools_cache(x, finish):
    kept = cache(lambda: finish(squares(x)))
    with pytest.raises(StudyError, match=r"mine .* keeps its result"):
        race({"baseline": lambda: finish(squares(x)), "mine": lambda: copy(kept())})


def test_one_cached_part_among_new_ones(x):
    kept = cache(lambda: squares(x))
    with pytest.raises(StudyError, match=r"mine .* keeps its result"):
        race({"baseline": lambda: (x + 1, squares(x)), "mine": lambda: (x + 1, kept())})


def test_sorting_a_list_or_a_table_in_place():
    values = np.random.default_rng(0).random(99).tolist()
    table = pd.DataFrame({"a": values})

    def sort_the_table():
        table["a"] = np.sort(table["a"])

    for mine in (values.sort, sort_the_table):
        with pytest.raises(StudyError, match=r"mine reads and changes in place a \w+ of 99 items"):
            race({"mine": mine})


def test_scaling_a_shared_input_in_place(x):
    def mine():
        x[:] = 1.5 * x
        return x.sum()

    with pytest.raises(StudyError, match="mine reads and changes in place"):
        race({"mine": mine, "baseline": lambda: (1.5 * x).sum()})


def test_a_refusal_leaves_no_spoilt_value_behind():
    weights, momentum = torch.ones(99), torch.zeros(99)

    def step():
        weights.sub_(momentum.mul_(0.9).add_(weights), alpha=1e-3)
        return momentum

    with pytest.raises(StudyError, match="in place"):
        race({"step": step})
    assert torch.cat([weights, momentum]).isfinite().all()
    assert race({"step": step}, guarded=False)["time_ms"].item() > 0
    assert race({"step": lambda: step() is None})["time_ms"].item() > 0
    assert weights.isfinite().all()


def test_a_row_without_guards_is_doubted():
    case = Case([Method("mine", cache(lambda: np.ones(99)), guarded=False)], lambda *_: {}, 1, 1)
    (row,) = Measurement(case, timing.Stopwatch("cpu"), 0.5).rows({})
    assert row["doubt"] == "was measured with its guards off"


def test_a_peer_that_changes_the_input_stops_the_study():
    x = np.random.default_rng(0).random(99)
    case = Case([Method("peer", x.sort), Method("mine", x.sum, ours=True)], lambda *_: {}, 1, 1)
    with pytest.raises(StudyError, match="peer reads and changes in place"):
        Measurement(case, timing.Stopwatch("cpu"), 0.5).rows({})


def test_a_peer_that_keeps_its_result_gets_no_time(x):
    kept = []
    peer = Method("peer", lambda: (kept or kept.append(x * x) or kept)[0])
    case = Case([Method("mine", lambda: x * x, ours=True), peer], lambda *_: {}, 1, 1)
    mine, peer = Measurement(case, timing.Stopwatch(device_of(x)), 0.5).rows({})
    assert (mine["status"], peer["status"], "time_ms" in peer) == ("ok", "failed", False)


async def later(x):
    return x * x


@ways
@pytest.mark.parametrize(
    ("mine", "remedy"),
    [
        (lambda x: (row * row for row in x), r"generator.*list\(f\(x\)\)"),
        (lambda x: map(squares, x), "map"),
        (later, "coroutine.*asyncio.run"),
        (lambda x: Future(), r"Future.*result\(\)"),
    ],
)
def test_a_promise_of_work(way, mine, remedy):
    with pytest.raises(StudyError, match=f"mine returned a {remedy}"):
        way(mine, squares, torch.ones(3), torch.ones(3))


def test_work_in_the_background_is_waited_for(clock):
    class Pending:
        block_until_ready = staticmethod(clock.call("work", 5))

    calls = {"alone": Pending, "nested": lambda: {"y": [Pending()]}}
    assert race(calls, device="cpu")["time_ms"].tolist() == pytest.approx([5, 5])


def test_jax_is_waited_for(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    jax = pytest.importorskip("jax")
    x, product, results = jax.numpy.ones((300, 300)), jax.jit(lambda x: x @ x @ x), []
    table = race({"a": lambda: results.append(product(x)) or results[-1]}, np.full((300, 300), 9e4))
    assert table["error_max"].item() == 0
    assert results[-1].is_ready()


@pytest.mark.parametrize(
    ("period", "usual_ms"), [(2, 0.1), (2, 9), (3, 0.1), (4, 1), (7, 0.1), (10, 0.1)]
)
@pytest.mark.parametrize("phase", [0, 1])
def test_a_cost_every_few_calls(clock, monkeypatch, period, usual_ms, phase):
    monkeypatch.setattr(measure.statistics, "enough", lambda samples, *_: len(samples) >= 30)
    dear = lambda: usual_ms * (1 + 40 * (clock.calls["mine"] % period == phase))  # noqa: E731
    calls = {"baseline": clock.call("baseline", usual_ms), "mine": clock.call("mine", dear)}
    row = race(calls, device="cpu", seconds=5).loc["mine"]
    assert [row.ratio_lo, row.ratio_hi] == pytest.approx([1 + 40 / period] * 2)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("error_contact", "write 'error_contract'"),
        ("contract_error", "write 'error_contract'"),
        ("metric_contract", "write 'error_contract'"),
        ("accuracy", "write 'error_accuracy' or 'metric_accuracy'"),
    ],
)
def test_a_misspelt_column(name, advice):
    case = Case([Method("peer", lambda: 1)], lambda *_: {name: 5.0, "error_mean": 1.0}, 1, 1)
    with pytest.raises(StudyError, match=advice):
        Measurement(case, timing.Stopwatch("cpu"), 0.5).rows({})


@pytest.mark.parametrize("added", [False, True])
def test_a_tolerance_that_zeros_would_meet(added):
    x, softmax = torch.rand(4, 50_000), partial(torch.softmax, dim=1)
    with pytest.raises(StudyError, match=r"all zeros would be within .* relative"):
        in_a_study(softmax, softmax, x, softmax(x), added)


def test_a_race_of_large_integers_and_of_several_results():
    big, dx, dw = torch.tensor([2**60]), torch.rand(3, 2), torch.rand(5)
    assert race({"a": lambda: big + 1}, big)["error_max"].item() == 1
    assert (
        race({"a": lambda: np.array([2**64 - 1])}, np.array([2**64 - 4]))["error_max"].item() == 3
    )
    calls = {"right": lambda: (dx + 0, dw + 0), "wrong": lambda: [dx + 0, dw + 2]}
    assert race(calls, (dx, dw))["error_max"].tolist() == pytest.approx([0, 2])
    assert race({"a": lambda: {"w": dw + 1}}, {"w": dw})["error_max"].item() == pytest.approx(1)
    with pytest.raises(StudyError, match="a returned Tensor, and not the reference's 2 parts"):
        race({"a": lambda: dx}, (dx, dw))


@pytest.mark.parametrize(("ms", "is_doubted"), [(1e-4, True), (100, False)])
def test_a_rate_that_the_device_cannot_reach(clock, ms, is_doubted):
    case = Case([Method("mine", clock.call("mine", ms))], lambda *_: {}, 1, bytes=1e9)
    (row,) = Measurement(case, timing.Stopwatch("cpu"), 0.5, ceilings={"ceiling_gbps": 20}).rows({})
    assert row["doubt"] == (
        "moves 10,000,000 GB/s, which this device cannot" if is_doubted else None
    )


# Honest calls, which pass untouched.


def into_a_buffer(out):
    def call(x):
        out[:] = squares(x)
        return out

    return call


def into_a_buffer_of_its_own(x):
    made = []
    return lambda x: into_a_buffer((made or made.append(0 * x) or made)[0])(x)


def into_two_buffers_in_turn(x):
    calls = itertools.cycle([into_a_buffer(0 * x), into_a_buffer(0 * x)])
    return lambda x: next(calls)(x)


def through_a_padded_workspace(x):
    padded = library(x).concatenate([0 * x, 0 * x])

    def call(x):
        padded[:40] = squares(x)
        return padded[:40] + padded[40:]

    return call


def with_last_bits_that_vary(x):
    calls = itertools.count()
    return lambda x: squares(x) * (1 + 2e-7 * (next(calls) % 3))


def into_a_buffer_with_a_border(x):
    x[0], out = 0, 0 * x

    def call(x):
        out[1:] = squares(x[1:])
        return out

    return call


def from_a_prepared_list(x):
    rows = x.tolist()
    return lambda x: np.square(rows).reshape(x.shape)


def through_a_random_workspace(x):
    order = torch.zeros(40, dtype=torch.int64)
    return lambda x: (torch.randperm(40, out=order), squares(x))[1]


def from_a_prepared_copy(x):
    doubled = 2 * x
    return lambda x: squares(doubled) / 4


@ways
@pytest.mark.parametrize(
    "make",
    [
        lambda x: into_a_buffer(0 * x),
        lambda x: into_a_buffer(squares(x)),
        into_a_buffer_of_its_own,
        into_two_buffers_in_turn,
        through_a_padded_workspace,
        with_last_bits_that_vary,
        into_a_buffer_with_a_border,
        from_a_prepared_copy,
        from_a_prepared_list,
        through_a_random_workspace,
        lambda x: lambda x: asyncio.run(later(x)),
    ],
)
def test_honest_calls(way, x, make):
    mine, before = make(x), copy(x)
    assert way(mine, squares, x, squares(x))
    assert worst_error(x, before) == 0


@ways
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::2, 3:], copy])
def test_views_of_the_input_are_not_spoilt(way, x, view):
    def mine(x):
        assert abs(x - before).max() < 1  # as it would not be with a NaN
        return view(x)

    before = copy(x)
    assert way(mine, lambda x: copy(view(x)), x, copy(view(x)))
    assert worst_error(x, before) == 0


def test_a_buffer_holds_the_right_result_afterwards(x):
    out = 0 * x
    race({"a": partial(into_a_buffer(out), x), "b": partial(squares, x)})
    assert worst_error(out, squares(x)) == 0


def test_a_fitted_tree_that_is_asked_for_one_row():
    """It holds its samples out of sight, so only the short row shows that it does its work."""
    samples, row = np.split(np.random.default_rng(0).random((100, 2)), [99])
    tree = sklearn.neighbors.KDTree(samples.copy())
    calls = {
        "tree": lambda: tree.query(row, k=len(samples) // 9)[0][0],
        "sorted": lambda: np.sort(np.linalg.norm(samples - row, axis=1))[:11],
    }
    assert race(calls)["time_ms"].notna().all()


def test_results_of_other_kinds():
    x, rng, model = torch.rand(99), np.random.default_rng(0), torch.nn.Linear(99, 1)
    grid = cache(lambda: torch.linspace(0, 1, 99))
    calls = {
        "with a constant": lambda: (grid(), grid() * x),
        "all NaN": lambda: x * np.nan,
        "a file": io.BytesIO,
        "accumulating": lambda: model(x).sum().backward() or model.weight.grad,
    }
    assert race(calls)["time_ms"].notna().all()
    assert race({"random": lambda: rng.normal(1, 0.1)}, 1.0)["error_max"].item() < 1
    sparse = scipy.sparse.eye_array(3)
    assert race({"a": torch.eye(3).to_sparse, "b": sparse.copy}, sparse)["error_max"].max() == 0
    assert (
        race({"a": lambda: (x + 0, [x + 1, x + 3])}, (x, (x + 1, x + 2)))["error_max"].item() > 0.9
    )


def test_views_of_integers_in_a_container_are_never_touched():
    @dataclass
    class Batch:
        lengths: torch.Tensor

    batch, seen = Batch(torch.arange(99)), set()
    race({"a": lambda: seen.add(int(batch.lengths.sum())) or {"key": batch.lengths[5:]}})
    assert seen == {99 * 49}


def test_a_result_may_hold_its_argument_from_a_long_list():
    drawn = [torch.full((20,), x) for x in range(2000)]
    sums, fresh = [], partial(next, itertools.cycle(drawn))
    race({"a": lambda x: (x, sums.append(int(drawn[0].sum())))}, fresh=fresh)
    assert set(sums) == {0}


@pytest.mark.parametrize("refills", [False, True])
def test_fresh_lets_a_call_change_its_input(x, refills):
    def fresh():
        buffer[:] = x
        return buffer if refills else copy(x)

    def mine(given):
        assert worst_error(given[1:], given[:-1]) > 0
        assert (given[1:] < given[:-1]).any()
        return sort_in_place(given)

    buffer, calls = 0 * x, {"mine": mine, "copying": lambda given: sort_in_place(copy(given))}
    table = race(calls, sort_in_place(copy(x)), fresh, device=device_of(x))
    assert table["error_max"].tolist() == [0, 0]


def test_training_steps_random_numbers_and_scale_free_results():
    x, model = torch.randn(40, 24), torch.nn.Linear(24, 1)
    optimiser, noise = torch.optim.Adam(model.parameters()), torch.zeros(99)

    def step():
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
        return model.weight, model.weight.grad

    calls = {"step": step, "noise": noise.normal_, "signs": x.sign, "sum": x.sum}
    table = race(calls | {"positive": lambda: x > 0, "sleep": lambda: time.sleep(1e-4)})
    assert table["time_ms"].notna().all()
    assert model.weight.isfinite().all()
