import gc
import json
from collections import Counter
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

from experiments.harness import config, provenance, timing
from experiments.harness.measure import Measurement
from experiments.harness.study import Case, Method, StudyError

TOY = "experiments study=toy scale=smoke"


def test_a_multirun_gathers_its_points_in_one_file(toy):
    toy.run("experiments -m study=toy scale=smoke n=4,3 seed=[0,1]")
    rows = toy.rows()
    assert rows[["n", "seed"]].drop_duplicates().to_numpy().tolist() == [
        [3, 0],
        [3, 1],
        [4, 0],
        [4, 1],
    ]
    assert set(rows["status"]) == {"ok"}
    for row in rows.itertuples():
        assert row.time_ms_lo <= row.time_ms == np.median(row.samples_ms) <= row.time_ms_hi
        assert json.loads(row.config)["n"] == row.n
        assert json.loads(row.versions)["numpy"] == np.__version__
    tuned = rows[rows["method"] == "tuned"]
    assert set(zip(tuned["variant"], tuned["error_contract"], strict=True)) == {("quick", 0.5)}


@pytest.mark.parametrize(
    ("first", "then", "kept"),
    [(1, 10, "late"), (1, 50, "early"), (2, 500, "late")],
    ids=["both short", "a long call", "after a call that was too short to tell"],
)
def test_variants_are_compared_anew_unless_that_would_take_long(toy, first, then, kept):
    toy.run(f"{TOY} trouble=crossover n=[{first},{then}] scale.seconds_per_call=60")
    variants = toy.rows().query("method == 'sized'")["variant"]
    assert list(variants) == [f"early {first}", f"{kept} {then}"]


def test_a_long_variant_is_called_again_only_if_it_may_have_compiled(toy):
    toy.run(f"{TOY} trouble=long n=1 scale.seconds_per_method=0.03")
    calls = Counter((toy.root / "calls").read_text().splitlines())
    assert calls == {"plain 0.6": 1, "plain 0.2": 1, "compiled 0.6": 2, "compiled 0.2": 3}
    assert list(toy.rows().query("method in ('plain', 'compiled')")["variant"]) == ["0.2 s"] * 2


def test_the_collector_walks_no_old_object_during_the_rounds():
    old, walked = [], []

    def look():
        walked.append(any(item is old for item in gc.get_objects()))

    case = Case([Method("looking", look)], lambda *_: {}, operations=1, bytes=1)
    scale = config.Scale("toy", "cpu", seconds_per_method=1e-9, seconds_per_call=60)
    Measurement(case, scale, timing.Stopwatch("cpu"), lambda *_: nullcontext(), []).rows({})
    look()
    warm_up, *rounds, afterwards = walked
    assert (warm_up, set(rounds), afterwards) == (True, {False}, True)


def test_every_failure_of_a_peer_is_a_row(toy):
    toy.run(f"{TOY} trouble=peers n=[1,100] scale.seconds_per_call=1 scale.seconds_per_method=0.03")
    rows = toy.rows().set_index(["method", "n"])
    assert {method: list(own) for method, own in rows["status"].groupby("method")} == {
        "flashkernels": ["ok", "ok"],
        "tuned": ["ok", "ok"],
        "absent": ["missing", "missing"],
        "picky": ["unsupported", "unsupported"],
        "greedy": ["out_of_memory", "out_of_memory"],
        "buggy": ["failed", "failed"],
        "fragile": ["crashed", "ok"],
        "stuck": ["timeout", "skipped"],
        "slow": ["ok", "skipped"],
    }
    assert rows.loc[("fragile", 1), "reason"] == "the worker ended with code 7"
    assert rows.loc[("buggy", 1), "reason"] == "first line"
    assert len(rows.loc[("slow", 1), "samples_ms"]) == 1
    assert rows.loc[rows["status"] != "ok", "time_ms"].isna().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trouble=wrong", "flashkernels is outside its contract, by a factor of 2"),
        ("trouble=nan", "flashkernels is outside its contract"),
        ("trouble=raises", "KeyError: 'lost'"),
        ("trouble=dies", "the worker ended with code 3"),
        ("m=3", "toy has no key 'm'. Its keys are trouble, n, seed, run"),
        ("gkr_eval", "write each argument as key=value"),
        ("+m=3", "toy has the axes ['trouble', 'n']"),
        ("scale.second=1", "scale.seconds_per_method, scale.seconds_per_call"),
        ("study=tyo", "Available options in 'study':\n\ttoy"),
        ("n=many", "'many' of type 'str' could not be converted"),
        ("run=reference", "holds committed results"),
        ("run=../up", "run must be a name"),
    ],
)
def test_what_fails_the_job(toy, arguments, message):
    assert message in toy.run(f"{TOY} {arguments}", status=1)
    assert not list(toy.root.glob("results/**/*.parquet"))


def test_the_digest_covers_the_study_and_nothing_else():
    sources = provenance.sources("kde_runtime")
    assert sources.keys() >= {
        "experiments/studies/kde_runtime.py",
        "experiments/studies/_kde_oracle.py",
        "experiments/baselines/kde.py",
        "experiments/data/mixture.py",
        "flashkernels/kde/gpu/tensor.py",
        "flashkernels/_runtime/simd.py",
        "flashkernels/_runtime/devices.py",
    }
    assert not [name for name in sources if "harness" in name or "outliers" in name]

    def digest(*overrides):
        return provenance.source_digest(
            config.compose("study=kde_runtime", "scale=cpu", *overrides)
        )

    assert digest() == digest("n=64", "run=other") != digest("scale.seconds_per_method=9")


def test_sampling_stops_on_a_tight_interval_or_the_budget():
    enough = partial(timing.enough, first_call_ms=5000.0, seconds=1)
    assert enough([1.0] * 30)
    assert enough([1.0, 2.0] * 150)
    assert enough([400.0] * 3)
    assert enough([5000.0])
    assert not enough([5000.0], first_call_ms=200.0)
    assert not enough([])
    assert not enough([4999.0])
    assert not enough([1000.0] * 2)
    assert not enough([10.0, 60_000.0])
    assert not enough([1.0] * 29)
    assert not enough([1.0, 2.0] * 20)


def test_paired_axes_go_together_by_position():
    study = ("study=matching_scaling", "scale=smoke", "kind=real")
    points = config.compose(*study, "atoms=[10,20,10]", "rank=[1,2,1]").points()
    assert [(point["atoms"], point["rank"]) for point in points] == [(10, 1), (20, 2)]
    with pytest.raises(StudyError, match="pairs its axes"):
        config.compose(*study, "atoms=[10,20,30]", "rank=[1,2]")
