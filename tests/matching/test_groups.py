"""The grouped search changes no result, and does skip."""

import gc
import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from experiments.data import fisp
from flashkernels import DictionaryMatcher
from flashkernels._pairs.search.cells import LAST_POINT, UnitPoints, from_columns, real_columns
from flashkernels._pairs.search.groups import TILE, Groups, group, needed_share
from flashkernels._runtime import devices
from flashkernels.matching import reference
from tests.conftest import HAS_GPU, skip_in_the_interpreter
from tests.matching.contract import checked_match

PAIRINGS = [
    (torch.float32, torch.float32),
    (torch.float32, torch.complex64),
    (torch.complex128, torch.complex128),
]


def curve(n, rank, dtype=torch.float32, length=1.2):
    """Shuffled atoms along an arc, each with a scale and a sign or phase of its own."""
    angles = length * torch.rand(n, 1).double()
    plane = torch.linalg.qr(
        torch.randn(rank, 2, dtype=dtype.to_complex() if dtype.is_complex else dtype)
    ).Q.T
    atoms = angles.cos() * plane[0] + angles.sin() * plane[1]
    return (atoms * torch.randn(n, 1, dtype=dtype)).to(dtype)


def near(atoms, m, noise, dtype=None):
    dtype = dtype or atoms.dtype
    chosen = fisp.unit(atoms[torch.randint(len(atoms), (m,))])
    return (chosen + noise * torch.randn(chosen.shape, dtype=dtype)) * torch.randn(
        m, 1, dtype=dtype
    )


def screened_share(matcher, signals):
    search = matcher._on(signals.device)[1].choose(10**8, len(signals))  # which repay any groups
    shares = search(signals, signals.new_empty(len(signals), matcher.top_k, dtype=torch.int64))
    return None if shares is None else shares.mean().item()


@pytest.mark.parametrize(("atom_type", "signal_type"), PAIRINGS)
@pytest.mark.parametrize(("rank", "k", "groups"), [(3, 1, 100), (12, 3, 3), (70, 1, 5)])
def test_the_same_atoms_while_skipping(device, atom_type, signal_type, rank, k, groups):
    atoms = curve(700, rank, atom_type)
    signals = near(atoms[:1], 5, 0.01, signal_type)
    checked_match(atoms, signals, device, k, groups=groups)
    matcher = DictionaryMatcher(atoms.to(device), top_k=k, groups=groups)
    assert screened_share(matcher, signals[:1].to(device)) < 0.7


@pytest.mark.parametrize("length", [1e-5, 3e-3, 3])
@pytest.mark.parametrize("k", [1, 5])
def test_signals_at_the_borders_of_groups_one_at_a_time(request, device, length, k):
    """On an arc the triangle inequality is tight, and no other signal keeps a group in."""
    skip_in_the_interpreter(request)
    atoms = curve(2000, 7, torch.float64, length)
    unit = fisp.unit(atoms)
    groups = group(unit, False, 100, k)
    members = groups.members.clamp(min=0)
    farthest = (unit[members] @ groups.centres[:, :, None]).abs()[..., 0].topk(8, largest=False)
    borders = unit[members.gather(1, farthest.indices).flatten()]
    signals = borders + 1e-4 * length * torch.randn(borders.shape)
    checked_match(atoms, signals, device, k, groups=100, query_chunk_size=1)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (129, 20), (300, 200)])
def test_few_atoms_and_large_k(request, device, n, k):
    if k > 20:
        skip_in_the_interpreter(request)
    checked_match(torch.randn(n, 4), torch.randn(2, 4), device, k, groups=9)


def test_copies_in_different_groups_come_in_order(device):
    atoms = curve(500, 5)
    atoms[100:400] = atoms[100].clone()
    result = DictionaryMatcher(atoms.to(device), top_k=3, groups=4).match(atoms[100].to(device))
    assert result.indices.tolist() == [100, 101, 102]


