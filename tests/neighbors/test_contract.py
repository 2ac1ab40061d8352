"""The right neighbours, on both back ends, for inputs chosen to defeat fast arithmetic."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flashkernels._pairs.search import runs
from flashkernels.neighbors import Index, reference
from tests.conftest import HAS_GPU, is_interpreted, skip_in_the_interpreter
from tests.neighbors.contract import METRICS, assert_contract, checked_search
from tests.tensor_cores import emulate

# Each changes standard normal rows, of which the last few become the queries.
HARD = {
    "sorted": lambda x: x[x[:, 0].argsort()] * torch.tensor([100.0] + [1] * (x.shape[1] - 1)),
    "near twins": lambda x: x[torch.arange(len(x)) % 3] + 1e-5 * x,
    "far from the origin": lambda x: x.double() + 1e9,
    "two far clusters": lambda x: x + 1e5 * x[:, :1].sign(),
    "norms of all sizes": lambda x: x * 10 ** (24 * torch.rand(len(x), 1) - 12),
    "one outlier": lambda x: torch.cat([x[:1] * 1e30, x[1:]]),
    "a nearer outlier": lambda x: torch.cat([x[:1] * 1e20, x[1:]]),
    "faint queries": lambda x: torch.cat([x[:-2], x[-2:] * 1e-25]),
    "far queries": lambda x: torch.cat([x[:-2], x[-2:] * 1e12]),
    "tiny": lambda x: x.double() * 1e-90,
    "huge": lambda x: x.double() * 1e90,
    "small integers": lambda x: x.round().clamp(-1, 1) + torch.eye(x.shape[1])[0] * 2,
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", HARD)
def test_hard_data(request, device, kind, metric):
    n, m, ks = (300, 2, [2]) if is_interpreted(request) else (20_000, 150, [1, 10, 200])
    points, queries = HARD[kind](torch.randn(n + m, 20)).split([n, m])
    for k in ks:
        checked_search(points, queries, device, k, metric)


@given(
    n=st.integers(1, 400),
    m=st.integers(1, 3),
    share=st.sampled_from([0, 0.01, 0.1, 1]),
    spread=st.sampled_from([1, 1e-2, 1e-4]),
    metric=st.sampled_from(METRICS),
    seed=st.integers(0, 1000),
)
def test_any_k_among_any_allowed_points(device, n, m, share, spread, metric, seed):
    torch.manual_seed(seed)
    points, queries = (
        torch.randn(4, 20)[torch.randint(4, (n + m,))] + spread * torch.randn(n + m, 20)
    ).split([n, m])
    allowed = torch.randperm(n) <= torch.randint(n, ()) if seed % 2 else None
    k = max(int(share * (n if allowed is None else allowed.sum())), 1)
    checked_search(points, queries, device, k, metric, allowed)


@pytest.mark.parametrize("d", [1, 17, 65, 4096])
def test_widths(request, device, d):
    if d > 100:
        skip_in_the_interpreter(request)
    n, m = (520, 2) if is_interpreted(request) else (3000, 40)
    checked_search(torch.randn(n, d), torch.randn(m, d), device, 1, "euclidean")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32])
def test_other_types_are_read_exactly(device, dtype):
    points, queries = (100 * torch.randn(200, 20)).to(dtype), 100 * torch.randn(2, 20)
    assert checked_search(points, queries, device, 3, "euclidean")[0].dtype == torch.float32


@pytest.mark.parametrize("metric", METRICS)
def test_copies_come_in_the_order_of_their_indices(monkeypatch, device, metric):
    monkeypatch.setattr(runs, "MOST_IN_A_SEGMENT", 256)
    points, copies = torch.randn(515, 20), list(range(3, 515, 4))
    points[copies] = 3 * points[3]
    values, indices = checked_search(points, points[3:4] + 0.01, device, 70, metric)
    assert indices.tolist() == [copies[:70]]
    assert (values == values[0, 0]).all()


def test_the_cosine_with_a_multiple_is_one_and_with_a_near_twin_is_not(device):
    points = torch.randn(30, 20).double()
    index = Index(torch.cat([points, points + 1e-6 * points.roll(1, 0)]), "cosine", device)
    values, _ = index.search(3 * points[:8], 2)
    assert (values == 1).tolist() == [[True, False]] * 8


def test_a_zero_query_ties_every_inner_product(device):
    _, indices = Index(torch.randn(200, 20), "inner_product", device).search(torch.zeros(1, 20), 3)
    assert indices.tolist() == [[0, 1, 2]]


def test_added_points_of_any_type_and_place(device):
    parts = [torch.randn(0, 20), torch.randn(300, 20).half(), torch.randn(5, 20) + 1e3]
    parts += [torch.randn(1, 20), torch.randn(2, 20).double()]
    index = Index(parts[0], device=device)
    for count in range(2, len(parts) + 1):
        index.add(parts[count - 1])
        points = torch.cat([part.double() for part in parts[:count]])
        queries, allowed = points[-2:].float(), torch.arange(len(points)) != len(points) - 1
        assert_contract(index.search(queries, 7, allowed), points, queries, 7, "euclidean", allowed)
    assert torch.equal(index.points.cpu(), points)


@pytest.mark.parametrize("metric", METRICS)
def test_millions_of_points(request, device, metric):
    skip_in_the_interpreter(request)
    points = torch.randn(2**21 + 5000, 4)
    checked_search(points, points[[0, -1]], device, 100, metric)


def test_the_same_bits_whatever_the_chunks(request, monkeypatch, device):
    skip_in_the_interpreter(request)
    points, queries = HARD["near twins"](torch.randn(9000, 20)), torch.randn(700, 20)
    index = Index(points, device=device)
    whole = index.search(queries, 5)
    monkeypatch.setattr("flashkernels.neighbors.index._CHUNK_BYTES", 10**5)
    assert all(map(torch.equal, whole, index.search(queries, 5)))


@pytest.mark.parametrize("name", [None, "A100", "H100"])
def test_the_best_point_is_found_though_rounding_prefers_another(request, monkeypatch, name):
    """Every entry of the best point's direction rounds down, and the rival's all round up."""
    device = "cpu" if name is None else request.getfixturevalue("triton_device")
    if name is not None:
        emulate(monkeypatch, name)
    step = 1 / 32767 if name is None else 2.0**-13
    whole = torch.full((63,), round(0.125 / step) + 1.0, dtype=torch.float64)

    def direction(fraction):
        entries = (whole + fraction) * step
        return torch.cat([entries, (1 - entries.square().sum(0, keepdim=True)).sqrt()])

    points = torch.zeros(600, 64, dtype=torch.float64)
    query = torch.cat([torch.ones(63), torch.zeros(1)]).double()[None]
    points[1], points[2] = direction(0.51), direction(0.49)
    points[2] *= (1 + 1e-9) * (query @ points[1]) / (query @ points[2])
    assert reference.search(points, query, 1, "inner_product")[1].item() == 2
    assert checked_search(points, query, device, 1, "inner_product")[1].item() == 2


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize(("kind", "m", "k"), [("sorted", 20_000, 100), ("near twins", 300, 10)])
def test_bounded_memory(kind, m, k):
    points = HARD[kind](torch.randn(2**20, 20)).cuda()
    index, queries = Index(points), points[:m].clone()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    values, indices = index.search(queries, k)
    assert torch.cuda.max_memory_allocated() - before - values.nbytes - indices.nbytes < 512e6
    assert_contract((values[-4:], indices[-4:]), points.cpu(), queries[-4:].cpu(), k, "euclidean")


def test_the_best_point_is_found_though_the_querys_rounding_prefers_another():
    """Both directions are whole steps of 1 / 32767. The query rounds away from the best one."""
    points, query = torch.zeros(600, 99).double(), torch.zeros(1, 99).double()
    points[1, :49], points[2, 49:98] = 1, 1 + 1e-5
    query[0, :49], query[0, 49:98] = 3000.51 / 32767, 3000.49 / 32767
    query[0, -1] = (1 - query.square().sum()).sqrt()
    assert checked_search(points, query, "cpu", 1, "inner_product")[1].item() == 2
