"""`NearestNeighbors` beside scikit-learn's, and inside its estimators."""

import numpy as np
import pytest
import sklearn.neighbors
from sklearn.manifold import Isomap
from sklearn.utils.estimator_checks import check_estimator

from flashkernels import NearestNeighbors

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(320, 6)), [300])


def test_scikit_learns_own_checks():
    assert {check["status"] for check in check_estimator(NearestNeighbors())} <= {
        "passed",
        "skipped",
    }


@pytest.mark.parametrize("metric", ["minkowski", "cosine"])
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "none"])
def test_the_same_neighbours_and_graphs(metric, queries):
    ours = NearestNeighbors(4, metric=metric).fit(X)
    theirs = sklearn.neighbors.NearestNeighbors(n_neighbors=4, metric=metric).fit(X)
    for found, expected in zip(ours.kneighbors(queries), theirs.kneighbors(queries), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12, strict=True)
    np.testing.assert_array_equal(*(x.kneighbors(queries, 9, False) for x in (ours, theirs)))
    for mode in ("connectivity", "distance"):
        graph, expected = (x.kneighbors_graph(queries, mode=mode) for x in (ours, theirs))
        assert type(graph) is type(expected)
        np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-12)


def test_a_sample_among_its_copies_is_not_its_own_neighbour():
    distances, indices = NearestNeighbors(2).fit(np.ones((5, 3))).kneighbors()
    assert indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert not distances.any()


def test_its_graph_feeds_lof_and_isomap():
    graph = NearestNeighbors(11).fit(X).kneighbors_graph(X, mode="distance")
    factors = (
        sklearn.neighbors.LocalOutlierFactor(10, metric=metric).fit(data).negative_outlier_factor_
        for metric, data in [("precomputed", graph), ("euclidean", X)]
    )
    np.testing.assert_allclose(*factors)
    paths = (
        Isomap(n_neighbors=10, metric=metric).fit(data).dist_matrix_
        for metric, data in [("precomputed", graph), ("euclidean", X)]
    )
    np.testing.assert_allclose(*paths)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "not 'manhattan'"),
        ({"p": 1}, "p=1 is not supported"),
        ({"metric_params": {"w": 2}}, "metric_params="),
        ({"n_neighbors": 300}, "not its own neighbour"),
    ],
)
def test_what_it_lacks_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**options).fit(X).kneighbors()


@pytest.mark.parametrize("name", ["radius_neighbors", "radius_neighbors_graph"])
def test_so_is_a_search_by_radius(name):
    with pytest.raises(NotImplementedError, match=name):
        getattr(NearestNeighbors().fit(X), name)(X)
