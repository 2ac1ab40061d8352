"""The index of places on a sphere, against the haversine formula for every pair."""

import math
import pickle

import numpy as np
import pytest
import torch

from flashkernels.neighbors import Index, reference

GRID = torch.cartesian_prod(*[torch.arange(-4.0, 5, dtype=torch.float64)] * 2)


@pytest.mark.parametrize(
    "places",
    [
        GRID / 64 + 0.5,  # east and west tie exactly, and their chords do not
        GRID * 2.0**-50 + 0.5,  # closer than chords can tell
        GRID * torch.tensor([math.pi / 8, math.pi / 4], dtype=torch.float64),  # poles and the seam
        GRID[:4].repeat(20, 1) / 9,
    ],
)
@pytest.mark.parametrize("k", [2, 30])
def test_the_formula_decides(places, k):
    index = Index(places, "haversine")
    expected = reference.search(places, places, k, "haversine")
    torch.testing.assert_close(index.search(places, k), expected, rtol=1e-14, atol=0)
    radius = expected[0][40, -1].item()
    expected = reference.radius_search(places, places, radius, "haversine")
    torch.testing.assert_close(index.radius_search(places, radius), expected, rtol=1e-14, atol=0)


def test_known_arcs_after_an_addition_and_a_pickle(device):
    places = np.radians([[0.0, 179], [0, -178], [90, 0], [0, -1]])
    index = Index(places[:0], "haversine", device)
    assert len(pickle.loads(pickle.dumps(index))) == 0
    index.add(places[:3])
    index.add(places[3:])
    index = pickle.loads(pickle.dumps(index))
    np.testing.assert_allclose(
        np.degrees(index.search(places[:1], 4)[0].numpy()), [[0, 3, 90, 180]]
    )
    np.testing.assert_array_equal(index.points.cpu(), places)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ([48.9, 2.4], "has the latitude 48.9.*np.radians"),
        ([1, -74], "has the longitude -74"),
        ([0, math.inf], "contains infinity"),
    ],
)
def test_a_bad_place_is_named_and_nothing_is_added(row, fault):
    index = Index([[0, 0]], "haversine")
    for name, call in [("points", index.add), ("queries", lambda x: index.search(x, 1))]:
        with pytest.raises(ValueError, match=f"row 1 of {name} {fault}"):
            call([[1, 1], row])
    assert index.points.tolist() == [[0, 0]]