def test_background_faulty_and_orthogonal_signals(device):
    atoms, signals = torch.nn.functional.pad(curve(300, 3), (0, 1)), torch.zeros(140, 4)
    signals[[3, 139], :3], signals[7, 3] = torch.randn(2, 3), 1
    signals[[0, 9], 1] = torch.tensor([torch.nan, torch.inf])
    grouped, plain = (
        DictionaryMatcher(atoms, atoms[:, :2], top_k=2, groups=groups, device=device).match(signals)
        for groups in (3, None)
    )
    assert torch.equal(grouped.indices, reference.match(atoms, signals, 2))
    torch.testing.assert_close(vars(grouped), vars(plain), equal_nan=True)


@pytest.mark.parametrize(("is_complex", "k"), [(False, 1), (True, 1), (False, 8)])
def test_auto_prunes_fingerprints(request, device, is_complex, k):
    skip_in_the_interpreter(request)
    atoms = fisp.dictionary(24_576, 8, is_complex).atoms.to(device)
    m = 200_000 if device == "cuda" else 90_000
    signals = near(atoms.cpu(), m, 0.01).to(device)
    signals[:2000] = torch.randn_like(signals[:2000])
    matcher = DictionaryMatcher(atoms, top_k=k)
    assert screened_share(matcher, signals) < 0.3
    assert screened_share(matcher, signals[:100]) is None
    expected = DictionaryMatcher(atoms, top_k=k, groups=None).match(signals[:20_000]).indices
    assert torch.equal(matcher.match(signals).indices[:20_000], expected)
    assert torch.equal(matcher.match(signals.cpu()).indices[:20_000], expected.cpu())


def test_auto_leaves_a_dictionary_without_structure_alone():
    _, searches = DictionaryMatcher(torch.randn(9000, 16))._on(torch.device("cpu"))
    assert searches.choose(10**8, 10**7).name != "groups"


def test_groups_survive_a_pickle_and_bad_ones_are_refused():
    atoms = curve(600, 4)
    restored = pickle.loads(pickle.dumps(DictionaryMatcher(atoms, groups=5)))
    assert screened_share(restored, atoms[:1]) < 1
    for groups in ("all", 0, 2.5, True, torch.arange(4).numpy()):
        with pytest.raises(ValueError, match="groups must be"):
            DictionaryMatcher(atoms, groups=groups)


def unit_points(atoms, device):
    unit = fisp.unit(atoms.to(device, torch.promote_types(atoms.dtype, torch.float64)))
    return UnitPoints(real_columns(unit), atoms.is_complex())


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(
    ("n", "rank", "count", "k"),
    [(1, 1, 1, 1), (40, 2, 9, 50), (257, 3, 3, 5), (700, 21, 5, 150), (512, 140, 4, 1)],
)
def test_groups_hold_each_point_once_within_their_angles(device, dtype, n, rank, count, k):
    atoms = curve(n, rank, dtype) if rank > 3 else torch.randn(n, rank, dtype=dtype)
    unit, is_complex = unit_points(atoms, device)
    found = group(unit, is_complex, count, k)
    assert all(map(torch.equal, found, group(unit, is_complex, count, k)))
    members, present = found.members, found.members >= 0
    assert len(members) <= count
    assert members.shape[1] % TILE == 0
    assert members[present].sort().values.tolist() == list(range(n))
    assert (found.centres[:, None] == unit[members]).all(2).any(1).all()

    centres = from_columns(found.centres, is_complex)
    cosines = (from_columns(unit, is_complex)[members] @ centres.conj()[:, :, None]).abs()[..., 0]
    exact = cosines.where(present, 1).amin(1), cosines.where(present, 0).topk(k).values[:, -1]
    for angles, cosine in zip((found.radii, found.cores), exact, strict=True):
        assert (angles[:, 0] <= (cosine - 9e-12).clamp(min=0)).all()
        assert (angles[:, 0] >= cosine - 2e-11).all()
        torch.testing.assert_close(angles.norm(dim=1), torch.ones_like(cosine), atol=1e-15, rtol=0)


def test_points_that_are_orthogonal_to_most_are_grouped_too():
    atoms = torch.block_diag(curve(128 * 40, 3), curve(128 * 24, 3))
    points = unit_points(atoms, "cpu")
    assert needed_share(group(*points, len(atoms), 1), *points) < 0.1


@pytest.mark.parametrize(("is_complex", "most"), [(False, 0.037), (True, 0.055)])
def test_fingerprints_need_few_groups(is_complex, most):
    points = unit_points(fisp.dictionary(24_576, 8, is_complex).atoms, "cpu")
    assert needed_share(group(*points, points.n, 1), *points) < most


