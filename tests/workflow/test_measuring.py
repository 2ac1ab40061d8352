"""How a point is sampled, on a clock that the tests control wherever a time matters."""

import gc
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from flashkernels.bench import Case, Method, StudyError, Unsupported, race
from flashkernels.bench.measuring import timing
from flashkernels.bench.measuring.measure import Measurement


def measured(*methods, operations=1, smaller=(), seconds=0.5):
    case = Case(methods, lambda *_: {}, operations, bytes=1)
    rows = Measurement(case, timing.Stopwatch("cpu"), seconds, 60, smaller=smaller).rows({})
    return {row["method"]: {"variant_index": None} | row for row in rows}


def test_a_device_that_starts_slowly(clock):
    call = clock.call("a", lambda: 0.26 if clock.now < 0.1 else 0.2)
    assert race({"a": call}, device="cpu")["time_ms_hi"].item() == pytest.approx(0.2)


def test_a_method_that_is_far_behind_gets_few_samples(clock):
    times = {"ours": 1, "close": 5, "behind": 20, "slow": 600}
    rows = measured(*(Method(x, clock.call(x, ms), ours=x == "ours") for x, ms in times.items()))
    assert [len(row["samples_ms"]) for row in rows.values()] == [30, 30, 6, 1]


@pytest.mark.parametrize(
    ("early_ms", "operations", "kept"),
    [(110, 10, "late"), (110, 50, "early"), (20, 500, "late")],
    ids=["both short", "a long call", "after a call that was too short to tell"],
)
def test_variants_are_compared_anew_unless_that_would_take_long(clock, early_ms, operations, kept):
    def sized(**times):
        return Method("sized", {label: clock.call(label, ms) for label, ms in times.items()})

    first = measured(sized(merged=300, early=early_ms, late=300))["sized"]
    then = measured(sized(early=300, late=20), operations=operations, smaller=[first])["sized"]
    assert (first["variant"], then["variant"]) == ("early", kept)


def test_a_long_call_is_repeated_only_if_it_may_have_compiled(clock):
    def method(name, warms_up):
        calls = {ms: clock.call((name, ms), ms) for ms in (9000, 5000)}
        return Method(name, calls, warms_up=warms_up)

    rows = measured(method("plain", False), method("compiled", True))
    assert list(clock.calls.values()) == [1, 1, 2, 2]
    measured(
        Method("compiled", clock.call("larger", 9900)), operations=2, smaller=[rows["compiled"]]
    )
    assert clock.calls["larger"] == 1


@pytest.mark.parametrize("warms_up", [False, True])
@pytest.mark.parametrize("operations", [None, 2, 10_000], ids=["first", "next", "far larger"])
@pytest.mark.parametrize("steady_ms", [8, 700])
def test_a_first_calls_set_up_is_in_no_sample(clock, warms_up, operations, steady_ms):
    """A small point is mostly overhead, so it predicts too long a time for a far larger one."""
    small = measured(Method("peer", clock.call("small", 0.3)))["peer"]
    peer = clock.call("peer", lambda: steady_ms + 600 * (clock.calls["peer"] == 1))
    row = measured(
        Method("ours", clock.call("ours", 10), ours=True),
        Method("peer", peer, warms_up=warms_up),
        operations=operations or 1,
        smaller=[small] if operations else [],
    )["peer"]
    assert row["first_call_ms"] == pytest.approx(steady_ms + 600)
    assert max(row["samples_ms"]) == pytest.approx(steady_ms)


def test_a_first_calls_set_up_does_not_choose_the_variant(clock):
    best = clock.call("best", lambda: 700 + 600 * (clock.calls["best"] == 1))
    method = Method("peer", {"best": best, "other": clock.call("other", 900)}, warms_up=False)
    assert measured(method)["peer"]["variant"] == "best"


def test_an_unsupported_variant_is_passed_over(clock):
    def refuse():
        raise Unsupported("too wide")

    some = Method("some", {"a": refuse, "b": clock.call("b", 1), "c": refuse})
    rows = measured(some, Method("none", {"a": refuse, "b": refuse}))
    assert (rows["some"]["variant"], rows["none"]["status"]) == ("b", "unsupported")


def test_a_fresh_argument_is_made_off_the_clock(clock):
    seen, make, work = [], clock.call("make", 50), clock.call("work", 1)
    method = Method("a", lambda x: seen.append(x) or work(), fresh=lambda: make() or object())
    assert measured(method)["a"]["time_ms"] == pytest.approx(1)
    assert len(set(seen)) == len(seen)


def test_scattered_samples_are_noisy(clock):
    stalls = iter(np.resize([0.2, 96, 96], 10_000))
    rows = measured(
        Method("a", clock.call("a", partial(next, stalls))), Method("b", clock.call("b", 1))
    )
    assert [row["noisy"] for row in rows.values()] == [True, False]


def test_a_busy_machine_makes_steady_samples_noisy(clock, monkeypatch):
    monkeypatch.setattr(timing, "_seconds_of_others", lambda: 1000 * clock.now)
    assert measured(Method("a", clock.call("a", 1)))["a"]["noisy"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_work_of_other_processes_is_counted():
    before = timing._seconds_of_others()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"])
    assert timing._seconds_of_others() - before > 0.2


def test_the_collector_walks_no_old_object_during_the_rounds():
    old, walked = [], []

    def look():
        walked.append(any(item is old for item in gc.get_objects()))

    measured(Method("looking", look), seconds=1e-9)
    look()
    warm_up, *rounds, afterwards = walked
    assert (warm_up, set(rounds), afterwards) == (True, {False}, True)


def test_a_race(clock):
    def returning(value, ms):
        work = clock.call(ms, ms)
        return lambda: work() or value

    right = np.array([1.0, -np.inf])
    calls = {"a": returning(right, 2), "b": returning(torch.tensor([1.5, -np.inf]), 1)}
    table = race(calls | {"c": returning([np.nan, 0], 6)}, reference=right, device="cpu")
    np.testing.assert_allclose(table[["time_ms", "ratio_hi"]], [[2, 1], [1, 0.5], [6, 3]])
    assert table["error_max"].to_dict() == {"a": 0, "b": 0.5, "c": np.inf}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: 1 / 0, r"mine raised ZeroDivisionError: division by zero \(line \d+ of test_"),
        (lambda: np.ones((2, 1)), r"mine returned the shape \(2, 1\), and not an array of shape"),
        (lambda: None, "mine returned NoneType"),
        (np.ones(2), "mine is a ndarray, not a function"),
    ],
)
def test_a_race_names_what_fails(call, message):
    with pytest.raises(StudyError, match=message):
        race({"mine": call}, reference=np.ones(2), device="cpu")
