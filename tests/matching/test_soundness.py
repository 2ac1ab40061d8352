"""Every row keeps the contract under each search, on inputs that are drawn to break a bound."""

import numpy as np
import pytest
import torch

from flashkernels import DictionaryMatcher
from flashkernels._pairs.search import plan
from tests import hostile
from tests.conftest import HAS_GPU, is_interpreted
from tests.matching.contract import assert_contract

# The types of the atoms and of the signals. They and the widths are few, since each compiles on a
# GPU. One side is double, since float32 cannot hold the scales between such sizes.
PAIRINGS = [
    (torch.float64, torch.float32),
    (torch.float32, torch.complex128),
    (torch.complex128, torch.complex128),
]
WIDTH, LONG = 6, 130


def drawn(seed, n, m):
    """Atoms and signals. An offset, a long axis or a fill value makes many nearly parallel."""
    sides, types = hostile.draw(seed, n, m, 2 * WIDTH, torch.float64)[:2], PAIRINGS[seed % 3]
    for side, dtype in zip(sides, types, strict=True):
        rows = (torch.complex(*side.chunk(2, 1)) if dtype.is_complex else side[:, :WIDTH]).to(dtype)
        yield rows.where(rows.any(1, keepdim=True), 1)


def check(seed, name, matcher, atoms, signals):
    try:
        assert_contract(matcher.match(signals), atoms, signals, matcher.top_k)
    except AssertionError as error:
        error.add_note(f"seed {seed}")
        raise
    hostile.count(name, len(signals), len(signals))


@pytest.mark.parametrize("search", ["cells", "groups", "shortlist"])
def test_each_search(request, device, search):
    is_slow, back_end = is_interpreted(request), request.node.callspec.params["device"]
    for seed in hostile.seeds(3 if is_slow else 60):
        rng = np.random.default_rng(seed)
        n, m = (300, 3) if is_slow else (int(rng.integers(20, 2000)), 24)
        atoms, signals = drawn(seed, n, m)
        matcher = DictionaryMatcher(
            atoms,
            top_k=int(rng.choice([1, 4])),
            groups=100 if search == "groups" else None,
            # Alone, a signal screens no group for the sake of another.
            query_chunk_size=1 if search == "groups" and seed % 2 and not is_slow else None,
            device=device,
        )
        with plan.forced(search):
            check(seed, f"matcher's {search}, {back_end}", matcher, atoms, signals)
        assert matcher.last_search == search


@pytest.mark.parametrize("groups", [None, 100])
def test_the_screen_within_a_subspace(triton_device, subspaces, groups):
    """Only a GPU has it. Atoms lie up to about 1e-5 outside it, and signals far outside."""
    for seed in hostile.seeds(30 if HAS_GPU else 1):
        torch.manual_seed(seed)
        mixtures = torch.linalg.qr(torch.randn(LONG, WIDTH, dtype=torch.float64)).Q.T

        def lengthened(rows, outside, mixtures=mixtures):
            rows = rows.to(torch.promote_types(rows.dtype, torch.float64))
            noise = torch.randn(len(rows), LONG, dtype=rows.dtype) / LONG**0.5
            sizes = outside * torch.rand(len(rows), 1) * rows.norm(dim=1, keepdim=True)
            return rows @ mixtures.to(rows.dtype) + sizes * noise

        atoms, signals = drawn(seed, *((1000, 24) if HAS_GPU else (200, 2)))
        atoms, signals = lengthened(atoms, 8e-6), lengthened(signals, 10)
        matcher = DictionaryMatcher(atoms, groups=groups, device=triton_device)
        check(seed, f"matcher's subspace, groups={groups}", matcher, atoms, signals)
        assert subspaces.pop() is not None
