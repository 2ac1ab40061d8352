"""The tree search: the contract, the shortlist's very bits, little work, and when it is chosen."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sklearn.metrics.pairwise import haversine_distances

from flashkernels._pairs.search import plan, profiles, runs, trees
from flashkernels._pairs.search.metrics import EUCLIDEAN
from flashkernels.neighbors import Index
from tests.conftest import is_interpreted, skip_in_the_interpreter
from tests.neighbors.contract import METRICS, assert_contract
from tests.neighbors.test_contract import HARD

# Each makes points from uniform rows.
CLOUDS = {
    "uniform": lambda x: x,
    "one point's copies": lambda x: x[:1].expand_as(x),
    "copies": lambda x: x[torch.arange(len(x)) % 50],
    "lattice": lambda x: (x * 30).floor() * 0.1 + 0.1,
    "line": lambda x: x[:, :1] * torch.tensor([1, 2, 3]) + torch.tensor([1, 0, 0]),
    "surface": lambda x: torch.nn.functional.normalize(x - 0.5),
    "far outliers": lambda x: x * torch.where(torch.arange(len(x)) % 997 == 0, 1e15, 1)[:, None],
    "heavy tails": lambda x: (torch.pi * (x - 0.5)).tan(),
}


def by_both_searches(index, queries, k, allowed=None):
    """The tree's result, once it has been compared with the shortlist's."""
    with plan.forced("shortlist"):
        expected = index.search(queries, k, allowed)
    with plan.forced("tree"), plan.recorded() as records:
        found = index.search(queries, k, allowed)
    assert {record.search for record in records} == {"tree"}
    assert all(map(torch.equal, found, expected))
    return found


def searches_of(index, *arguments):
    with plan.recorded() as records:
        index.search(*arguments)
    return [record.search for record in records]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("cloud", CLOUDS)
def test_clouds(request, device, cloud, metric):
    skip_in_the_interpreter(request)
    points = CLOUDS[cloud](torch.rand(3000, 3, dtype=torch.float64))
    queries = torch.cat([points[::40], 3 * torch.randn(30, 3)])
    index = Index(points, metric, device)
    for k in (1, 2, 3, 16, 128, 129, len(points)):
        assert_contract(by_both_searches(index, queries, k), points, queries, k, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("d", [2, 32])
def test_hard_data(request, device, kind, metric, d):
    skip_in_the_interpreter(request)
    points, queries = HARD[kind](torch.randn(1600, d)).split([1500, 100])
    queries = queries.double()  # so that no product overflows
    for k in (1, 10):
        found = by_both_searches(Index(points, metric, device), queries, k)
        assert_contract(found, points, queries, k, metric)


@pytest.mark.parametrize("n", [1, 31, 32, 33, 1024, 1025, 32769])
def test_sizes_at_which_a_level_begins(request, device, n):
    if n > 2000:
        skip_in_the_interpreter(request)
    points, queries = torch.rand(n, 2), torch.rand(2 if is_interpreted(request) else 70, 2)
    queries[0], k = points[-1], min(n, 5)
    found = by_both_searches(Index(points, device=device), queries, k)
    assert_contract(found, points, queries, k, "euclidean")


@pytest.mark.parametrize("metric", METRICS)
def test_ties_across_a_gpus_passes_and_too_few_allowed_points_in_a_run(triton_device, metric):
    points = torch.rand(7, 2).repeat(20, 1)
    index, allowed = Index(points[:120], metric, triton_device), torch.arange(140) % 3 == 0
    index.add(points[120:])
    with plan.forced("tree"):
        found = index.search(points[:1], 45, allowed)
    assert_contract(found, points, points[:1], 45, metric, allowed)


def test_the_segments_of_a_run_share_one_tree(monkeypatch):
    monkeypatch.setattr(runs, "MOST_IN_A_SEGMENT", 256)
    points, allowed = torch.rand(5000, 2), torch.rand(5000) < 0.5
    index = Index(points, "cosine")
    found = by_both_searches(index, points[::50], 300, allowed)
    assert_contract(found, points, points[::50], 300, "cosine", allowed)
    with plan.forced("tree"):
        assert searches_of(index, points[:5], 1) == ["tree"] * 2  # of 4,096 points and of the rest


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("chosen", ["half", "one side", "few", "the last"])
def test_allowed_among_added_points(request, device, metric, chosen):
    skip_in_the_interpreter(request)
    points, queries = CLOUDS["lattice"](torch.rand(6000, 3)), torch.rand(80, 3)
    index = Index(points[:5000], metric, device)
    index.add(points[5000:5990])
    index.add(points[5990:])
    allowed = {
        "half": torch.rand(6000) < 0.5,
        "one side": points[:, 0] < 0.5,
        "few": torch.arange(6000) % 500 == 0,
        "the last": torch.arange(6000) >= 5988,
    }[chosen]
    for k in (1, 12):
        with plan.forced("shortlist"):
            expected = index.search(queries, k, allowed)
        with plan.forced("tree"):
            found = index.search(queries, k, allowed)
        assert all(map(torch.equal, found, expected))
        assert_contract(found, points, queries, k, metric, allowed)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_query_scores_a_few_hundred_of_many_points(request, device, cloud, metric):
    skip_in_the_interpreter(request)
    points = CLOUDS[cloud](torch.rand(40_000, 3))
    with plan.forced("tree"), plan.recorded() as records:
        Index(points, metric, device).search(points[::4], 16)
    assert records[0].lengths.double().mean() < 1000


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 1e200])
@pytest.mark.parametrize("m", [5, 200])
def test_a_bad_query_is_named(request, device, bad, m):
    if m > 5 or bad != 1e200:
        skip_in_the_interpreter(request)
    queries = torch.rand(m, 2, dtype=torch.float64)
    queries[3, 1] = bad
    with plan.forced("tree"), pytest.raises(ValueError, match="row 3 of queries"):
        Index(torch.rand(200, 2), device=device).search(queries, 4)


def test_a_tree_is_made_once_the_searches_have_cost_as_much():
    index, query = Index(torch.rand(50_000, 2)), torch.rand(1, 2)
    searches = [searches_of(index, query, 3)[0] for _ in range(200)]
    assert 10 < searches.index("tree") == searches.count("shortlist")


def test_the_tree_is_left_where_it_would_open_most_of_its_nodes():
    points = torch.randn(20_000, 16)
    index = Index(points)
    with plan.forced("tree"):
        index.search(points[:1], 10)
    assert searches_of(index, points[:500], 10) == ["shortlist"]


def test_few_points_need_no_screen():
    assert searches_of(Index(torch.randn(24, 20)), torch.randn(5000, 20), 1) == ["tree"]


def test_wide_points_that_lie_in_a_plane_get_a_tree():
    points = torch.rand(20_000, 2) @ torch.randn(2, 32)
    assert searches_of(Index(points), points[:5000], 5) == ["tree"]


def test_queries_for_which_every_point_nearly_ties_leave_the_tree():
    points = CLOUDS["surface"](torch.rand(20_000, 3))
    index = Index(points)
    assert searches_of(index, points[:2000], 5) == ["tree"]
    assert searches_of(index, 1e-4 * torch.randn(2000, 3), 5) == ["shortlist"]


def test_a_few_such_queries_rest_the_tree():
    points = CLOUDS["surface"](torch.rand(20_000, 3))
    index, queries = Index(points), 1e-4 * torch.randn(100, 3)
    searches_of(index, points[:2000], 5)
    assert [searches_of(index, queries, 5)[0] for _ in range(2)] == ["tree", "shortlist"]


def test_a_gpu_tries_no_tree_for_a_huge_k(monkeypatch):
    monkeypatch.setattr(runs, "profile_of", lambda device: profiles.GPU)
    monkeypatch.setattr(trees, "tree_of", lambda *_: pytest.fail("a tree was made"))
    run, queries = runs.Run(torch.rand(10**6, 3), EUCLIDEAN), torch.rand(1000, 1, 3)
    assert {run.plan_for(queries, 10_000, None).search for _ in range(20)} == {"shortlist"}


def test_threads_make_one_tree(monkeypatch):
    made, tree_of = [], trees.tree_of
    monkeypatch.setattr(trees, "tree_of", lambda *given: made.append(1) or tree_of(*given))
    points = torch.rand(50_000, 2)
    index = Index(points)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda part: index.search(part, 1)[1], points.split(5000)))
    assert torch.cat(found).flatten().tolist() == list(range(50_000))
    assert len(made) == 1


@pytest.mark.parametrize("k", [1, 7])
def test_copies_of_places_on_the_sphere_are_not_all_searched(k):
    places, queries = torch.rand(10, 2).double().repeat(2000, 1), torch.rand(500, 2).double()
    allowed = torch.arange(len(places)) % 7 > 0
    with plan.recorded() as records:
        _, indices = Index(places, "haversine").search(queries, k, allowed)
    nearest = haversine_distances(queries, places[:10]).argmin(1)
    firsts = [[x for x in range(place, 200, 10) if x % 7][:k] for place in nearest]
    assert indices.tolist() == firsts
    assert len(records) <= 4
