"""The search by radius, against float64's whole matrix of pairs."""

import math

import numpy as np
import pytest
import torch
import torch.distributed as dist

from flashkernels._pairs.search import plan
from flashkernels._pairs.search.point_set import PointSet
from flashkernels._runtime import devices
from flashkernels.neighbors import Index, _radius, reference

RADII = {"euclidean": 0.4, "cosine": 0.9, "inner_product": 0.8, "haversine": 0.3}
LATTICE = torch.cartesian_prod(*[torch.arange(12.0)] * 2)


@pytest.fixture(params=["shortlist", "tree"])
def _each_way(request, monkeypatch):
    """In several blocks."""
    monkeypatch.setattr(_radius, "_WORKING_BYTES", 10**6)
    with plan.forced(request.param):
        yield


def assert_same(found, expected):
    offsets, values, indices = (x.cpu() for x in found)
    torch.testing.assert_close((offsets, indices), expected[::2], rtol=0, atol=0)
    rounding = max(torch.finfo(values.dtype).eps, 1e-12)
    torch.testing.assert_close(values.double(), expected[1], rtol=rounding, atol=1e-14)


@pytest.fixture(autouse=True)
def _copies_tie(monkeypatch):
    """The reference's matrix product may round copies differently, so it takes each only once."""

    def values(points, queries, metric, of_all=reference.values):
        distinct, copies = points.unique(dim=0, return_inverse=True)
        return of_all(distinct, queries, metric)[:, copies]

    monkeypatch.setattr(reference, "values", values)


def assert_added_and_allowed(metric, n, m, device):
    """The points have a dense clump with copies, so that counts run from 0 to most of them."""
    points = torch.rand(n, 2 if metric == "haversine" else 3) * 3 - 1.5
    points[::2] = 0.7 + points[::2] / 30
    points[-9:] = points[0]
    queries, allowed = points[:m] * 0.99, torch.rand(n) < 0.8
    index = Index(points[:-7].to(device), metric)
    index.add(points[-7:])
    found = index.radius_search(queries.to(device), RADII[metric], allowed)
    offsets, values, places = reference.radius_search(
        points[allowed], queries, RADII[metric], metric
    )
    assert_same(found, (offsets, values, allowed.nonzero()[places, 0]))
    assert {x.device.type for x in found} == {device}
    assert found[1].dtype == torch.float32


@pytest.mark.usefixtures("_each_way", "_poisoned")
@pytest.mark.parametrize("metric", RADII)
def test_uneven_counts(metric):
    assert_added_and_allowed(metric, 600, 300, "cpu")


@pytest.mark.parametrize("metric", RADII)
def test_on_a_gpu(triton_device, metric):
    assert_added_and_allowed(metric, 90, 3, triton_device)


@pytest.mark.usefixtures("_each_way")
@pytest.mark.parametrize("radius", [0, 1, math.sqrt(2), 5, math.nextafter(5, 0), math.inf])
def test_the_edge_on_a_far_lattice_with_copies(radius):
    points = torch.cat([LATTICE, LATTICE[:5].repeat(40, 1)]) + 2**22
    queries = torch.cat([points, points[:3] - 100])
    found = Index(points).radius_search(queries, radius)
    assert_same(found, reference.radius_search(points, queries, radius))


def test_the_edge_is_float64s_though_the_values_are_float32(device):
    points = torch.tensor([[1, 1e-5], [1, 0]], device=device)
    index, origin = Index(points), points[:1] * 0
    assert index.search(origin, 2)[0].tolist() == [[1, 1]]
    assert index.radius_search(origin, 1)[2].tolist() == [1]


@pytest.mark.usefixtures("_each_way")
@pytest.mark.parametrize("metric", RADII)
def test_a_value_of_search_is_a_radius_that_just_reaches_its_point(metric):
    points = torch.rand(51, 2 if metric == "haversine" else 37, dtype=torch.float64)
    index, query = Index(points[1:], metric), points[:1]
    values, indices = (x[0].tolist() for x in index.search(query, 50))
    inwards = 0 if metric in ("euclidean", "haversine") else math.inf
    for before, value in enumerate(values):
        for radius, count in [(value, before + 1), (math.nextafter(value, inwards), before)]:
            assert index.radius_search(query, radius)[2].tolist() == indices[:count]


@pytest.mark.usefixtures("_each_way")
@pytest.mark.parametrize(("radius", "counts"), [(1, 2), (-1, 4), (-math.inf, 4), (math.inf, 0)])
def test_the_cosines_extremes(radius, counts):
    points = torch.rand(1, 50).double() * torch.tensor([[1], [-1], [3], [-7]])
    assert Index(points, "cosine").radius_search(points, radius)[0].diff().tolist() == [counts] * 4


