import itertools

import numpy as np
import pandas as pd
import pytest

from flashkernels.bench import StudyError, results
from flashkernels.bench.claims_file import Claim, Source, load
from flashkernels.bench.measuring import config
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import claims
from flashkernels.bench.reporting.claims import (
    INCONCLUSIVE,
    NOT_COMPARABLE,
    NOT_REPRODUCED,
    NOT_TESTABLE,
    REPRODUCED,
)
from flashkernels.bench.text import TIMES
from tests.workflow.runs import CPU, point

PROJECT, OURS = Project.bundled(), [1.0] * 6
LONE = "; one sample: peer"


def claim(**changes):
    fields = {"study": "kde_runtime", "device": "cuda", "of": "peer", "over": "flashkernels"}
    return Claim("The peer is slower", **fields | {"at_least": 4, "tolerance": 0.25} | changes)


def against(peer, **options):
    return point({"flashkernels": OURS, "peer": peer}, **options)


def judge(claim, *points):
    return claims.judge(claim, {"kde_runtime": pd.concat(points, ignore_index=True)})


@pytest.mark.parametrize(
    ("peer", "options", "verdict", "measured"),
    [
        ([3.1, 3.3] * 3, {}, REPRODUCED, f"3.20{TIMES} (3.10 to 3.30)"),
        ([3.1, 3.3], {}, INCONCLUSIVE, f"3.20{TIMES} (2.15 to 4.76)"),
        ([2.7, 2.9] * 3, {}, NOT_REPRODUCED, f"2.80{TIMES} (2.70 to 2.90)"),
        ([2.9, 3.3] * 3, {}, INCONCLUSIVE, f"3.10{TIMES} (2.90 to 3.30)"),
        ([4.6], {}, REPRODUCED, f"4.60{TIMES}{LONE}"),
        ([4.4], {}, INCONCLUSIVE, f"4.40{TIMES}{LONE}"),
        ([1.9], {}, NOT_REPRODUCED, f"1.90{TIMES}{LONE}"),
        ([9, 9, 9], {"device": CPU}, NOT_TESTABLE, "needs a GPU"),
        ("missing", {}, NOT_TESTABLE, "peer: missing"),
        ("skipped", {}, INCONCLUSIVE, "peer: skipped"),
        ([9], {"scale": "smoke"}, INCONCLUSIVE, f"9.00{TIMES}, at smoke scale{LONE}"),
        ([9], {"data_file": "mine.csv"}, INCONCLUSIVE, "this run is of other data"),
    ],
)
def test_each_verdict_can_occur(peer, options, verdict, measured):
    assert judge(claim(at={"n": 1}), against(peer, **options)) == (verdict, measured)


def test_the_worst_point_decides_and_a_listed_one_must_be_there():
    points = against([9, 9, 9], n=1), against([2, 2, 2], n=2), against("skipped", n=3)
    assert judge(claim(), *points) == (
        NOT_REPRODUCED,
        f"2.00{TIMES} (2.00 to 2.00), worst of 2, n = 1 to 2",
    )
    assert judge(claim(at={"n": 1}), *points).verdict == REPRODUCED
    assert judge(claim(at={"n": [1, 4]}), *points) == (INCONCLUSIVE, "this run lacks n = 4")
    assert judge(claim(study="kde_tiles"), *points) == (INCONCLUSIVE, "this run lacks kde_tiles")


def test_our_method_must_run_at_every_point():
    points = against([9, 9, 9]), point({"flashkernels": "out_of_memory", "peer": OURS}, n=2)
    assert judge(claim(), *points) == (NOT_TESTABLE, "flashkernels: out of memory")


def test_every_method_of_a_claim_is_in_its_study():
    """Or the study is stale, and may have gained the method since."""
    runs = {x: results.read_run(PROJECT.root / "results" / x) for x in PROJECT.committed_runs}
    for each in (x for source in load(PROJECT) for x in source.claims if x.study):
        run = "reference" if each.device == "cuda" else "reference-cpu"
        rows = runs[run].get(each.study)
        if rows is None or results.staleness(rows, PROJECT.root / "results" / run):
            continue
        named = {*np.atleast_1d(each.of), *np.atleast_1d(each.over)} - {None}
        assert named <= set(rows["method"]), each.text


