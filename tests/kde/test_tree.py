"""The tree's sort and its walk on a GPU, and sweeps whose lists are cut up in every way."""

import pytest
import torch

from flashkernels._pairs.tree.boxes import FAN_OUT, Reach, Sketch, by_tile, tree_end, tree_of
from tests.conftest import HAS_GPU
from tests.kde.contract import check_laplace, check_log_density, check_score, stages_of

pytestmark = pytest.mark.own_tiers
PARTS = "flashkernels._pairs.sums.gpu.parts"
TILE = 128


@pytest.mark.parametrize(("n", "d"), [(1, 1), (128, 2), (129, 3), (700, 5), (4097, 2), (33_001, 2)])
def test_the_sort_is_a_permutation_that_makes_tiles_small(device, n, d):
    points, end = (
        torch.rand(n, d, dtype=torch.float64, device=device),
        tree_end(torch.device(device)),
    )
    points[: n // 20] = points[-1]  # ties, and points at the ends of a sketch's range
    points[n // 2], points[n // 3] = 1e100, -1e100
    order = end.sort(points)
    assert order.sort().values.tolist() == list(range(n))
    low, high = by_tile(points[order], end.TILE).aminmax(dim=1)
    assert n < 4096 or (high - low).prod(1).median() < 2 * end.TILE / n


def test_a_few_points_across_a_cut_stay_in_one_family(triton_device):
    end = tree_end(torch.device(triton_device))
    for side in (1, -1):
        points = torch.randn(32768, 16, dtype=torch.float64)
        points[:, 3] *= 0.6
        points[torch.randperm(32768)[:16340], 3] += 15 * side
        along = points[end.sort(points.to(triton_device)).cpu(), 3].view(-1, FAN_OUT * TILE)
        assert int((along.amax(1) - along.amin(1) > 9).sum()) == 1


@pytest.mark.parametrize(
    ("decay", "is_padded"),
    [("gaussian", False), ("gaussian", True), ("exponential", True), ("compact", False)],
)
def test_near_tiles_against_every_pair_of_boxes(triton_device, decay, is_padded):
    """There are two runs of families. Tiles lie along a line, and some have no weight."""
    tiles, options = FAN_OUT**2 + 40, {"dtype": torch.float64, "device": triton_device}
    x = torch.rand(tiles * TILE - 5, 2, **options)
    x[:, 0] += torch.arange(len(x), **options) // TILE / 8
    q = torch.rand(4 * TILE - 9, 2, **options)
    q[:, 0] += q.new_tensor([0, 60, 128, 1e3]).repeat_interleave(TILE)[: len(q)]
    marks = -5 * torch.rand(tiles, **options)
    marks[::7] = -torch.inf
    floors = -5 - 5 * torch.rand(len(q), **options)
    rows = torch.arange(len(x), device=triton_device)
    samples = tree_of(Sketch(x, x.norm(dim=1)), rows, marks.repeat_interleave(TILE)[: len(x)])
    queries = tree_of(Sketch(q, q.norm(dim=1)), rows[: len(q)])
    words, ends = tree_end(x.device).near(samples, queries, floors, Reach(decay, is_padded), 1, 3)

    (low, high), (own_low, own_high) = (by_tile(z, TILE).aminmax(dim=1) for z in (x, q))
    gap = torch.maximum(low - own_high[:, None], own_low[:, None] - high).clamp(min=0).norm(dim=2)
    u = gap if decay == "exponential" else gap**2 / 2
    expected = u - is_padded * u.log1p() < marks - by_tile(floors, TILE).amin(1, keepdim=True)
    expected = ((gap < 1) & marks.isfinite() if decay == "compact" else expected)[1:]
    counts = ends.diff(dim=1, prepend=0 * ends[:, :1])
    bits = words[..., None] >> torch.arange(FAN_OUT, device=x.device) & 1
    bits *= counts[..., None] > 0  # the word of a family with no near tile need not be written
    assert torch.equal(bits.sum(2), counts.long())
    assert torch.equal(bits.flatten(1).nonzero(), expected.nonzero())
    assert expected.any(1).tolist() == [True, True, False]


@pytest.fixture
def launched(monkeypatch, triton_device):
    """Each batch that a sweep has launched, but for those of the lower bounds."""
    from flashkernels._pairs.sums import gpu
    from flashkernels._pairs.sums.gpu import finishing

    batches, merge = [], finishing.merge

    def watched(problem, arguments, batch, *rest):
        batches.extend([batch] * (problem.purpose.use != "floor"))
        return merge(problem, arguments, batch, *rest)

    monkeypatch.setattr(gpu, "_RECIPES", {})  # or it would keep what these tests change
    monkeypatch.setattr(finishing, "merge", watched)
    return batches


@pytest.mark.parametrize("arithmetic", ["local products", "float32"])
def test_a_long_walk_is_shared_among_parts(monkeypatch, force, triton_device, launched, arithmetic):
    """One tile of queries is near six tiles of samples, and the other near one."""
    force(schedule="tree", arithmetic=arithmetic)
    monkeypatch.setattr(f"{PARTS}._processors", lambda device: 1)
    data, queries = (torch.randn(n * TILE, 2, device=triton_device) for n in (7, 2))
    data[-TILE:, 0] += 100
    queries[-TILE:, 0] += 100
    check_score(data, queries, 1.0, "float32")
    fewer, more = sorted(set(launched[0].first_parts.diff().tolist()))
    assert fewer == 1 < more


@pytest.mark.parametrize("schedule", ["all_pairs", "tree"])
@pytest.mark.parametrize(
    ("arithmetic", "check"), [("products", check_score), ("float32", check_laplace)]
)
def test_a_part_of_several_segments(
    monkeypatch, force, triton_device, launched, schedule, arithmetic, check
):
    """The samples come ever nearer, so each segment brings the earlier ones to a new peak."""
    import triton.language as tl

    force(schedule=schedule, arithmetic=arithmetic)
    monkeypatch.setattr(f"{PARTS}._processors", lambda device: 0)
    if not HAS_GPU:  # whose compiled kernels would keep the change
        for module in ("parts", "products", "differences"):
            monkeypatch.setattr(f"flashkernels._pairs.sums.gpu.{module}.SEGMENT", tl.constexpr(2))
    data = torch.randn(200_000 if HAS_GPU else 600, 2, device=triton_device) / 9
    data[:, 0] += torch.linspace(-3, 0, len(data), device=triton_device)
    stages = stages_of(check, data, data[-9:] + 0.1, 1.0, "float32")
    assert len(stages) == 1
    assert launched[0].programs <= 4


def test_near_tiles_in_several_batches(monkeypatch, force, triton_device, launched):
    force(schedule="tree", arithmetic="float32")
    monkeypatch.setattr(f"{PARTS}.BATCH_BYTES", 1)
    data = (torch.randn(300, 2) + 9 * torch.randint(3, (300, 1))).to(triton_device)
    check_log_density(data, data + 0.1, 1.0, "float32")
    assert len(launched) == 3
