"""The screen within a subspace, for long atoms that lie close to one."""

import pytest
import torch

from tests.matching.contract import checked_match
from tests.tensor_cores import emulate


def flat_atoms(dtype, spread=1.0):
    mixtures = torch.randn(10, dtype=dtype) + spread * torch.randn(200, 10, dtype=dtype)
    return mixtures @ torch.randn(10, 130, dtype=dtype)


@pytest.mark.parametrize(
    ("atom_type", "signal_type", "groups"),
    [
        (torch.float32, torch.float32, None),
        (torch.float32, torch.complex64, 2),
        (torch.complex128, torch.complex128, None),
    ],
)
def test_every_pairing(monkeypatch, triton_device, subspaces, atom_type, signal_type, groups):
    emulate(monkeypatch, "A100")
    atoms = flat_atoms(atom_type, spread=0.03)
    signals = atoms[:3] + torch.randn(3, 130, dtype=signal_type)
    checked_match(atoms, signals, triton_device, k=2, groups=groups)
    assert subspaces[0] is not None


def test_an_atom_that_wins_by_its_residual(monkeypatch, triton_device, subspaces):
    """The basis comes from every other atom, which all have zeros in the last column."""
    monkeypatch.setattr("flashkernels._pairs.search.gpu.subspace._SAMPLE", 200)
    atoms = torch.eye(130)[1].repeat(200, 1).double()
    atoms[0], atoms[101] = torch.eye(130)[0], torch.eye(130)[0]
    atoms[101, 1], atoms[101, -1] = -1e-3, 1.9e-5
    signal = torch.zeros(1, 130).double()
    signal[0, 0], signal[0, 1], signal[0, -1] = 0.1, 0.018, 1
    assert checked_match(atoms, signal, triton_device).indices.item() == 101
    assert subspaces[0] is not None


def test_one_atom_outside_it_rules_a_subspace_out(monkeypatch, triton_device, subspaces):
    monkeypatch.setattr("flashkernels._pairs.search.gpu.subspace._SAMPLE", 200)
    atoms = flat_atoms(torch.float32)
    atoms[101] = torch.randn(130)
    assert checked_match(atoms, atoms[101:102], triton_device).indices.item() == 101
    assert subspaces == [None]
