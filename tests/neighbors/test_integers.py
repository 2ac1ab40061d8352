"""Integers beyond 2^53, against the distances that Python's own integers give."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from flashkernels import NearestNeighbors
from flashkernels._pairs.search.point_set import PointSet
from flashkernels.neighbors import Index

NOW = 1_700_000_000_000_000_001
TIMES = NOW + 40 * np.arange(100)[:, None]


def assert_exact(found, points, queries):
    def distance(query, point):
        return math.hypot(*(Fraction(a) - Fraction(b) for a, b in zip(query, point, strict=True)))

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
    queries = (points[::66] + 7).astype(query_type)
    index = Index(points[:0], device=device)
    for part in np.split(points, [90]):
        index.add(part)
    for each in (index, pickle.loads(pickle.dumps(index))):
        assert_exact(each.search(torch.from_numpy(queries).to(device), 2), points, queries)
        np.testing.assert_array_equal(each.points.cpu().numpy(), points, strict=True)


def test_missing_times_and_queries_far_from_every_point():
    points = np.r_[TIMES, [[0], [np.iinfo(np.int64).min]]]
    assert_exact(Index(points).search(points, 1), points, points)
    queries = np.array([[5]], np.int8)
    assert Index(TIMES).search(queries, 1)[0].item() == pytest.approx(NOW)


YEAR = NOW + np.random.default_rng(0).integers(365 * 86_400 * 10**9, size=(100, 1))


@pytest.mark.parametrize(
    ("points", "queries"),
    [
        (YEAR, YEAR + 10**9),
        (np.r_[YEAR, YEAR + 1, YEAR], YEAR),
        (np.r_[TIMES, TIMES + 2**60 + 1], TIMES + 2**60),
        (TIMES.astype(float), TIMES),
        (np.r_[TIMES, [[0]]], np.array([[5]])),
        (NOW + np.random.default_rng(0).permutation(300)[:, None], TIMES),
    ],
)
def test_any_span(points, queries):
    assert_exact(Index(points).search(queries[::9], 3), points, queries[::9])


def test_additions_of_other_types_and_a_mask():
    parts = [np.array([[3]]), TIMES[:50], np.array([[0.5]]), TIMES[50:51], TIMES[51:]]
    index = Index(parts[0])
    for part in parts[1:]:
        index.add(part)
    points, queries = (
        np.concatenate([x.astype(object) for x in parts]),
        np.r_[TIMES[::9] + 7, [[1]]],
    )
    assert_exact(index.search(queries, 2), points, queries)
    assert_exact(index.search(queries, 2, np.arange(102) < 60), points[:60], queries)
    np.testing.assert_array_equal(index.points.cpu(), points.astype(float))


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


@pytest.mark.parametrize("times", [TIMES, YEAR, TIMES[:2].repeat(50, 0)])
@pytest.mark.parametrize(
    "form",
    [
        lambda rows: pd.DataFrame(rows.tolist()),
        lambda rows: pd.DataFrame(rows.tolist()).convert_dtypes(),
        lambda rows: rows.tolist(),
        lambda rows: rows,
    ],
)
def test_integers_beside_floats(times, form):
    points = np.c_[np.random.default_rng(0).random(100).astype(object), times.astype(object)]
    queries = points[::9] + np.array([0, 7], object)
    assert_exact(Index(form(points)).search(form(queries), 3), points, queries)
    estimator = pickle.loads(pickle.dumps(NearestNeighbors(3).fit(form(points))))
    assert_exact(estimator.kneighbors(form(queries)), points, queries)
    np.testing.assert_array_equal(
        estimator.kneighbors(n_neighbors=2)[0], estimator.kneighbors(form(points))[0][:, 1:]
    )


def test_a_time_that_many_points_share_does_not_lengthen_the_search(monkeypatch):
    asked, best = [], PointSet.best
    monkeypatch.setattr(PointSet, "best", lambda *args: asked.append(args[2]) or best(*args))
    table = pd.DataFrame({"size": np.arange(100) / 7, "time": NOW})
    assert Index(table).search(table, 1)[1][:, 0].tolist() == list(range(100))
    Index(table).search(table, 3)
    assert asked == [2, 6]