@pytest.mark.parametrize("metric", RADII)
def test_nothing_to_find(metric):
    points = torch.rand(5, 2)
    for n, m, allowed in [
        (0, 5, None),
        (0, 5, np.ones(0, bool)),
        (5, 0, None),
        (5, 5, [False] * 5),
    ]:
        offsets, values, indices = Index(points[:n], metric).radius_search(points[:m], 1, allowed)
        assert (offsets.tolist(), values.shape, indices.shape) == ([0] * (m + 1), (0,), (0,))


@pytest.mark.parametrize(
    "kind", [np.asarray, np.ndarray.tolist, lambda x: torch.tensor(np.uint64(x))]
)
def test_times_in_nanoseconds(kind):
    steps = np.random.default_rng(0).integers(3000, size=(200, 1))
    times = 1_700_000_000_000_000_001 + steps
    found = Index(kind(times)).radius_search(kind(times + 7), 300)
    assert_same(found, reference.radius_search(torch.tensor(steps), torch.tensor(steps + 7), 300))


@pytest.mark.parametrize("metric", ["cosine", "haversine"])
def test_in_a_group(monkeypatch, metric):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    points = torch.rand(20, 2).repeat(2, 1)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        index = Index(points, metric, group=dist.group.WORLD)
        for queries in (points, points[:0]):
            expected = reference.radius_search(points, queries, RADII[metric], metric)
            assert_same(index.radius_search(queries, RADII[metric]), expected)
    finally:
        dist.destroy_process_group()


@pytest.fixture
def asked(monkeypatch):
    """The number of queries and the k of each search."""
    calls, best = [], PointSet.best

    def recorded(point_set, queries, k, *others):
        calls.append((len(queries), k))
        return best(point_set, queries, k, *others)

    monkeypatch.setattr(PointSet, "best", recorded)
    return calls


def test_the_work_is_in_proportion_to_the_result(asked):
    points = torch.rand(3000, 2)
    points[:100] = 0
    offsets, _, _ = Index(points).radius_search(points, 0.03)
    assert sum(m * k for m, k in asked) < 4 * offsets[-1]


def test_a_result_that_cannot_fit_is_refused_after_a_sample(asked, monkeypatch):
    monkeypatch.setattr(devices, "_total_memory", lambda device: 2**31)
    points = torch.rand(200_000, 2)
    with pytest.raises(ValueError, match=r"neighbours would take .* GiB .* use a tighter radius"):
        Index(points).radius_search(points, math.inf)
    assert sum(m * k for m, k in asked) < 100_000


def test_what_the_sample_misses_is_counted_and_its_flukes_are_not_projected(monkeypatch):
    def require_memory(what, size, device):
        if size > 24 * 2500:
            raise ValueError("too large")

    monkeypatch.setattr(devices, "require_memory", require_memory)
    index, queries = Index(torch.zeros(1000, 1)), torch.ones(200, 1)
    sampled = _radius.sample_of(len(queries))
    queries[sampled[:2]] = 0
    assert index.radius_search(queries, 0.5)[0][-1] == 2000
    queries[min(set(range(200)) - set(sampled))] = 0
    with pytest.raises(ValueError, match="too large"):
        index.radius_search(queries, 0.5)


@pytest.mark.parametrize("radius", [-1, math.nan, None, "1", True, 1j, [1, 2], torch.ones(2)])
def test_a_bad_radius(radius):
    with pytest.raises(ValueError, match="radius must be a number of 0 or more"):
        Index(LATTICE).radius_search(LATTICE, radius)


@pytest.mark.parametrize("radius", [np.float32(1), np.int8(1), np.array(1), torch.tensor(1.0)])
def test_a_radius_may_be_any_scalar(radius):
    assert Index(LATTICE).radius_search(LATTICE[:1], radius)[2].tolist() == [0, 1, 12]


@pytest.mark.parametrize(
    ("metric", "entry", "fault"),
    [
        ("euclidean", math.nan, "contains NaN"),
        ("cosine", 0, "is zero"),
        ("haversine", 50, "has the latitude 50"),
    ],
)
def test_a_bad_query_is_named(metric, entry, fault):
    queries = torch.ones(200, 2)
    queries[150] = entry
    with pytest.raises(ValueError, match=f"row 150 of queries {fault}"):
        Index(queries[:5], metric).radius_search(queries, 1)
