"""Every row that a cheap arithmetic or schedule keeps is within the contract, on hostile inputs.

The first test runs one stage at a time, and checks each row that its bound accepts. The others go
through the public functions.
"""

import math

import numpy as np
import pytest
import torch

from flashkernels import kde
from flashkernels._pairs.sums import grid, near_tiles, run
from flashkernels._pairs.sums.plan import Stage, forced
from flashkernels._pairs.sums.problem import LogDensity, Mean, Problem, Purpose, Reduction
from flashkernels._pairs.sums.shapes import COMPACT, KERNELS, LN2
from flashkernels.kde import reference
from flashkernels.kde._inputs import read
from tests import hostile
from tests.conftest import HAS_GPU, is_interpreted
from tests.kde import contract
from tests.kde.contract import TOLERANCES, assert_kernel, assert_within
from tests.tensor_cores import emulate

# The back end, the schedule, the arithmetic, and d.
STAGES = [
    ("numba", "all_pairs", "float32", 1),
    ("numba", "all_pairs", "float32", 40),
    ("numba", "all_pairs", "float64", 3),
    ("numba", "tree", "float32", 4),
    ("numba", "tree", "local float32", 4),
    ("numba", "tree", "local float32", 20),
    ("numba", "tree", "float64", 2),
    ("triton", "all_pairs", "products", 4),
    ("triton", "all_pairs", "products", 48),
    ("triton", "all_pairs", "products", 130),
    ("triton", "all_pairs", "float32", 2),
    ("triton", "all_pairs", "float32", 33),
    ("triton", "all_pairs", "float64", 2),
    ("triton", "tree", "products", 20),
    ("triton", "tree", "local products", 4),
    ("triton", "tree", "local products", 70),
    ("triton", "tree", "float32", 3),
    ("triton", "tree", "float64", 2),
]
TASKS = ["gaussian", "offset", "left out", "energy", "own term", "values", *KERNELS[1:]]


def is_slow(back_end):
    return back_end == "triton" and not HAS_GPU


def drawn(seed, n, m, d, device, dtype=None):
    data, queries, weights, h = hostile.draw(seed, n, m, d, dtype)
    return data.to(device), queries.to(device), None if weights is None else weights.to(device), h


def problem_of(task, data, queries, weights, h):
    if task in ("own term", "left out"):
        queries, weights = (
            data,
            None if task == "own term" or (weights is None) else weights + 1e-99,
        )
    inputs, d = read(data, queries, weights, "float32", None), data.shape[1]
    reduction = {
        "left out": Reduction(left_out=torch.arange(len(data), device=data.device)),
        "own term": Reduction(moment="offset", includes_own_term=True),
        "values": Reduction(moment="values", values=2 * torch.rand_like(data[:, :1].double()) - 1),
    }.get(task) or (Reduction(task) if task in KERNELS else Reduction(moment=task))
    finish = (LogDensity if reduction.moment == "none" else Mean)(torch.float64)
    purpose = Purpose("move" if task == "own term" else "result")
    points = inputs.data, inputs.queries
    return Problem(*points, (h,) * d, inputs.weights, reduction, finish, purpose)


def check_sums(problem, sums, rows, precision):
    """These rows of the sums, against the definitions."""
    if not rows.any():
        return
    problem, log_sum, mean = (
        problem.only(rows.nonzero()[:, 0]),
        sums.log_sum[rows],
        sums.value[rows],
    )
    data, queries, (h, *_), weights, (kernel, moment, left_out, is_move, values, _), *_ = problem
    u = reference.energies(data, queries, h)
    log_w = torch.zeros_like(u) + (0 if weights.log2 is None else weights.log2 * LN2)
    if left_out is not None:
        log_w[left_out[:, None] == torch.arange(len(data), device=u.device)] = -math.inf
    u_min = u.masked_fill(log_w == -math.inf, math.inf).amin(1)

    def logs(factor):
        return log_w + reference._log_kernel(u / factor**2, kernel)

    assert_kernel(log_sum, lambda x: logs(x).logsumexp(1), (2 * u_min).sqrt(), kernel, precision)
    if kernel in COMPACT or moment == "none":
        return
    absolute, relative = TOLERANCES[precision]
    tolerance, shares = absolute + relative * u_min, logs(1).softmax(1)
    if moment == "values":
        assert_within(mean, shares @ values, 2 * tolerance[:, None])
    elif moment == "energy":
        expected = (shares * u).sum(1)
        assert_within(mean[:, 0], expected, tolerance * (1 + data.shape[1] / 2 + expected))
    else:
        expected = (shares[..., None] * (data.double() - queries.double()[:, None]) / h).sum(1)
        error, size = (mean - expected).norm(dim=1), expected.norm(dim=1)
        # A sample moves by half of its mean offset, and the contract needs that to 1.4e-4.
        assert_within(error, 0 * error, 2.8e-4 if is_move else tolerance * (1 + size))


