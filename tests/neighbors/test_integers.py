"""Integers beyond 2^53, against the distances that Python's own integers give."""

import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from flashkernels import NearestNeighbors
from flashkernels.neighbors import Index

NOW = 1_700_000_000_000_000_001
TIMES = NOW + 40 * np.arange(100)[:, None]


def assert_exact(found, points, queries):
    def distance(query, point):
        return math.hypot(*(int(a) - int(b) for a, b in zip(query, point, strict=True)))

    values, indices = (x.tolist() for x in found)
    for query, own_values, own_indices in zip(queries.tolist(), values, indices, strict=True):
        best = sorted((distance(query, x), place) for place, x in enumerate(points.tolist()))
        distances, places = zip(*best[: len(own_values)], strict=True)
        assert own_indices == list(places)
        assert own_values == pytest.approx(distances, rel=1e-7)


@pytest.mark.parametrize(
    ("start", "point_type", "query_type"),
    [
        (NOW, np.int64, np.int64),
        (NOW, np.int64, np.uint64),
        (NOW, np.uint64, np.float64),
        (-(2**63), np.int64, np.int64),
        (2**64 - 4000, np.uint64, np.uint64),
        (2**53 - 2000, np.int64, np.int64),
    ],
)
def test_times_in_nanoseconds(device, start, point_type, query_type):
    points = np.array([[start + 40 * step, step % 3] for step in range(100)], point_type)
    queries = (points[::33] + 7).astype(query_type)
    index = Index(points[:0], device=device)
    for part in np.split(points, [90]):
        index.add(part)
    for each in (index, pickle.loads(pickle.dumps(index))):
        assert_exact(each.search(queries, 2), points, queries)
        np.testing.assert_array_equal(each.points.cpu().numpy(), points, strict=True)


def test_missing_times_and_queries_far_from_every_point():
    points = np.r_[TIMES, [[0], [np.iinfo(np.int64).min]]]
    assert_exact(Index(points).search(points, 1), points, points)
    queries = np.array([[5]], np.int8)
    assert Index(TIMES).search(queries, 1)[0].item() == pytest.approx(NOW)


def test_a_year_of_whole_milliseconds():
    points = NOW - 1 + 10**6 * np.random.default_rng(0).integers(365 * 86_400_000, size=(200, 1))
    assert_exact(Index(points).search(points + 10**6, 2), points, points + 10**6)


def test_in_a_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert_exact(Index(TIMES, group=dist.group.WORLD).search(TIMES + 7, 2), TIMES, TIMES + 7)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("kind", [np.asarray, np.uint64, pd.DataFrame, torch.tensor])
def test_the_estimator(kind):
    estimator = NearestNeighbors(2).fit(kind(TIMES))
    assert_exact(estimator.kneighbors(kind(TIMES + 7)), TIMES, TIMES + 7)
    assert estimator.kneighbors(n_neighbors=1)[0].tolist() == [[40]] * 100


MIXED = pd.DataFrame({"size": 0.5, "time": TIMES[:, 0]})


@pytest.mark.parametrize(
    "call",
    [
        lambda: Index(np.r_[TIMES, TIMES + 2**60 + 1]),
        lambda: Index(np.zeros((1, 1), int)).add(TIMES),
        lambda: Index(TIMES.astype(float)).search(TIMES, 1),
        lambda: Index(np.r_[TIMES, [[0]]]).search(np.array([[5]]), 1),
        lambda: Index(MIXED),
        lambda: Index(MIXED.astype(float)).search(MIXED, 1),
        lambda: NearestNeighbors().fit(MIXED),
    ],
)
def test_what_float64_would_round_is_refused(call):
    with pytest.raises(ValueError, match=r"would round column \d .* Subtract \d+ from"):
        call()


def test_the_advice_works():
    with pytest.raises(ValueError, match="column 1 of points") as caught:
        Index(MIXED)
    table = MIXED.assign(time=MIXED.time - int(re.search(r"Subtract (\d+)", str(caught.value))[1]))
    assert Index(table).search(table, 2)[0].tolist() == [[0, 40]] * 100


@pytest.mark.parametrize(
    ("row", "fault"), [([NOW, 0.5], "does not fit torch.int64"), ([NOW, np.nan], "contains NaN")]
)
def test_an_index_of_such_integers_takes_no_other_points(row, fault):
    index = Index(np.c_[TIMES, TIMES % 2])
    with pytest.raises(ValueError, match=f"row 0 of points {fault}"):
        index.add(np.array([row]))
    assert len(index) == 100
