"""A GPU's 8-bit screen: the contract, the 16-bit screen's very bits, and what it passes on."""

import pytest
import torch

from flashkernels._pairs.search import plan, profiles
from flashkernels.neighbors import Index, reference
from tests.conftest import HAS_GPU
from tests.neighbors.contract import METRICS, assert_contract
from tests.neighbors.test_contract import HARD

COARSE = "8-bit shortlist"


def by_both_screens(index, queries, k, allowed=None):
    """The 8-bit screen's result and record, once it has been compared with the other's."""
    with plan.forced("shortlist"):
        expected = index.search(queries, k, allowed)
    with plan.forced(COARSE), plan.recorded() as records:
        found = index.search(queries, k, allowed)
    assert {record.search for record in records} == {COARSE}
    assert all(map(torch.equal, found, expected))
    return found, records[0]


@pytest.mark.skipif(not HAS_GPU, reason="too large for Triton's interpreter")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", HARD)
def test_hard_data(kind, metric):
    points, queries = HARD[kind](torch.randn(40_150, 130)).split([40_000, 150])
    queries, index = queries.double(), Index(points, metric, "cuda")
    for k in (1, 10, 300):
        assert_contract(by_both_screens(index, queries, k)[0], points, queries, k, metric)


@pytest.mark.parametrize("k", [1, 40])
def test_it_keeps_ordinary_queries_under_a_periodic_mask(triton_device, k):
    points, queries = torch.randn(2048, 130), torch.randn(2, 130)
    index, allowed = Index(points, device=triton_device), torch.arange(2048) % 2 == 0
    found, record = by_both_screens(index, queries, k, allowed)
    assert_contract(found, points, queries, k, "euclidean", allowed)
    assert record.passed_on == 0


def test_the_best_point_is_found_though_rounding_prefers_another(triton_device):
    """In steps of the first entry over 127, the best point rounds down, and its rival up."""
    points, query = torch.zeros(1300, 130).double(), torch.ones(1, 130).double()
    points[1:3, 0], points[1, 1:], points[2, 1:] = 127, 0.51, 0.49
    points[2] *= (1 + 1e-9) * points[1].sum() / points[2].sum()
    assert reference.search(points, query, 1, "inner_product")[1].item() == 2
    (_, indices), record = by_both_screens(Index(points, "inner_product", triton_device), query, 1)
    assert (indices.item(), record.passed_on) == (2, 0)


def test_the_best_point_is_found_though_the_querys_rounding_prefers_another(triton_device):
    points, query = torch.zeros(1300, 130).double(), torch.full((1, 130), 127.0).double()
    points[1, 1:64], points[2, 64:127] = 1, 1.1
    query[0, 1:64], query[0, 64:127] = 0.51, 0.49
    (_, indices), record = by_both_screens(Index(points, "inner_product", triton_device), query, 1)
    assert (indices.item(), record.passed_on) == (2, 0)


def test_near_twins_go_on_to_the_16_bit_screen_which_then_goes_first(monkeypatch, triton_device):
    paces = [x._replace(call=1e9) if x.search == "shortlist" else x for x in profiles.GPU.paces]
    monkeypatch.setattr(profiles, "GPU", profiles.GPU._replace(paces=tuple(paces)))
    points = torch.randn(2100, 130)
    points[:300] = 3 * points[0] + 0.1 * points[:300]
    index, queries = Index(points, device=triton_device), points[[0, -1]]
    with plan.recorded() as records:
        for _ in range(2):
            assert_contract(index.search(queries, 1), points, queries, 1, "euclidean")
    assert [(x.search, x.passed_on) for x in records] == [(COARSE, 1), ("shortlist", 0)]


def test_no_8_bit_sum_can_overflow():
    with plan.forced(COARSE):
        for width, expected in [(4096, COARSE), (4097, "shortlist")]:
            shape = plan.Shape(10**5, width, 1, 1)
            assert plan.plan_for(shape, profiles.GPU, ("shortlist", COARSE)).search == expected


@pytest.mark.skipif(not HAS_GPU, reason="too large for Triton's interpreter")
@pytest.mark.parametrize("period", [2, 3, 4])
@pytest.mark.parametrize("k", [257, 600, 1000])
def test_a_periodic_mask_leaves_a_large_k_a_floor(period, k):
    points = torch.randn(4104 * 128, 20, device="cuda")
    with plan.forced("shortlist"), plan.recorded() as records:
        Index(points).search(points[:4], k, torch.arange(len(points)) % period == 0)
    assert records[0].lengths.max() < 3 * k


def test_a_periodic_mask_empties_no_tile(triton_device):
    points, allowed = torch.randn(36 * 128, 2), torch.arange(36 * 128) % 12 == 0
    with plan.forced("shortlist"), plan.recorded() as records:
        found = Index(points, device=triton_device).search(points[:1], 8, allowed)
    assert_contract(found, points, points[:1], 8, "euclidean", allowed)
    assert records[0].lengths.max() < 3 * 8
