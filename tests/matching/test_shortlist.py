"""The matcher on the shortlist search, and when it chooses which search."""

import pytest
import torch

from experiments.data import fisp
from flashkernels import DictionaryMatcher
from flashkernels._pairs.search import plan
from flashkernels.matching import reference
from tests.conftest import skip_in_the_interpreter
from tests.matching.contract import assert_contract, checked_match


@pytest.fixture
def _always():
    with plan.forced("shortlist"):
        yield


@pytest.mark.usefixtures("_always")
@pytest.mark.parametrize("spread", [1, 1e-4])
@pytest.mark.parametrize(
    ("atom_type", "signal_type"),
    [
        (torch.float32, torch.float32),
        (torch.float32, torch.complex64),
        (torch.complex128, torch.complex128),
    ],
)
def test_every_pairing(device, atom_type, signal_type, spread):
    centre = torch.randn(20, dtype=atom_type)
    atoms = (centre + spread * torch.randn(300, 20, dtype=atom_type)) * torch.randn(300, 1)
    checked_match(atoms, centre + spread * torch.randn(3, 20, dtype=signal_type), device, k=3)


@pytest.mark.usefixtures("_always")
def test_background_faulty_and_extreme_signals(device):
    atoms, signals = torch.randn(200, 20), torch.randn(6, 20).double()
    signals *= torch.tensor([0, torch.nan, 1, torch.inf, 1e300, 1e-300], dtype=torch.float64)[
        :, None
    ]
    matcher = DictionaryMatcher(atoms, top_k=2, device=device)
    for rows in (signals, signals[:2]):
        assert torch.equal(matcher.match(rows).indices, reference.match(atoms, rows, 2))


@pytest.mark.parametrize(
    ("n", "rank", "m", "k", "expected"),
    [
        (1000, 100, 1, 1, "cells"),
        (50_000, 32, 1, 1, "shortlist"),
        (5000, 8, 100, 1, "cells"),
        (50_000, 32, 100, 1000, "shortlist"),
        (5000, 100, 100, 1, "shortlist"),
    ],
)
def test_the_choice_on_a_cpu(n, rank, m, k, expected):
    atoms = torch.randn(n, rank)
    matcher, signals = DictionaryMatcher(atoms, top_k=k), atoms[-m:]
    assert matcher.last_search is None
    assert_contract(matcher.match(signals), atoms, signals, k)
    assert matcher.last_search == expected


def test_more_atoms_than_the_cell_search_can_number(request, device):
    skip_in_the_interpreter(request)
    atoms = torch.randn(2**21 + 1, 3)
    assert checked_match(atoms, atoms[-2:], device, 5, groups=9).indices[1, 0] == 2**21


@pytest.mark.parametrize(("groups", "expected"), [(None, "cells"), (20, "groups")])
def test_near_ties_keep_a_dictionary_off_the_shortlist(groups, expected):
    atoms = fisp.dictionary(4096, 64, False).atoms
    matcher = DictionaryMatcher(atoms, groups=groups)
    matcher.match(atoms[:100])
    assert matcher.last_search == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_the_8_bit_screen_of_magnitudes(triton_device, dtype):
    atoms = torch.randn(1600, 130, dtype=dtype)
    signals = -atoms[:3] + 0.5 * torch.randn(3, 130, dtype=dtype)
    with plan.forced("8-bit shortlist"), plan.recorded() as records:
        checked_match(atoms, signals, triton_device, k=2)
    assert [(x.search, x.passed_on) for x in records] == [("8-bit shortlist", 0)]


def test_groups_wait_until_the_searches_have_cost_as_much():
    atoms = fisp.dictionary(16384, 8, False).atoms
    matcher, searches = DictionaryMatcher(atoms), []
    while "groups" not in searches and len(searches) < 100:
        matcher.match(atoms[:2048])
        searches.append(matcher.last_search)
    assert 1 < searches.index("groups") < 99

    matcher = DictionaryMatcher(atoms)
    matcher.match(atoms.repeat(8, 1))  # which alone repays them
    assert matcher.last_search == "groups"
