"""Matching on a basis: one of a given rank, or the user's own."""

import pickle
import textwrap

import numpy as np
import pytest
import torch

from flashkernels import DictionaryMatcher
from tests.matching.contract import assert_contract
from tests.matching.test_api import ATOMS, VOLUME


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("kind", [np.asfortranarray, torch.from_numpy])
def test_results_are_those_of_the_compressed_vectors(kind, dtype):
    atoms, signals = ATOMS.astype(np.float32), kind(VOLUME.astype(dtype))
    matcher = DictionaryMatcher(atoms, rank=3)
    compressed = matcher.compress(signals)
    np.testing.assert_allclose(compressed, np.asarray(signals) @ matcher.basis.cpu().numpy())
    assert_contract(matcher.match(signals), matcher.compress(atoms), compressed, 1)
    with pytest.raises(ValueError, match="without a rank"):
        DictionaryMatcher(atoms).compress(signals)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_compressing_a_few_long_atoms(dtype):
    """The square of their length would take 80 GB."""
    atoms = torch.randn(12, 100_000, dtype=dtype)
    unit = atoms / atoms.norm(dim=1, keepdim=True)
    basis = DictionaryMatcher(atoms, rank=5).basis
    torch.testing.assert_close(basis.mH @ basis, torch.eye(5, dtype=dtype))
    energies = torch.linalg.eigvalsh(unit @ unit.mH).flip(0)[:5]
    torch.testing.assert_close((unit @ basis).norm(dim=0).square(), energies)


@pytest.mark.parametrize("size", [2.0**-1070, 2.0**1020])
def test_signals_of_any_size_are_compressed(device, size):
    signals = torch.randint(8, 16, (40, 4)).double()
    matcher = DictionaryMatcher(ATOMS.astype(float) * size**0.5, rank=3, device=device)
    result, expected = matcher.match(signals * size), matcher.match(signals)
    assert torch.equal(result.indices, expected.indices)
    for name in ("scales", "densities"):
        found, wanted = getattr(result, name), getattr(expected, name) * size
        torch.testing.assert_close(found, wanted, atol=0, rtol=1e-12)


@pytest.mark.parametrize("basis_size", [1e-99, 1e99])
def test_signals_of_any_size_on_a_basis_of_any_size(basis_size):
    signals, basis = torch.randint(-15, 16, (40, 1, 4)).double(), torch.randn(4, 3).double()
    sizes = 2 ** torch.arange(-1070, 1020, 10).double()[:, None]
    found = DictionaryMatcher(ATOMS, basis=basis * basis_size).match(signals * sizes)
    assert (found.indices == DictionaryMatcher(ATOMS, basis=basis).match(signals).indices).all()


@pytest.mark.parametrize("basis_type", [torch.float32, torch.complex64])
@pytest.mark.parametrize("atom_type", [torch.float32, torch.complex64])
def test_a_basis_of_ones_own(device, atom_type, basis_type):
    atoms, signals = torch.randn(40, 9, dtype=atom_type), torch.randn(5, 9)
    basis = torch.randn(9, 3, dtype=basis_type)
    matcher = DictionaryMatcher(atoms, basis=basis, top_k=2, device=device)
    short_atoms, short = matcher.compress(atoms), matcher.compress(signals)
    torch.testing.assert_close(short.cdouble(), signals.cdouble() @ basis.cdouble())
    restored = pickle.loads(pickle.dumps(matcher))
    of_short_atoms = DictionaryMatcher(short_atoms, basis=basis, top_k=2, device=device)
    for each in (matcher, restored, of_short_atoms):
        assert_contract(each.match(signals), short_atoms, short, 2)
        assert_contract(each.match(short, compressed=True), short_atoms, short, 2)
    with pytest.raises(ValueError, match="pass compressed=True"):
        matcher.match(short)
    with pytest.raises(ValueError, match="without a rank or a basis"):
        DictionaryMatcher(atoms).match(signals, compressed=True)


def test_torchsims_acquisition_gets_lines_that_work_and_its_subspace_is_a_basis():
    torchsim = pytest.importorskip("torchsim")
    from torchsim.simulators import MRFSimulator

    acquisition = MRFSimulator(flip=torch.linspace(5, 60, 40), TR=10.0)
    with pytest.raises(ValueError, match="Simulate them first") as caught:
        DictionaryMatcher(acquisition)
    names = {
        "t1_values": torch.tensor([500.0, 1000, 2000]),
        "t2_values": torch.tensor([40.0, 80]),
        "volume": acquisition.simulate(T1=torch.tensor([1000.0]), T2=torch.tensor([80.0])),
        "acquisition": acquisition,
    }
    exec(textwrap.dedent(str(caught.value).partition("\n")[2]), globals(), names)
    assert (names["t1"].item(), names["t2"].item()) == (1000, 80)

    subspace = torchsim.Subspace.fit(names["atoms"], 4)
    matcher = DictionaryMatcher(names["atoms"], basis=subspace)
    assert matcher.match(subspace.project(names["volume"]), compressed=True).indices.item() == 3
