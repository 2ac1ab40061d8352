"""What the index takes, returns and refuses."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from flashkernels._pairs.search.point_set import PointSet
from flashkernels.neighbors import Index
from tests.conftest import flushing_subnormals

POINTS = np.array([[3, 4], [0, -2], [-6, -8], [1, 0]], np.float32)


@pytest.mark.parametrize(
    ("metric", "values", "indices"),
    [
        ("euclidean", [0, 20**0.5, 45**0.5, 15], [0, 3, 1, 2]),
        ("cosine", [1, 0.6, -0.8, -1], [0, 3, 1, 2]),
        ("inner_product", [25, 3, -8, -50], [0, 3, 1, 2]),
    ],
)
def test_each_metrics_values(device, metric, values, indices):
    found = Index(POINTS, metric, device).search(POINTS[:1], 4)
    assert found[0].tolist() == [pytest.approx(values)]
    assert found[1].tolist() == [indices]
    assert (found[0].dtype, found[0].device.type) == (torch.float32, "cpu")


def test_types_and_layouts():
    expected = Index(POINTS).search(POINTS, 2)
    frozen = np.asfortranarray(POINTS).astype(">f4")
    frozen.flags.writeable = False
    for points in (frozen, POINTS.astype(int), torch.tensor(POINTS, requires_grad=True)):
        torch.testing.assert_close(Index(points).search(points, 2), expected, check_device=False)
    for points, queries in [(POINTS.astype(float), POINTS), (POINTS, POINTS.astype(float))]:
        assert Index(points).search(queries, 1)[0].dtype == torch.float64
    assert Index(POINTS).search(POINTS[:0], 3)[1].shape == (0, 3)


def test_inputs_are_neither_changed_nor_kept(device):
    points = torch.tensor(POINTS, device=device)
    index = Index(points, "cosine")
    index.search(points, 1)
    assert points.tolist() == POINTS.tolist()
    points.zero_()
    index.points.zero_()
    assert index.search(POINTS[3:], 1)[1].item() == 3


def test_a_pickle_opens_without_its_device(device):
    index = Index(POINTS[:3], "cosine", device)
    index.add(POINTS[3:].astype(float))
    state = index.__getstate__()
    moved = Index.__new__(Index)
    moved.__setstate__(state | {"device": "cuda:99"})
    for restored in (moved, pickle.loads(pickle.dumps(index))):
        torch.testing.assert_close(restored.search(POINTS, 3), index.search(POINTS, 3))
    assert len(pickle.loads(pickle.dumps(Index(POINTS[:0])))) == 0
    with pytest.raises(ValueError, match="upgrade flashkernels"):
        moved.__setstate__(state | {"format": 99})


def test_subnormals_count_where_the_processor_flushes_them():
    points = torch.tensor([[3e-42], [1e-42]])
    with flushing_subnormals():
        assert Index(points).search(points[1:], 1)[1].item() == 1


@pytest.mark.parametrize(
    ("metric", "row", "fault"),
    [
        ("euclidean", [1, np.nan], "contains NaN"),
        ("inner_product", [-np.inf, 1], "contains infinity"),
        ("euclidean", [1e200, 0], "is longer than the limit"),
        ("cosine", [0, 0], "is zero"),
        ("cosine", [1e-200, 0], "is shorter than the cosine's limit"),
    ],
)
def test_a_bad_vector_is_named_and_nothing_is_added(device, metric, row, fault):
    index, rows = Index(POINTS, metric, device), np.array([[1, 1], [2, 1], row, [1, 3]], float)
    for name, call in [
        ("points", lambda: Index(rows, metric, device)),
        ("points", lambda: index.add(rows)),
        ("queries", lambda: index.search(rows, 1)),
    ]:
        with pytest.raises(ValueError, match=f"row 2 of {name} {fault}"):
            call()
    assert index.points.tolist() == POINTS.tolist()
    assert index.search(POINTS, 1)[0].dtype == torch.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Index(POINTS, "manhattan"), "metric must be one of"),
        (lambda x: Index(np.ones((2, 4097))), "1 to 4,096 columns"),
        (lambda x: Index(POINTS * 1j), "real numbers"),
        (lambda x: Index(np.eye(2) * 1e-200), "scale them up"),
        (lambda x: Index(np.zeros((1, 2))).add(np.eye(2) * 1e-200), "scale them up"),
        (lambda x: Index(POINTS * 1e20, "inner_product").search(POINTS * 1e20, 1), "for float32"),
        (lambda x: x.add(np.ones((2, 3))), r"shape \(rows, 2\), not \(2, 3\)"),
        (lambda x: x.search(POINTS[0], 1), r"pass x\[None\]"),
        (lambda x: x.search(POINTS, 0), "k must be a positive integer"),
        (lambda x: x.search(POINTS, 5), "the index has only 4 points"),
        (lambda x: x.search(POINTS, 3, POINTS[:, 0] > 0), "allowed leaves only 2 points"),
        (lambda x: x.search(POINTS, 1, [0, 1, 2, 3]), "True or False for each point"),
        (lambda x: x.search(POINTS, 1, [True] * 3), "True or False for each point"),
        (lambda x: x.search(pd.DataFrame(POINTS, columns=["y", "x"]), 1), "same order"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(Index(pd.DataFrame(POINTS, columns=["x", "y"])))


def test_an_empty_index_takes_its_columns_from_the_first_table():
    index, table = Index(POINTS[:0]), pd.DataFrame(POINTS, columns=["x", "y"])
    index.add(table)
    with pytest.raises(ValueError, match="same order"):
        index.add(table[["y", "x"]])


def test_threads_lose_no_points():
    index = Index(POINTS[:0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(index.add, (POINTS + 100 * step for step in range(200))))
    assert len(index.points.unique(dim=0)) == len(index) == 800


def test_a_search_is_of_the_points_at_its_start(monkeypatch):
    index, best = Index(POINTS), PointSet.best

    def after_an_addition(*arguments):
        index.add(POINTS)
        return best(*arguments)

    monkeypatch.setattr(PointSet, "best", after_an_addition)
    monkeypatch.setattr("flashkernels.neighbors.index._CHUNK_BYTES", 1)
    assert index.search(POINTS, 1, POINTS[:, 0] == 1)[1].tolist() == [[3]] * 4
