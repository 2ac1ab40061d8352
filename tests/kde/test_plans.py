"""Plans as values, `kde.explain`, and what a call asks of the host."""

import pytest
import torch

from flashkernels import kde
from flashkernels._pairs.sums.plan import CannotApply, Plan, Stage, forced, plan_for
from flashkernels._pairs.sums.problem import LogDensity, Problem, Reduction
from flashkernels._pairs.sums.profiles import CPU, GPU
from flashkernels._pairs.sums.run import run
from flashkernels.kde import reference
from flashkernels.kde._inputs import read
from tests.conftest import HAS_GPU
from tests.kde.contract import assert_within, mixture

pytestmark = pytest.mark.own_tiers
needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


def problem_of(data, queries, **fields):
    weights, widths = read(data, queries, None, None, None).weights, (1.0,) * data.shape[1]
    return Problem(data, queries, widths, weights, Reduction(), LogDensity(data.dtype), **fields)


def steps(plan):
    return [stage[:2] for stage in plan.stages]


@pytest.mark.parametrize("profile", [CPU, GPU])
def test_a_small_plan_follows_from_the_shape(profile):
    one, other = (problem_of(scale * mixture(90, 8), mixture(9, 8)) for scale in (1, 1e9))
    plan = plan_for(one, profile)
    assert plan == plan_for(other, profile)
    assert plan.survey is None
    assert steps(plan) == [("all_pairs", "float32"), ("all_pairs", "float64")]
    assert steps(plan_for(one._replace(precision="float64"), profile)) == steps(plan)[1:]


def test_products_are_planned_where_they_pay_unless_left_out():
    problem = problem_of(*torch.zeros(2, 20_000, 32), method="all_pairs")
    assert [x.arithmetic for x in plan_for(problem, GPU).stages] == [
        "products",
        "float32",
        "float64",
    ]
    with forced(without=("products",)):
        assert [x.arithmetic for x in plan_for(problem, GPU).stages] == ["float32", "float64"]
    assert plan_for(problem, GPU).stages[0].arithmetic == "products"


def test_a_plan_written_by_hand_runs(device):
    data, queries = mixture(50, 2, device), mixture(9, 2, device)
    queries[4] = 1e16
    plan = Plan((Stage("tree", "float32"), Stage("all_pairs", "float64")))
    found = run(plan, problem_of(data, queries)).value
    assert_within(found, reference.log_density(data, queries, 1.0), 1e-3)


@pytest.mark.parametrize(
    ("choices", "shape", "options"),
    [
        ({"schedule": "grid"}, (9, 4), {}),
        ({"schedule": "grid"}, (9, 2), {"precision": "float64"}),
        ({"schedule": "nearest_samples"}, (9, 2), {"kernel": "tophat"}),
        ({"schedule": "tree"}, (3, 90, 2), {}),
        ({"arithmetic": "products"}, (9, 2), {}),
        ({"arithmetic": "float32"}, (9, 2), {"precision": "float64"}),
        ({"schedule": "all_pairs", "arithmetic": "local float32"}, (9, 2), {}),
    ],
)
def test_a_forced_stage_that_cannot_apply_raises(choices, shape, options):
    data = torch.randn(shape)
    with pytest.raises(CannotApply, match="cannot take this problem"), forced(**choices):
        kde.log_density(data, data, 1.0, **options)
    assert kde.log_density(data, data, 1.0, **options).isfinite().all()


def test_explain_gives_the_stages_and_the_result(device):
    data, queries = mixture(128, 2, device), mixture(128, 2, device)
    queries[:3] = 1e16
    found = kde.explain(data, queries, 1.0)
    assert torch.equal(found.result, kde.log_density(data, queries, 1.0))
    first, second = found.stages
    assert first == ("all_pairs", "float32", 128, 125, 128**2)
    assert (second.arithmetic, second.queries, second.kept) == ("float64", 3, 3)
    assert [line.split() for line in repr(found).splitlines()[:2]] == [
        ["schedule", "arithmetic", "queries", "kept", "pairs"],
        ["all_pairs", "float32", "128", "125", "16,384"],
    ]


def test_explain_checks_its_arguments():
    data = mixture(9, 2)
    assert kde.explain(data, data[:0], 1.0).stages == ()
    with pytest.raises(ValueError, match="no progress bar"):
        kde.explain(data, data, 1.0, progress=True)
    with pytest.raises(ValueError, match="bandwidth"):
        kde.explain(data, data, -1.0)


def activity(data, queries, h, schedule):
    """Of a call after the first, which its first stage must settle."""
    from flashkernels.bench.measuring.gpu import Recording

    assert [stage.schedule for stage in kde.explain(data, queries, h).stages] == [schedule]
    kde.log_density(data, queries, h)
    with (recording := Recording()).running():
        recording.call("call", lambda: kde.log_density(data, queries, h))
    return recording.activities["call"][0]


@needs_a_gpu
def test_a_small_call_takes_three_launches_and_one_wait():
    found = activity(*torch.randn(2, 3000, 6, device="cuda"), 1.0, "all_pairs")
    assert (found.launches, found.waits) == (3, 1)


@needs_a_gpu
def test_a_large_call_waits_once_more_for_its_survey():
    assert activity(*torch.randn(2, 200_000, 16, device="cuda"), 2.0, "all_pairs").waits == 2


@needs_a_gpu
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_call_on_the_tree_waits_at_most_twice(is_shared):
    data = 300 * torch.rand(500_000, 2, device="cuda")
    assert activity(data, data if is_shared else data + 0.01, 0.03, "tree").waits <= 2