@pytest.mark.parametrize("peer", [[9, 9, 9], [1, 1, 1]])
def test_our_program_in_the_authors_place_decides_nothing(peer):
    assert judge(claim(stand_in=True), against(peer)).verdict == NOT_COMPARABLE


def test_a_ratio_between_points_joins_the_far_ends():
    growth = claim(at={"n": 2}, over="peer", over_at={"n": 1}, at_least=None, at_most=8)
    found = judge(growth, against([1, 3] * 3, n=1), against([8, 8, 8], n=2))
    assert found == (REPRODUCED, f"4.00{TIMES} (2.67 to 8.00)")


def test_a_metric_has_students_interval_over_seeds():
    seeds = [against(OURS, seed=seed, metric_x=[1, x]) for seed, x in enumerate([1, 2, 3])]
    found = judge(claim(at={"n": 1}, column="metric_x", at_least=1, tolerance=0), *seeds)
    assert found == (INCONCLUSIVE, f"2.00{TIMES} (-0.484 to 4.48)")  # t = 4.303, over sqrt(3)


@pytest.mark.parametrize(
    ("share", "verdict"),
    [(0.0, REPRODUCED), (1e-6, NOT_REPRODUCED), (float("inf"), NOT_REPRODUCED)],
)
def test_an_error_is_taken_as_it_is(share, verdict):
    exact = claim(column="error_share", over=None, at_least=None, at_most=0)
    assert judge(exact, against(OURS, error_share=share)).verdict == verdict


def test_published_claims_and_ours_are_counted_apart():
    sources = [Source("A paper", "a GPU", claims=[claim()])]
    sources.append(Source("We", ours=True, claims=[claim(), claim(at_least=99)]))
    run = {"kde_runtime": against([9, 9, 9])}
    assert claims.summary(verdicts := claims.table(run, sources, set())) == (
        "Of 1 published claim: 1 reproduced. "
        "Of 2 claims of our own: 1 reproduced and 1 not reproduced."
    )
    assert list(verdicts["source"].unique()) == ["A paper (a GPU)", "We (measured on NVIDIA H100)"]
    old = claims.table(run, sources[:1], {"kde_runtime"})
    assert list(old["verdict"]) == ["reproduced (stale)"]
    assert "Stale" in claims.summary(old)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("study: kde_runtime, at_most: 2300", "never times"),
        ("study: kde_runtime, over: torch", "needs at_least or at_most"),
        ("study: kde_runtime, at_lest: 2", "at_lest"),
        ("study: kde_runtim, over: torch, at_least: 2", "kde_runtime"),
        ("device: tpu", "cuda, cpu or any"),
    ],
)
def test_a_bad_claim_is_refused(tmp_path, keys, message):
    (tmp_path / "conf/study").mkdir(parents=True)
    (tmp_path / "conf/study/kde_runtime.yaml").touch()
    path = tmp_path / "conf/claims.yaml"
    path.write_text(f"sources: [{{name: a, hardware: b, claims: [{{text: c, {keys}}}]}}]")
    with pytest.raises(StudyError, match=message):
        load(Project(tmp_path))


def test_every_claim_is_about_points_that_its_scale_measures():
    scales = {"cuda": ["paper"], "cpu": ["cpu"], "any": ["paper", "cpu"]}
    swept = {}
    for each in (claim for source in load(PROJECT) for claim in source.claims if claim.study):
        for scale, where in itertools.product(
            scales[each.device], [each.at, each.at | each.over_at]
        ):
            if (key := (each.study, scale)) not in swept:
                swept[key] = config.compose(
                    PROJECT, f"study={each.study}", f"scale={scale}"
                ).points()
            lists = [value if isinstance(value, list) else [value] for value in where.values()]
            for values in itertools.product(*lists):
                wanted = dict(zip(where, values, strict=True)).items()
                assert any(wanted <= point.items() for point in swept[key]), (each.text, scale)
