"""A study's job, from its arguments to its rows."""

import json
import re

import numpy as np
import pytest

from flashkernels.bench import StudyError
from flashkernels.bench.measuring import config
from tests.workflow.conftest import OURS

TOY = "study study=toy scale=smoke"


def test_a_multirun_gathers_its_points_in_one_file(toy):
    toy.call("study -m study=toy scale=smoke n=4,3 seed=[0,1]")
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


def test_every_failure_of_a_peer_is_a_row(toy):
    toy.call(
        f"{TOY} trouble=peers n=[1,100] scale.seconds_per_call=0.5 scale.seconds_per_method=0.03"
    )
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
        (
            "only=[tunde]",
            "there is no method 'tunde' at this point, only ['flashkernels', 'tuned']",
        ),
    ],
)
def test_what_fails_the_job(toy, arguments, message):
    assert message in toy.call(f"{TOY} {arguments}", status=1)
    assert not list(toy.root.glob("results/**/*.parquet"))


@pytest.mark.parametrize("name", ["2026_12_29", "007", "1e3"])
def test_a_run_keeps_its_name(toy, name):
    toy.call(f"{TOY} n=1 only=flashkernels run={name}")
    assert len(toy.rows(f"{name}/toy")) == 1


def test_a_value_needs_no_quotes_unless_it_is_in_a_list(toy):
    toy.call(f"{TOY} n=1 only=flashkernels 'trouble=day=3/Maße (1)'")
    assert list(toy.rows()["trouble"]) == ["day=3/Maße (1)"]
    assert "Quote each item" in toy.call(f"{TOY} trouble=[a=b]", status=1)


def test_progress_shows_the_study_the_point_and_the_time_left(toy):
    printed = toy.call(f"{TOY} n=[1,2,3,4,5,6]")
    assert re.search(
        r"toy 1/6 trouble=none n=1: flashkernels .* ms.* \(about \d+ s left\)", printed
    )


def test_paired_axes_go_together_by_position():
    study = ("study=matching_scaling", "scale=smoke", "kind=real")
    points = config.compose(OURS, *study, "atoms=[10,20,10]", "rank=[1,2,1]").points()
    assert [(point["atoms"], point["rank"]) for point in points] == [(10, 1), (20, 2)]
    with pytest.raises(StudyError, match="pairs its axes"):
        config.compose(OURS, *study, "atoms=[10,20,30]", "rank=[1,2]")
