"""The contract, as assertions against `matching.reference`."""

import torch

from flashkernels import DictionaryMatcher
from flashkernels.matching import reference


def assert_contract(result, atoms, signals, k):
    """For finite signals: the right atoms up to swaps within 1e-12, and their exact fields."""
    atoms, signals, indices = atoms.cpu(), signals.cpu(), result.indices.cpu()
    assert indices.dtype == torch.int64
    assert indices.shape == (*signals.shape[:-1], k)
    assert (indices.sort().values.diff() > 0).all()
    scores = reference.scores(atoms, signals)
    chosen = scores.gather(-1, indices)
    torch.testing.assert_close(chosen, scores.topk(k).values, rtol=0, atol=1e-12)

    rounding = torch.finfo(result.scores.dtype).eps
    torch.testing.assert_close(result.scores.cpu().double(), chosen, rtol=rounding, atol=1e-13)
    scales = reference.scales(atoms, signals).gather(-1, indices)
    atom_norms, signal_norms = (x.to(scales.dtype).norm(dim=-1) for x in (atoms, signals))
    largest = signal_norms[..., None] / atom_norms[indices]
    tolerance = rounding * scales.abs() + 1e-13 * largest
    assert ((result.scales.cpu() - scales).abs() <= tolerance).all()
    assert ((result.densities.cpu() - scales.abs()).abs() <= tolerance).all()


def checked_match(atoms, signals, device, k=1, **options):
    result = DictionaryMatcher(atoms.to(device), top_k=k, **options).match(signals.to(device))
    assert_contract(result, atoms, signals, k)
    return result
