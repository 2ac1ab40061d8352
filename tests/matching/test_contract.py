"""The right atoms, on both back ends, for inputs chosen to defeat fast arithmetic."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from experiments.data import fisp
from flashkernels import DictionaryMatcher
from flashkernels.matching import reference
from tests.conftest import HAS_GPU, skip_in_the_interpreter
from tests.matching.contract import assert_contract, checked_match

SINGLE, DOUBLE = (torch.float32, torch.complex64), (torch.float64, torch.complex128)
PAIRINGS = [(atoms, signals) for atoms in SINGLE for signals in SINGLE]


def match(atoms, signals, device, k=1, dtype=torch.float32, **options):
    atoms, signals = (torch.tensor(x, dtype=dtype, device=device) for x in (atoms, signals))
    return DictionaryMatcher(atoms, top_k=k, **options).match(signals)


@pytest.mark.parametrize("signal_type", SINGLE + DOUBLE)
@pytest.mark.parametrize("atom_type", SINGLE + DOUBLE)
def test_every_pairing_of_types(device, atom_type, signal_type):
    atoms, signals = torch.randn(70, 5, dtype=atom_type), torch.randn(2, 5, 5, dtype=signal_type)
    result = checked_match(atoms, signals, device, k=2)
    assert result.scales.dtype == torch.promote_types(atom_type, signal_type)
    assert result.scores.dtype == result.densities.dtype == result.scales.dtype.to_real()


@pytest.mark.parametrize("rank", [1, 8, 9, 33, 65, 1024])
@pytest.mark.parametrize(("atom_type", "signal_type"), [*PAIRINGS[:2], PAIRINGS[3]])
def test_ranks(device, atom_type, signal_type, rank):
    atoms, signals = torch.randn(9, rank, dtype=atom_type), torch.randn(3, rank, dtype=signal_type)
    checked_match(atoms, signals, device)


@pytest.mark.parametrize(("n", "rank"), [(1000, 40), (600, 70)])
def test_long_atoms_in_many_cells(device, n, rank):
    checked_match(torch.randn(n, rank), torch.randn(2, rank, dtype=torch.complex64), device, k=2)


@pytest.mark.parametrize("k", [3, 8, 17, 64, 70])
def test_any_k_up_to_all_atoms(device, k):
    checked_match(torch.randn(70, 4), torch.randn(3, 4), device, k)


@given(
    n=st.integers(1, 300),
    m=st.integers(1, 12),
    k=st.sampled_from([1, 2]),
    spread=st.sampled_from([1, 1e-2, 1e-3, 1e-4, 1e-6]),
    dtype=st.sampled_from(SINGLE),
    seed=st.integers(0, 1000),
)
def test_clusters_of_any_tightness(device, n, m, k, spread, dtype, seed):
    torch.manual_seed(seed)
    centre = torch.randn(5, dtype=dtype)
    atoms, signals = (centre + spread * torch.randn(rows, 5, dtype=dtype) for rows in (n, m))
    checked_match(atoms, signals, device, min(k, n))


@pytest.mark.parametrize("rank", [7, 64, 1000])
@pytest.mark.parametrize(("atom_type", "signal_type"), [*PAIRINGS[:2], PAIRINGS[3]])
def test_gaps_below_the_screens_error(request, device, atom_type, signal_type, rank):
    """Entries of one sign make rounding errors add up, and the scores differ by about 1e-8."""
    if rank > 7:
        skip_in_the_interpreter(request)
    m = 2000 if HAS_GPU or request.node.callspec.params["device"] == "numba" else 8
    centre = 1 + torch.rand(rank, dtype=atom_type)
    atoms = centre + 3e-4 * torch.randn(300, rank, dtype=atom_type)
    signals = centre + 3e-4 * torch.randn(m, rank, dtype=signal_type)
    result = checked_match(atoms, signals, device)
    plain = (signals.cfloat() @ fisp.unit(atoms).cfloat().mH).abs().argmax(1)
    assert (plain != result.indices[:, 0].cpu()).any()


@pytest.mark.parametrize("k", [1, 8])
@pytest.mark.parametrize(("rank", "is_complex"), [(7, False), (16, True)])
def test_fingerprints(request, device, rank, is_complex, k):
    skip_in_the_interpreter(request)
    atoms = fisp.dictionary(1360, rank, is_complex).atoms
    signals = fisp.noisy_atoms(atoms, 20_000, 0.01, torch.Generator().manual_seed(0))
    checked_match(atoms, signals, device, k)


@pytest.mark.parametrize(("n", "m", "k"), [(5000, 2, 1), (70_000, 2, 1), (1_000_000, 20, 20)])
def test_large_dictionaries(request, device, n, m, k):
    if n > 100_000:
        skip_in_the_interpreter(request)
    atoms = torch.randn(n, 16)
    signals = torch.cat([atoms[-1:], torch.randn(m - 1, 16)])
    assert checked_match(atoms, signals, device, k).indices[0, 0] == n - 1


def test_ten_thousand_near_identical_atoms(request, device):
    skip_in_the_interpreter(request)
    atoms = 1 + 1e-4 * torch.randn(10_000, 7)
    checked_match(atoms, 1 + 1e-4 * torch.randn(200, 7), device, k=3)


@pytest.mark.parametrize("chunk", [1, 2, None])
def test_identical_atoms_come_in_order(device, chunk):
    options = {"query_chunk_size": chunk, "dictionary_chunk_size": chunk}
    for k, expected in [(1, [0]), (2, [0, 1])]:
        result = match([[1, 2]] * 5, [[3, 1]] * 3, device, k, **options)
        assert result.indices.tolist() == [expected] * 3


@pytest.mark.parametrize("rank", [None, 5])
def test_copies_of_an_atom_tie_wherever_they_lie(device, rank):
    atoms = torch.randn(301, 11, dtype=torch.complex128)
    copies = [3, 4, 77, 150, 299, 300]
    atoms[copies] = atoms[3].clone()
    signals = atoms[3] + 1e-3 * torch.randn(4, 11)
    result = DictionaryMatcher(atoms.to(device), top_k=6, rank=rank).match(signals.to(device))
    assert result.indices.tolist() == [copies] * 4
    assert (result.scores == result.scores[:, :1]).all()


def test_a_norm_that_overflows_float32(device):
    result = match([[1, 0], [0, 1]], [1e20, 2e20], device)
    assert result.indices.tolist() == [1]
    assert result.scores.item() == pytest.approx(2 / 5**0.5)
    assert result.scales.item() == pytest.approx(2e20)


def test_a_faint_signal_scores_one(device):
    assert match([[1, 0], [0, 1]], [0, 1e-9], device).scores.tolist() == [1]


def test_atoms_that_float32_cannot_tell_apart(device):
    assert match([[1, 0], [1, 1e-4]], [1, 1e-4], device).indices.tolist() == [1]


@pytest.mark.parametrize(
    ("dtype", "atom_size", "signal_size"),
    [
        (torch.float32, 2.0**-147, 2.0**-147),
        (torch.float32, 2.0**125, 2.0**125),
        (torch.float64, 2.0**-1072, 2.0**-1072),
        (torch.float64, 2.0**1021, 2.0**1021),
        (torch.float64, 1, 2.0**-530),
        (torch.complex128, 2.0**-400, 2.0**600),
    ],
)
def test_the_ends_of_the_range(device, dtype, atom_size, signal_size):
    atoms = [[entry * atom_size for entry in atom] for atom in [[7, 0], [3, 4], [7, -7]]]
    result = match(atoms, [4 * signal_size, 7 * signal_size], device, dtype=dtype)
    assert result.indices.tolist() == [1]
    assert result.scores.item() == pytest.approx(8 / 65**0.5)
    assert result.scales.item() / (signal_size / atom_size) == pytest.approx(40 / 25)


def test_a_signal_orthogonal_to_every_atom_gets_the_first(device):
    result = match([[1, 0], [2, 0], [-1, 0]], [0, 1], device, k=3)
    assert result.indices.tolist() == [0, 1, 2]
    assert result.scores.tolist() == [0, 0, 0]


@pytest.mark.parametrize("k", [1, 18])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_background_and_faulty_signals_leave_the_others_alone(device, dtype, k):
    atoms, parameters = torch.randn(20, 3), torch.randn(20, 2)
    signals = torch.zeros(260, 3, dtype=dtype)
    live, faulty = [1, 2, 259], [0, 3, 258]
    signals[live + faulty] = torch.randn(6, 3, dtype=dtype)
    signals[faulty, [0, 1, 2]] = torch.tensor([torch.nan, torch.inf, -torch.inf], dtype=dtype)
    result = DictionaryMatcher(atoms, parameters, top_k=k, device=device).match(signals)

    assert torch.equal(result.indices, reference.match(atoms, signals, k))
    assert (result.indices[faulty] == -1).all()
    assert (result.indices[4:258] == torch.arange(k)).all()
    for field in (result.scores, result.scales, result.densities):
        assert field[faulty].isnan().all()
        assert (field[4:258] == 0).all()
        assert (field[live].abs() > 0).all()
    assert result.parameters[faulty].isnan().all()
    assert torch.equal(result.parameters[4:258], parameters[:k].expand(254, k, 2))
    assert torch.equal(result.parameters[live], parameters[result.indices[live]])


@pytest.mark.parametrize(("atom_type", "signal_type"), PAIRINGS)
def test_compression_keeps_the_leading_singular_vectors(device, atom_type, signal_type):
    atoms = torch.randn(40, 12, dtype=atom_type) * torch.logspace(0, -2, 12)
    signals = torch.randn(6, 12, dtype=signal_type)
    matcher = DictionaryMatcher(atoms, top_k=2, rank=4, device=device)
    basis = matcher.basis.cpu()
    leading = torch.linalg.svd(fisp.unit(atoms.to(basis.dtype))).Vh[:4]
    torch.testing.assert_close(basis @ basis.mH, leading.mH @ leading)

    wide = torch.promote_types(basis.dtype, signal_type)
    compressed = (x.to(wide) @ basis.to(wide) for x in (atoms, signals))
    assert_contract(matcher.match(signals), *compressed, k=2)


def test_chunks_change_nothing(device):
    atoms, signals = torch.randn(100, 6, device=device), torch.randn(21, 6, device=device)
    whole, *others = (
        DictionaryMatcher(atoms, atoms[:, 0], top_k=2, **options).match(signals)
        for options in ({}, {"query_chunk_size": 5}, {"dictionary_chunk_size": 7, "groups": 4})
    )
    for other in others:
        torch.testing.assert_close(vars(other), vars(whole), rtol=0, atol=0)
