"""The grouped search changes no result, and does skip."""

import pickle

import pytest
import torch

from experiments.data import fisp
from flashkernels import DictionaryMatcher
from flashkernels._pairs.search.groups import group
from flashkernels.matching import reference
from tests.conftest import skip_in_the_interpreter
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
    search = matcher._on(signals.device)[1].choose(len(signals))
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
    assert searches.choose(10**7).name == "cells"


def test_groups_survive_a_pickle_and_bad_ones_are_refused():
    atoms = curve(600, 4)
    restored = pickle.loads(pickle.dumps(DictionaryMatcher(atoms, groups=5)))
    assert screened_share(restored, atoms[:1]) < 1
    for groups in ("all", 0, 2.5, True, torch.arange(4).numpy()):
        with pytest.raises(ValueError, match="groups must be"):
            DictionaryMatcher(atoms, groups=groups)