@pytest.mark.parametrize(("width", "depth"), [(7, 8), (40, 32)])
def test_a_gpu_lays_out_the_members_as_it_does_all_points(triton_device, width, depth):
    from flashkernels._pairs.search.gpu import exact, group_layout, operands

    unit = unit_points(torch.randn(300, width), triton_device).unit
    members = torch.randperm(3 * TILE, device=triton_device)
    members[members >= len(unit)] = -1
    gathered = unit[members] * (members >= 0)[:, None]
    blocks, labels = group_layout.blocks_of(unit, members)
    assert torch.equal(blocks, exact.in_blocks(gathered, 4 * TILE))
    assert torch.equal(labels, members.where(members >= 0, LAST_POINT))
    by_thread = gathered.view(-1, 4, 16, 2, width).transpose(1, 2).flatten(0, 3)
    for chosen, rows in [(members, by_thread), (None, unit)]:
        expected = operands.pack_points(rows, 1, depth, TILE)[:, 0]
        assert torch.equal(group_layout.tiles_of(unit, chosen, depth), expected)


@pytest.mark.parametrize("count", [5, 40 * TILE + 3])
def test_each_band_gets_its_widest_radius(triton_device, count):
    from flashkernels._pairs.search.gpu import group_layout

    angles = torch.rand(2, count, dtype=torch.float64, device=triton_device)
    given = torch.stack([angles.cos(), angles.sin()], 2)
    radii, cores, widest = group_layout.angles_of(Groups(None, None, *map(torch.clone, given)))
    padded = torch.nn.functional.pad(given, (0, 0, 0, -count % TILE))
    assert torch.equal(radii, padded[0].float())
    assert torch.equal(cores, padded[1])
    bands = torch.arange(count, device=triton_device) // TILE * len(widest) // (len(radii) // TILE)
    for band in bands.unique():
        assert torch.equal(widest[band], radii[angles[0].where(bands == band, 0).argmax()])


def making_of_groups(n, rank, dtype, device):
    from flashkernels._pairs.search import gpu

    points = unit_points(curve(n, rank, dtype), device)
    exhaustive = gpu.ExhaustiveSearch(points, 4)

    def make():
        found = group(*points, n, 4)
        return needed_share(found, *points), gpu.GroupedSearch(exhaustive, found)

    return make


class Work(TorchDispatchMode):
    """The torch operations that are neither views nor allocations."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and "empty" not in function.__name__:
            self.names.append(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.skipif(HAS_GPU, reason="a GPU counts its own launches")
@pytest.mark.parametrize(
    ("n", "rank", "dtype", "most"),
    [
        (100_000, 7, torch.float32, 36),
        (400_000, 2, torch.float32, 39),
        (9000, 200, torch.complex64, 36),
    ],
)
def test_making_groups_takes_few_operations(monkeypatch, n, rank, dtype, most):
    """Kernels are counted in place of being run."""
    pytest.importorskip("triton")
    from flashkernels._runtime.launch import Launcher

    monkeypatch.setattr(devices, "uses_triton", lambda device: True)
    making_of_groups(2, rank, dtype, "cpu")()  # which imports them all
    make, work = making_of_groups(n, rank, dtype, "cpu"), Work()
    for kernel in (x for x in gc.get_objects() if type(x) is Launcher):
        monkeypatch.setattr(kernel, "launch", lambda *_, **__: work.names.append("kernel"))
    with work:
        make()
    assert len(work.names) <= most
    assert work.names.count("_local_scalar_dense") == 1


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_making_groups_takes_few_launches_and_two_waits():
    """About half of the launches are the steps and fills of torch's three sorts."""
    from flashkernels.bench.measuring.gpu import Recording

    make = making_of_groups(100_000, 7, torch.float32, "cuda")
    make()
    with (recording := Recording()).running():
        recording.call("make", make)
    found = recording.activities["make"][0]
    assert found.launches <= 85
    assert found.waits <= 2


def test_groups_of_a_tiny_dictionary():
    assert DictionaryMatcher(torch.ones(2, 1), groups=1).match(torch.ones(9, 1)).indices.sum() == 0
