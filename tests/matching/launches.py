"""Launches that `tests.compile_only` compiles."""

import torch

from flashkernels import DictionaryMatcher

# Atoms, rank, their type, the signals' type and k. Between them they use every tile shape.
CASES = [
    (1000, 7, torch.float32, torch.float32, 1),
    (16, 32, torch.complex64, torch.complex128, 20),
    (1000, 100, torch.float32, torch.complex64, 3),
    (3000, 16, torch.float32, torch.float64, 1),
    (5000, 16, torch.float32, torch.float32, 1),
    (50000, 16, torch.complex64, torch.complex64, 1),
]


def launch_all(n, m):
    """Both the signals and the dictionary change size, the dictionary within its class."""
    for atoms, rank, atom_type, signal_type, k in CASES:
        dictionary = torch.randn(atoms + 4 + n % 100, rank, dtype=atom_type)
        signals = torch.ones(m + 1, rank, dtype=signal_type)[n % 2 :][:m]
        DictionaryMatcher(dictionary, dictionary[:, :2].real, top_k=k, groups=None).match(signals)
        if atoms <= 1000:
            DictionaryMatcher(dictionary, top_k=k, groups=1000).match(signals)
