"""Every back end against the reference."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashkernels import kde
from flashkernels._pairs import tensor_cores
from flashkernels._pairs.sums.problem import Tiles
from flashkernels.kde import reference
from tests.conftest import HAS_GPU, is_interpreted, skip_in_the_interpreter
from tests.kde.contract import (
    CHECKS,
    assert_within,
    check_log_density,
    check_score,
    check_sd_kde,
    mixture,
    stages_of,
    tolerance,
)

precisions = pytest.mark.parametrize("precision", ["float32", "float64"])
checks = pytest.mark.parametrize("check", CHECKS)
STEPS = [[k / 80, k / 80] for k in range(81)]


@precisions
@pytest.mark.parametrize(
    ("data", "query", "h", "weights", "expected"),
    [
        pytest.param(STEPS, [0, 1], 0.02, None, -622.365912, id="tails"),
        pytest.param([[-1], [0], [1]], [100], 1, None, -4902.517551, id="underflow"),
        pytest.param([[0, 0], [1, 1], [2, 2]], [1, 1], 1, None, -2.385045, id="collinear"),
        pytest.param([[0, 0, 0], [1, 1, 1]], [0, 0, 0], 1, None, -3.248550, id="d above n"),
        pytest.param([[0], [1]], [0], 1, [0, 1], -1.418939, id="zero weight first"),
        pytest.param([[0, 0]], [0, 0], [1, 2], None, -2.531024, id="bandwidth per axis"),
        pytest.param([[1.7e9], [1.7e9 + 1]], [1.7e9], 1, None, -1.138009, id="far from origin"),
    ],
)
def test_known_values(device, precision, data, query, h, weights, expected):
    result = kde.log_density(data, [query], h, weights=weights, precision=precision, device=device)
    allowed = 1e-6 if precision == "float64" else 1e-5 + 1e-6 * abs(expected)
    assert result.item() == pytest.approx(expected, abs=allowed)


@checks
@precisions
@pytest.mark.parametrize("d", [1, 3, 4, 16, 17, 40, 100])
def test_benchmark_data(device, check, precision, d):
    data = mixture(150 if d <= 17 else 40, d, device)
    check(data, mixture(70, d, device), 0.4 * d**0.4, precision)


@checks
@precisions
def test_1024_dimensions(request, device, check, precision):
    if precision == "float64":  # which loops over the axes, as it does at 100
        skip_in_the_interpreter(request)
    data = 0.03 * mixture(7, 1024, device)
    check(data, 0.03 * mixture(3, 1024, device), 1.0, precision)


@checks
@settings(max_examples=15 if HAS_GPU else 8)
@given(
    n=st.sampled_from([1, 2, 15, 17, 63, 64, 65, 127, 129, 257]),
    m=st.sampled_from([1, 2, 31, 64, 129, 513]),
    d=st.sampled_from([1, 3, 4, 16, 17]),
    precision=st.sampled_from(["float32", "float64"]),
    width=st.sampled_from([0.003, 0.1, 1.0, 30.0]),
    shift=st.sampled_from([0.0, 100.0]),
    per_axis=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_awkward_sizes(
    request, device, check, n, m, d, precision, width, shift, per_axis, weighted, seed
):
    if is_interpreted(request):
        n, m = min(n, 129), min(m, 129 if d <= 4 else 31)
    torch.manual_seed(seed)
    h = (width * (0.5 + torch.rand(d))).tolist() if per_axis else width
    weights = None
    if weighted:
        weights = (torch.rand(n) ** 8 * (torch.rand(n) < 0.7)).to(device)
        weights[-1] = 0.01
    check(mixture(n, d, device) + shift, mixture(m, d, device) + shift, h, precision, weights)


def _outliers(d):
    data = mixture(140, d).double()
    data[0], data[70, 0], data[71] = 1e12, -3e4, 500
    return data, torch.cat([data[[0, 70, 71]] + 0.5, mixture(20, d)])


def _two_far_clusters(d):
    data = torch.randn(140, d, dtype=torch.float64) * 0.5
    data[:70, 0] += 2e3
    data[70:, 0] -= 2e3
    return data, torch.cat([data[::9] + 0.3, torch.zeros(1, d)])


def _just_past_float16(d):
    """A query at the centre, whose nearest samples are all cut off in packing."""
    data = torch.zeros(2, d, dtype=torch.float64)
    data[:, 0] = torch.tensor([-90, 90])
    return data, torch.randn(9, d, dtype=torch.float64) * 0.01


def _tail_queries(d):
    directions = torch.nn.functional.normalize(torch.randn(60, d))
    return mixture(140, d), directions * torch.logspace(0.5, 3.5, 60)[:, None]


def _between_two_samples(d):
    """The mean offset nearly cancels, so errors in the shares are not hidden by its size."""
    data = torch.zeros(2, d)
    data[:, 0] = torch.tensor([-10, 10])
    return data, torch.eye(d)[:1] * torch.linspace(-0.05, 0.05, 41)[:, None]


def _timestamps(d):
    return mixture(140, d).double() + 1.7e9, mixture(30, d).double() + 1.7e9


def _one_long_axis(d):
    """The tensor cores truncate most where one product dwarfs the others."""
    data = torch.randn(200, d) * 0.3
    data[:, 0] = torch.linspace(-30, 30, 200)
    return data, data[::3] + torch.randn(67, d) * 0.5


@checks
@pytest.mark.parametrize("d", [1, 4, 16])
@pytest.mark.parametrize(
    "case",
    [
        _outliers,
        _two_far_clusters,
        _just_past_float16,
        _tail_queries,
        _between_two_samples,
        _timestamps,
        _one_long_axis,
    ],
)
def test_hard_inputs(device, check, d, case):
    data, queries = case(d)
    check(data.to(device), queries.to(device), 1.0, "float32")


@precisions
@pytest.mark.parametrize("unit", [1e-200, 1e-30, 1e30, 1e200])
def test_any_unit_of_length(device, precision, unit):
    data, queries = (mixture(n, 4, device).double() * unit for n in (50, 9))
    check_log_density(data, queries, unit, precision)
    moved = kde.debias(data, unit, precision=precision) / unit
    torch.testing.assert_close(moved, reference.debias(data / unit, 1.0), atol=2e-4, rtol=0)


def test_float64_keeps_its_contract_beside_a_far_outlier(device):
    data, queries = _outliers(3)
    check_log_density(data.to(device), queries.to(device), 0.7, "float64")


@precisions
@pytest.mark.parametrize("laplace", [False, True])
def test_distances_whose_squares_overflow(device, precision, laplace):
    data = torch.tensor([[0.0], [1e200]], dtype=torch.float64, device=device)
    queries = torch.tensor([[0.0], [-1e200]], dtype=torch.float64, device=device)
    result = kde.density(data, queries, 1.0, precision=precision, laplace=laplace)
    assert result.tolist() == pytest.approx([(1.5 if laplace else 1) / 2 / math.sqrt(math.tau), 0])


@precisions
@pytest.mark.parametrize("d", [1, 16])
def test_weights_that_span_float64(device, precision, d):
    data = mixture(300, d, device).double() * 8
    weights = torch.logspace(-300, 300, 300, dtype=torch.float64, device=device)
    weights[:140] = 0  # whole tiles without weight
    check_log_density(data, data[135::9], 1.0, precision, weights)


@pytest.mark.parametrize("copies", [60, 1000])
def test_copies_of_a_sample_do_not_add_up_their_rounding(device, copies):
    """A lone sample beside a heap of equal weight, seen from where its error costs most."""
    axis = torch.eye(4, device=device)[:1]
    counts = torch.tensor([1.0, copies], device=device)
    # Here exp(-u) lies midway between two float16 numbers, just above a power of two.
    term = 2.0 ** -round(math.log2(copies)) * (1 + 0.99 * 2**-11)
    distinct = torch.cat([0 * axis, math.sqrt(-2 * math.log(term)) * axis])
    moved = reference.debias(distinct, 1.0, counts).repeat_interleave(counts.long(), 0)
    queries = -axis * torch.linspace(5, 20, 16, device=device)[:, None]
    check_sd_kde(distinct.repeat_interleave(counts.long(), 0), queries, 1.0, "float32", moved=moved)


@precisions
@pytest.mark.parametrize("score_bandwidth", [0.3, 2.0, [0.5, 1.0, 2.0, 1.0]])
def test_debias_with_its_own_score_bandwidth(device, precision, score_bandwidth):
    data, queries = mixture(130, 4, device).double(), 3 * mixture(30, 4, device).double()
    moved = kde.debias(data, 1.0, score_bandwidth=score_bandwidth, precision=precision)
    expected = reference.debias(data, 1.0, score_bandwidth=score_bandwidth)
    assert_within(
        kde.log_density(moved, queries, 1.0, precision=precision),
        reference.log_density(expected, queries, 1.0),
        tolerance(expected, queries, 1.0, precision),
    )


@pytest.mark.parametrize("d", [16, 40])
def test_fast_precision_is_close(device, d):
    data, queries = mixture(150, d, device), mixture(50, d, device)
    result = kde.log_density(
        kde.debias(data, 1.5, precision="fast"), queries, 1.5, precision="fast"
    )
    assert_within(result, reference.log_density(reference.debias(data, 1.5), queries, 1.5), 1e-2)


@pytest.mark.own_tiers
@pytest.mark.parametrize(
    ("d", "arithmetic", "tiles"),
    [
        (1, "products", None),
        (16, "float32", None),
        (16, "products", Tiles(64, 32, 4, 2)),
        (16, "products", Tiles(128, 64, 8, 2, chunk=64)),
    ],
)
def test_a_forced_plan_changes_no_contract(force, triton_device, d, arithmetic, tiles):
    force(arithmetic=arithmetic, tiles=tiles)
    data, queries = mixture(100, d, triton_device), mixture(40, d, triton_device)
    check_log_density(data, queries, 1.0, "float32")
    check_score(data, queries, 1.0, "float32")


@pytest.mark.own_tiers
@checks
@pytest.mark.parametrize(("d", "arithmetic"), [(1, "float32"), (16, "products")])
def test_queries_in_several_batches(triton_device, monkeypatch, force, check, d, arithmetic):
    force(arithmetic=arithmetic)
    monkeypatch.setattr("flashkernels._pairs.sums.gpu.parts.BATCH_BYTES", 1)
    n = 530 if HAS_GPU else 140
    check(mixture(n, d, triton_device), mixture(n, d, triton_device), 1.0, "float32")


@pytest.mark.parametrize("d", [1, 16, 32])
def test_the_benchmark_needs_no_second_method(device, monkeypatch, d):
    """Every other test would pass if the fast arithmetics were broken and always redone."""
    monkeypatch.setattr(tensor_cores, "capability", lambda device: (9, 0))
    data, queries = mixture(200, d, device), mixture(50, d, device)
    h = kde.select_bandwidth(data)
    assert len(stages_of(lambda: kde.log_density(kde.debias(data, h), queries, h))) == 2
    assert len(stages_of(kde.score, data, queries, 2 * h)) == 1


@pytest.mark.skipif(not HAS_GPU, reason="each d compiles anew, which the interpreter does not")
@pytest.mark.parametrize("d", [2, 5, 32, 48, 64, 65, 128, 129, 256, 500])
def test_every_shape_of_loop_on_the_gpu(d):
    data, queries = (mixture(n, d, "cuda") / d**0.5 for n in (700, 300))
    for check in CHECKS:
        check(data, queries, 1.0, "float32")
    fast = kde.debias(data, 1.0, precision="fast")
    assert_within(fast, reference.debias(data, 1.0), 1e-3)


@pytest.mark.skipif(not HAS_GPU, reason="too large for the interpreter")
@pytest.mark.parametrize("d", [1, 4, 16, 64])
def test_long_sums_on_the_gpu(d):
    """300,000 samples that are copies of 300, so that the reference can debias them all."""
    distinct = mixture(300, d, "cuda")
    counts = torch.ones(300, device="cuda").index_fill(0, torch.arange(30).cuda(), 10_000).long()
    order = torch.randperm(int(counts.sum()))
    data = distinct.repeat_interleave(counts, 0)[order]
    h = 0.3 * d**0.4
    moved = reference.debias(distinct, h, counts).repeat_interleave(counts, 0)[order]
    queries = torch.cat([mixture(8, d, "cuda") * stretch for stretch in (1, 1.5, 3)])
    check_sd_kde(data, queries, h, "float32", moved=moved)
    check_score(data, queries, h, "float32")


@pytest.mark.skipif(not HAS_GPU, reason="too large for the interpreter")
def test_buffers_past_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GB of free GPU memory")
    data = torch.zeros((1 << 25) + 1000, 4, device="cuda")  # packed to 64 columns
    data[-1] = 4
    counts = torch.tensor([len(data) - 1, 1], device="cuda")
    expected = reference.log_density(data[-2:], data[-2:], 1.0, counts)
    assert_within(kde.log_density(data, data[-2:], 1.0), expected, 1e-3)