def check_stage(problem, schedule, arithmetic, label):
    """Returns the count of the rows that it kept."""
    problem = problem._replace(precision="float64" if arithmetic == "float64" else "float32")
    visits = near_tiles.visits_of(problem, None) if schedule == "tree" else None
    sums = run.run_stage(Stage(schedule, arithmetic), problem, visits, is_forced=True)
    kept = ~sums.log_sum.isnan()
    assert kept.all() or not (sums.leaves_none or arithmetic == "float64")
    check_sums(problem, sums, kept, problem.precision)
    hostile.count(label, len(kept), kept.sum())
    return int(kept.sum())


@pytest.mark.own_tiers
@pytest.mark.parametrize(("back_end", "schedule", "arithmetic", "d"), STAGES)
def test_each_stage(request, monkeypatch, back_end, schedule, arithmetic, d):
    device = "cpu" if back_end == "numba" else request.getfixturevalue("triton_device")
    if is_slow(back_end) and hostile.ROUNDS > 1:
        emulate(monkeypatch, "A100")
    n, m, count = (300, 200, 33)
    if is_slow(back_end):  # the tree needs a second tile, or it has nothing to skip
        n, m, count = 140 if schedule == "tree" else 70, 60, 6 if d < 30 else 4
    kept = {torch.float32: 0, torch.float64: 0}
    label = f"KDE, {back_end}, {schedule}, {arithmetic}"

    for seed in hostile.seeds(count):
        dtype = list(kept)[(seed + seed // 6) % 2]
        data, queries, weights, h = drawn(seed, n, m, d, device, dtype)
        if seed % 3 == 1:  # so wide a kernel that all the points are within a product's reach
            extent = (torch.cat([data, queries]).double() - data.double().mean(0)).norm(dim=1).max()
            h = float(extent) / (1, 20, 4, 10, 30, 60)[seed // 3 % 6] or h
        problem = problem_of(TASKS[(seed + d) % len(TASKS)], data, queries, weights, h)
        kept[dtype] += check_stage(problem, schedule, arithmetic, label)
    assert (any if is_slow(back_end) else all)(kept.values())


def check_leave_one_out(data, queries, h, precision, weights, **options):
    weights = None if weights is None else weights / weights.max() + 1e-99
    result = kde.leave_one_out(data, h, weights=weights, precision=precision, **options)
    u = reference.energies(data, data, h).fill_diagonal_(math.inf)
    absolute, relative = TOLERANCES[precision]
    assert_within(
        result, reference.leave_one_out(data, h, weights), absolute + relative * u.amin(1)
    )


def check_score(data, queries, *rest):
    """With a result in float64, since a fill value's score can overflow float32."""
    contract.check_score(data, queries.double(), *rest)


def check_regression(data, queries, h, precision, weights):
    values = torch.rand_like(data[:, 0].double())
    result = kde.regress(data, values, queries, h, weights=weights, precision=precision)
    expected = reference.regress(data, values, queries, h, weights)
    assert_within(result, expected, contract.tolerance(data, queries, h, precision, weights))


def check_another_kernel(data, queries, h, precision, weights):
    kernel = KERNELS[int(torch.randint(1, len(KERNELS), ()))]
    contract.check_kernel(data, queries, h, kernel, precision, weights)


def check_moves(data, queries, h, precision, weights):
    moved = kde.debias(data.double(), h, weights=weights, precision=precision)
    expected = reference.debias(data.double(), h, weights)
    error = ((moved - expected).abs() - 2**-51 * expected.abs()).clamp(min=0).norm(dim=1) / h
    size = (expected - data).norm(dim=1) / h
    assert_within(
        error, 0 * error, contract.tolerance(data, data, h, precision, weights) * (1 + size)
    )


def check_gradients(data, queries, h, precision, weights):
    """Each is a sum over pairs, and may be off by what the tolerance allows each pair's share."""
    d, form = queries.shape[1], int(torch.randint(3, ()))
    w = torch.ones_like(data[:, 0].double()) if weights is None else weights / weights.max()
    eye = torch.eye(d, dtype=torch.float64, device=data.device)
    bandwidth = [eye[0, 0] * h, eye.diag() * h, eye * h * h][form]
    leaves = [x.double().clone().requires_grad_() for x in (data, queries, bandwidth, w)]

    offsets = (data.double() - queries.double()[:, None]) / h
    u = offsets.square().sum(2) / 2
    nearest = u.masked_fill(w == 0, math.inf).amin(1, keepdim=True)
    log_shares = (w.log() - (u - nearest)).log_softmax(1)
    # A far query has large terms, which must not hide what it does to the other queries'.
    g = torch.randn_like(nearest) / (1 + nearest) ** float(torch.randint(3, ()))
    result = kde.log_density(*leaves[:3], weights=leaves[3], precision=precision)
    dx, dq, dh, dw = torch.autograd.grad(result, leaves, g[:, 0].to(result))

    absolute, relative = TOLERANCES[precision]
    tolerance, shares = 2 * (absolute + relative * u), log_shares.exp()
    most = (log_shares + tolerance.clamp(max=1e300)).exp().clamp(max=1)
    room = g.abs() * (most - shares * (-tolerance).exp() + 1e-7 * absolute * (u < nearest + 5e3))
    pulls, length = (g * shares)[..., None] * offsets, 1 + (2 * u).sqrt()
    assert_within(dq * h, pulls.sum(1), (room * length).sum(1, keepdim=True))
    assert_within(dx * h, -pulls.sum(0), (room * length).sum(0)[:, None] + 1e-300)
    held = w > 1e-200
    expected = (g * (shares - w / w.sum())).sum(0)
    allowed = room.sum(0) + absolute * g.abs().sum() * w / w.sum()
    assert_within((dw * w)[held], expected[held], allowed[held])
    second = torch.einsum("ijk,ijl->kl", pulls, offsets) - g.sum() * eye
    expected = [second.trace() / h, second.diag() / h, second / (2 * h * h)][form]
    room += (g * shares).abs() * min(2**-50 * float(offsets.abs().max()), 1e-5)
    assert_within(dh, expected, (room * (d + 2 * u)).sum() / (h if form < 2 else 2 * h * h))


CHECKS = [
    contract.check_log_density,
    check_gradients,
    check_score,
    check_leave_one_out,
    contract.check_laplace,
    check_moves,
    check_regression,
    check_another_kernel,
]


@pytest.mark.parametrize(
    ("schedule", "d"),
    [(None, 4), ("all_pairs", 1), ("tree", 4), ("grid", 2), ("nearest_samples", 20)],
)
def test_each_schedule(request, monkeypatch, force, device, schedule, d):
    force(schedule=schedule)
    monkeypatch.setattr(grid, "MOST_NODES", 1 << 14)
    checks = CHECKS
    if schedule in ("grid", "nearest_samples"):  # which cannot take the others
        checks = [x for x in CHECKS[:-2] if x is not check_gradients]
    n, m, count = (70, 30, 4) if is_interpreted(request) else (150, 100, 24)
    for seed in hostile.seeds(count):
        data, queries, weights, h = drawn(seed, n, m, d, device)
        precision = "float64" if seed % 7 == 4 and schedule != "grid" else "float32"
        checks[seed % len(checks)](data, queries, h, precision, weights)
        hostile.count(f"KDE, {request.node.callspec.id}, whole calls", m, m)


def test_batches(request, device):
    for seed in hostile.seeds(3 if is_interpreted(request) else 12):
        draws = [drawn(2 * seed + x, 70, 30, 4, device, torch.float32) for x in range(2)]
        h = draws[0][3]
        data, queries = (
            torch.stack([(x[side].double() * (h / x[3])).clamp(-1e37, 1e37).float() for x in draws])
            for side in range(2)
        )
        weights = [torch.ones_like(data[0, :, 0]).double() if x[2] is None else x[2] for x in draws]
        found = kde.log_density(
            data, queries, h, weights=torch.stack(weights) if seed % 2 else None
        )
        for result, x, q, w in zip(found, data, queries, weights, strict=True):
            w = w if seed % 2 else None
            expected = reference.log_density(x, q, h, w)
            assert_within(result, expected, contract.tolerance(x, q, h, "float32", w))
        hostile.count(f"KDE, {request.node.callspec.id}, batches", found.numel(), found.numel())


@pytest.mark.parametrize("fill", [1e9, 1e12, -9.97e36])
def test_a_fill_value_among_the_queries_spoils_no_other(request, device, fill):
    """By default at full size, where the tree is chosen."""
    n = 256 if is_interpreted(request) else 400_000 if device == "cuda" else 20_000
    data, queries = torch.randn(2, n, 4).to(device)
    queries[0], h = fill, 0.03 if device == "cuda" else 0.1
    with forced(schedule="tree" if is_interpreted(request) else None):
        found = kde.log_density(data, queries, h)
    expected = kde.log_density(data, queries[1:], h, precision="float64", method="all_pairs")
    assert_within(found[1:], expected, 1e-3 + 1e-5 * expected.abs())


def test_a_heavy_sample_that_float32_merges_with_its_query(device):
    data, queries = np.random.default_rng(0).normal(size=(2, 101))
    data[-1], queries[-1] = 1e9, 1e9 + 5
    options = {"weights": np.arange(101) == 100, "precision": "float32", "device": device}
    found = kde.log_density(data, queries, 1.0, **options)[-1]
    assert found.item() == pytest.approx(-12.5 - math.log(math.tau) / 2, abs=1e-3)
    assert kde.score(data, queries, 1.0, **options)[-1].item() == pytest.approx(-5, abs=1e-3)


def test_the_score_midway_between_two_far_samples(device):
    """Rounding tilts their shares, and the long mean that results must not widen its tolerance."""
    queries = torch.linspace(-1e-4, 1e-4, 64, dtype=torch.float64, device=device)[:, None] + 123.456
    data = queries.new_tensor([[-3000.0], [3000.0]] + [[9000.0]] * 2) + 123.456
    contract.check_score(data, queries, 1.0, "float32")


@pytest.mark.own_tiers
def test_a_sample_beyond_a_local_arithmetics_cut_off(request, force, device):
    is_numba = request.node.callspec.params["device"] == "numba"
    force(arithmetic="local float32" if is_numba else "local products")
    queries = torch.tensor([0.0] * 256 + [4e14] * 128, dtype=torch.float64, device=device)[:, None]
    contract.check_log_density(queries[:1] + 1e20, queries, 1.0, "float32")


@pytest.mark.parametrize("schedule", ["all_pairs", "tree"])
@pytest.mark.parametrize("distance", [1e8, 1e15])
def test_the_bandwidths_gradient_beside_a_far_crowd(force, device, schedule, distance):
    """It comes from the points' gradients times their coordinates, which magnify any error."""
    force(schedule=schedule)
    data = torch.randn(384, 2, dtype=torch.float64, device=device) / 2
    data[:256] += distance
    data[:128, 0] += 9
    h = data.new_ones(2).requires_grad_()
    found = kde.log_density(data, data[::2].clone(), h, precision="float32")
    expected = reference.log_density(data, data[::2], h)
    gradients = (torch.autograd.grad(x.sum(), h)[0] for x in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=0)


@pytest.mark.parametrize("arithmetic", ["local products", "float32"])
def test_a_lone_sample_that_is_rounded_unlike_its_query(triton_device, arithmetic):
    """Its own term then moves it. The long form found this input."""
    problem = problem_of("own term", *drawn(68, 300, 200, 2, triton_device))
    kept = check_stage(problem, "tree", arithmetic, f"KDE, triton, tree, {arithmetic}")
    assert kept or arithmetic == "local products"


def test_the_grid_leaves_out_a_samples_mirror_image(force, device):
    force(schedule="grid")
    data = torch.rand(40, 1, device=device)
    expected = [
        reference.log_density(reference.images(data[others], 0, 0, 1, False, 1), data[~others], 0.1)
        for others in ~torch.eye(40, dtype=torch.bool)
    ]
    assert_within(
        kde.leave_one_out(data, 0.1, bounds=(0, 1)), torch.cat(expected) + math.log(3), 1e-3
    )


def test_a_matrix_where_most_samples_are_fill_values(device):
    data, queries = torch.randn(2, 60, 2, device=device)
    data[20:] = 1e20
    contract.check_log_density(data, queries, data.new_tensor([[1, 0.5], [0.5, 1]]), "float32")
