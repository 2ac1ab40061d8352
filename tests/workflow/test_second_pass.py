"""The study `second_pass` reads the library's real bounds, and counts what a second pass does."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.nn.functional import normalize

from experiments.baselines import matching
from experiments.baselines.kde import Task
from experiments.studies import second_pass
from experiments.studies._second_pass import screen_bounds, searches, sum_bounds, sums
from flashkernels import DictionaryMatcher, kde
from flashkernels._pairs.search import plan as search_plan
from flashkernels._pairs.sums import plan
from flashkernels._pairs.tensor_cores import HOPPER, tensor_cores_of
from flashkernels._runtime import devices
from flashkernels.bench import Unsupported
from flashkernels.bench.text import TIMES
from flashkernels.kde import reference
from flashkernels.kde._explain import Stage, explained
from flashkernels.neighbors import Index
from plots.studies.second_pass import report
from tests.workflow import runs

E = 2.0**-24


def normal(*shape, device="cpu"):
    return torch.randn(shape).to(device)


def first_sweep(data, queries, **choices):
    with plan.forced(**choices):
        return sum_bounds.first_sweep(partial(kde.log_density, data, queries, 1.0))[1]


def depths(data, queries):
    """-log(mean exp(-u)), and the error that docs/kde-accuracy.md allows one pass."""
    sums = (-reference.energies(data, queries, 1.0)).logsumexp(1).cpu().numpy()
    return math.log(len(data)) - sums, 0.6 * (1e-3 + 1e-5 * np.maximum(-sums, 0))


def mirrored(half):
    """As many samples as the centre is found from, whose centre is 0."""
    return torch.cat([half, -half])


def test_a_cpus_bound_is_the_documented_one():
    data, queries = mirrored(normal(64, 5).clamp(-1, 1) * 40), normal(50, 5) * 20
    sweep, (depth, allowed) = first_sweep(data, queries), depths(data, queries)
    u, g = depth + allowed, 2 * E * queries.double().norm(dim=1).numpy()
    expected = g * np.sqrt(2 * u) + g**2 / 2 + (5 + 1 + 6) * E * u + 4e-5
    np.testing.assert_allclose(sweep.bounds(), expected, rtol=1e-5)


def test_the_bound_of_products_is_the_documented_one(triton_device):
    data = mirrored(
        normal(64, 64, device=triton_device).sign() * (1 + torch.rand(64, 1)).to(triton_device) / 2
    )
    queries = normal(50, 64, device=triton_device)
    sweep, (depth, allowed) = (
        first_sweep(data, queries, arithmetic="products"),
        depths(data, queries),
    )
    shares = (-reference.energies(data, queries, 1.0)).softmax(1)
    x = (shares @ data.double().square().sum(1)).sqrt().cpu().numpy()
    radius, u = queries.double().norm(dim=1).cpu().numpy(), depth + allowed
    g = 4 * E * radius + 1.2 * E * 8
    p = 44 if tensor_cores_of(data.device) == HOPPER else 84
    expected = g * np.sqrt(2 * u) + (p * radius * x + (3 * radius**2 + x**2) / 2 + 10 * u) * E
    np.testing.assert_allclose(sweep.spread, x, rtol=1e-3)
    np.testing.assert_allclose(sweep.bounds(), expected + 4e-5, rtol=0.01)


def assert_same_verdicts(sweep, data, queries):
    """On queries of which the sweep kept some and left some, with the true sums of the latter."""
    is_kept = ~np.isnan(sweep.log_sum)
    true = (-reference.energies(data, queries, 1.0)).logsumexp(1).cpu().numpy()
    assert 0.1 < is_kept.mean() < 0.9
    assert (sweep._replace(log_sum=true).is_kept() == is_kept).all()
    assert (sweep.only(is_kept).bounds() >= np.abs(true - sweep.log_sum)[is_kept]).all()


@pytest.mark.parametrize(
    ("arithmetic", "schedule", "d"),
    [("products", "all_pairs", 8), ("products", "tree", 40), ("local products", "tree", 40)],
)
def test_a_gpus_verdicts_follow_from_what_is_read(triton_device, arithmetic, schedule, d):
    data = normal(300, d, device=triton_device) / 4
    end = 37.5 if "local" in arithmetic else 25  # beyond the arithmetic's reach
    data[:, 0] = torch.linspace(-end, end, 300)[torch.randperm(300)]
    queries = data[:260] + 0.1
    sweep = first_sweep(data, queries, arithmetic=arithmetic, schedule=schedule)
    assert_same_verdicts(sweep, data, queries)


def test_a_gpus_bounds_are_the_same_in_batches_and_parts(triton_device, monkeypatch):
    from flashkernels._pairs.sums.gpu import parts

    data, queries = (normal(rows, 40, device=triton_device) for rows in (300, 260))
    whole = first_sweep(data, queries, arithmetic="products").bounds()
    monkeypatch.setattr(parts, "BATCH_BYTES", 10_000)
    tiles = plan.Tiles(128, 64, 4, 2, chunk=128)
    cut = first_sweep(data, queries, arithmetic="products", tiles=tiles).bounds()
    np.testing.assert_allclose(cut, whole, rtol=1e-4)


@pytest.mark.parametrize(("arithmetic", "width"), [("float32", 3500), ("local float32", 9000)])
def test_a_cpus_verdicts_follow_from_what_is_read(arithmetic, width):
    data = (torch.rand(256, 1) * 2 - 1) * width * (1 if "local" in arithmetic else 0.5)
    queries = data + 1
    assert_same_verdicts(first_sweep(data, queries, arithmetic=arithmetic), data, queries)


def test_a_ratio_is_the_bound_over_the_error_against_the_definition(device):
    data, queries = normal(300, 8, device=device), normal(100, 8, device=device)
    task = Task(data, queries, 1.0, False)
    problem, sweep = sum_bounds.first_sweep(partial(kde.log_density, data, queries, 1.0))
    errors = (
        sweep.log_sum
        - problem.log_constant
        - reference.log_density(data, queries, 1.0).cpu().numpy()
    )
    expected = sweep.bounds() / np.abs(errors)
    np.testing.assert_allclose(sum_bounds.over_errors(task), expected, rtol=1e-3)
    assert expected.min() > 1
    with plan.forced(without=sums.CAUSES["cheap"]):
        assert not len(sum_bounds.over_errors(task))


def test_the_shares_count_each_query_of_each_sum_once():
    stages = [
        Stage("tree", "local products", 80, 60, 500), Stage("tree", "float32", 20, 15, 200),
        Stage("all_pairs", "float64", 5, 5, 100),
        Stage("grid", "float32", 20, 10, 0), Stage("all_pairs", "float32", 10, 10, 200),
    ]  # fmt: skip
    assert sums.stage_columns(stages, 4000) == {
        "metric_kept_local_products": 0.6,
        "metric_kept_float32": 0.25,
        "metric_kept_float64": 0.05,
        "metric_kept_grid": 0.1,
        "metric_passed_on": 0.3,
        "metric_visited": 0.25,
    }


def test_without_cheap_arithmetic_only_float64_is_left(device):
    point = second_pass.Point("sd_kde", "mixture", 16, 0, 0, "cheap", 32, 128)
    methods = second_pass.case(point, 0, torch.device(device)).methods
    ours, without = ({x.arithmetic for x in explained(method.run).stages} for method in methods)
    assert ("float64" in ours, without) == (False, {"float64"})


@pytest.mark.parametrize("search", ["shortlist", "8-bit shortlist"])
def test_a_screens_ratio_is_that_of_rounding_by_hand(device, search):
    points, queries = normal(255, 160, device=device) + 3, normal(20, 160, device=device) + 3
    on_triton = devices.uses_triton(points.device)
    with search_plan.forced(search):
        found = screen_bounds.of_shortlist(partial(Index(points).search, queries, 3), points.device)

    x, q = (
        normalize(y.double() - points[::2].double().median(0).values) for y in (points, queries)
    )
    if on_triton and search == "8-bit shortlist":
        steps = [y.abs().amax(1, keepdim=True) / 127 for y in (x, q)]
        x16, q16 = ((y / step).round() * step for y, step in zip((x, q), steps, strict=True))
        of_points = ((x16 - x).norm(dim=1) / steps[0][:, 0]).max() * steps[0][:, 0]
        margin = 2.0**-16
    else:
        x16, q16 = (
            (y * 1024).half().double() / 1024 if on_triton else (y * 32767).round() / 32767
            for y in (x, q)
        )
        summed = 256 // 16 * tensor_cores_of(points.device).step_error if on_triton else 3 * E
        of_points, margin = (x16 - x).norm(dim=1).max(), 2.0**-20 + summed
    bounds = (q16 - q).norm(dim=1, keepdim=True) + of_points + margin
    torch.testing.assert_close(
        found, (bounds / (q16 @ x16.T - q @ x.T).abs()).amin(1), rtol=0.02, atol=0
    )
    assert found.min() > 1


def test_a_shortlist_holds_the_neighbours_and_all_that_tie_with_them(device):
    points = normal(60, 160, device=device).repeat(5, 1)
    with search_plan.forced("shortlist"):
        call = partial(Index(points).search, points[:10], 2)
        found = searches.search_columns(call, 300, points.device)
    assert (found["metric_scored"], found["metric_scored_most"]) == (5, 5)
    assert (found["metric_kept_16_bit"], found["metric_passed_on"]) == (1, 0)


def test_the_queries_that_the_8_bit_screen_passes_on_are_counted(triton_device):
    """Three of ten lie by a heap of copies, which no list has room for."""
    points = normal(400, 160, device=triton_device)
    points[200:] = points[200] + 10
    queries = torch.cat([points[:7], points[-3:]])
    with search_plan.forced("8-bit shortlist"):
        call = partial(Index(points).search, queries, 1)
        found = searches.search_columns(call, 400, points.device)
    assert (found["metric_kept_8_bit"], found["metric_kept_16_bit"]) == (0.7, 0.3)
    assert (found["metric_passed_on"], found["metric_scored_most"]) == (0.3, 200)


def test_a_match_scores_the_cells_that_hold_its_best_atom_or_a_copy(device):
    atoms = normal(256, 7, device=device)
    atoms[200] = atoms[3]  # cells have 4 atoms on both back ends
    with search_plan.forced("cells"):
        search = DictionaryMatcher(atoms)._on(atoms.device)[1].choose(40, 40)
        ratios, scored = screen_bounds.of_cells(search, 5 * atoms[:40])
        found = searches.match_columns(matching.Task(atoms, None, atoms[:40], 1))
    assert scored.tolist() == [8 if row == 3 else 4 for row in range(40)]
    assert 1 < ratios.min() <= ratios.median() < 100
    assert abs(found["metric_scored"] - 4.1) <= math.ulp(4.1)  # a GPU's mean rounds twice
    assert found["metric_scored_most"] == 8


def test_a_match_by_a_shortlist_has_its_figures(device):
    atoms = normal(200, 7, device=device)
    with search_plan.forced("shortlist"):
        found = searches.match_columns(matching.Task(atoms, None, atoms[:4], 1))
    assert (found["metric_kept_16_bit"], found["metric_scored"]) == (1, 1)
    assert 1 < found["metric_bound_least"] < 10


def test_a_match_by_groups_visits_the_signals_own_group(device):
    atoms = (torch.eye(7)[:4].repeat_interleave(128, 0) + 1 + normal(512, 7) / 200).to(device)
    with search_plan.forced("groups"):
        found = searches.match_columns(matching.Task(atoms, None, atoms[:128], 1))
    assert found == {"metric_kept_groups": 1, "metric_visited": 0.25}


def test_the_search_without_a_screen_is_scipys():
    points, queries = normal(20_000, 3).double(), normal(150, 3)
    nearest = searches.best_in_float64(points, queries, 4, points.square().sum(1) / -2)
    assert (nearest.numpy() == cdist(queries, points).argsort()[:, :4]).all()
    best = searches.best_in_float64(normalize(points), queries, 1)[:, 0]
    assert (best.numpy() == np.abs(1 - cdist(queries, points, "cosine")).argmax(1)).all()


@pytest.mark.parametrize(
    "values",
    [
        ("sd_kde", "mixture", 16, 0, 0, "tree+products", 32, 128),
        ("density", "towns", 2, 0.3, 0, "float32+local+grid+nearest_samples", 0, 200),
        ("estimator", "normal", 2, 0.3, 0, "tree", 0, 100),
        ("search", "clusters", 160, 0, 3, "8_bit+cheap", 8, 300),
        ("search", "uniform", 3, 0, 4, "tree", 20, 300),
        ("match", "fingerprints", 7, 0, 1, "groups+cheap", 64, 200),
    ],
    ids=lambda values: "-".join(values[:2]),
)
def test_every_method_is_right_and_only_ours_has_the_figures(device, values):
    case = second_pass.case(second_pass.Point(*values), 0, torch.device(device))
    for method in case.methods:
        try:
            columns = case.assess(method.name, method.run())
        except Unsupported:
            assert not devices.uses_triton(torch.device(device))
            continue
        shares = [x for name, x in columns.items() if name.startswith("metric_kept_")]
        assert columns["error_contract"] <= 1
        assert sum(shares) == pytest.approx(1 if method is case.methods[0] else 0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (("fit", "normal", 2, 1, 0, "tree", 0, 100), "task must be one of density"),
        (("density", "normal", 2, 1, 0, "groups", 0, 100), "without must be some of products"),
        (("search", "patches", 16, 0, 1, "cheap", 8, 100), "samples must be clusters or"),
        (("match", "fingerprints", 7, 0, 2, "cheap", 8, 100), "needs k=1"),
    ],
)
def test_a_bad_point_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        second_pass.Point(*values)


def test_the_phrases_say_what_the_rows_hold():
    def point(n, task, samples, times, **columns):
        methods = {f"flashkernels, without {cause}": [ms] * 3 for cause, ms in times.items()}
        axes = {"task": task, "samples": samples, "without": "+".join(times), "d": 2, "h": 1.0}
        metrics = {f"metric_{name}": value for name, value in columns.items()}
        return runs.point({"flashkernels": [2] * 3} | methods, n, k=10, m=0, **axes, **metrics)

    rows = pd.concat([
        point(1, "density", "towns", {"tree": 40, "cheap": 3}, passed_on=0.25,
              kept_products=0.75, kept_float32=0.05, kept_float64=0.2),
        point(2, "density", "normal", {"grid": 5, "cheap": 60}, passed_on=0.0004,
              kept_grid=0.9996, kept_products=0.0004),
        point(3, "density", "pixels", {"cheap": 1}, passed_on=0, bound=80, bound_least=4),
        point(4, "search", "clusters", {"8_bit": 3, "cheap": 30}, scored=12, kept_8_bit=1,
              passed_on=0),
        point(5, "search", "uniform", {"tree": 8}, scored=400, kept_tree=1),
    ])  # fmt: skip
    phrases = {name: x.replace(TIMES, "x") for name, x in report(rows).phrases.items()}
    assert phrases.items() >= {
        "kept_range": "75% to 100%", "tensor_first": "1", "tensor_kept": "75%",
        "float64_reached": "up to 20% of a workload's queries (towns in 2 dimensions)",
        "search_passed_on": "no query", "kde_bound": "80.0x", "kde_bound_least": "4.00x",
        "kde_cheap": "0.500x to 30.0x", "least_stage": "2.50x", "least_stage_name": "grid",
        "shortlist_range": "1.20", "towns_tree": "20.0x", "search_8_bit": "1.50x",
        "search_16_bit": "10.0x", "search_tree": "4.00x",
    }.items()  # fmt: skip
    assert not any(name.startswith(("match", "sd_kde", "search_bound")) for name in phrases)
