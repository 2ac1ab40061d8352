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


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="an older scikit-learn")
@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_a_graph_follows_the_sparse_interface(interface):
    with sklearn.config_context(sparse_interface=interface):
        graph, expected = (
            kind().fit(X).kneighbors_graph()
            for kind in (NearestNeighbors, sklearn.neighbors.NearestNeighbors)
        )
    assert type(graph) is type(expected)


@pytest.mark.filterwarnings("ignore:Parameter p is found")
@pytest.mark.parametrize("parameters", [None, {"p": 2}])
@pytest.mark.parametrize("metric", ["minkowski", "euclidean", "l2", "cosine"])
def test_the_effective_metric(metric, parameters):
    ours, theirs = (
        kind(metric=metric, metric_params=parameters, algorithm="brute").fit(X)
        for kind in (NearestNeighbors, sklearn.neighbors.NearestNeighbors)
    )
    assert ours.effective_metric_ == theirs.effective_metric_
    assert ours.effective_metric_params_ == theirs.effective_metric_params_


@pytest.mark.parametrize(("d", "dtype"), [(6, np.float64), (6, np.float32), (4096, np.float64)])
def test_the_cosine_distance_to_itself_or_a_copy_is_zero(d, dtype):
    rows = np.random.default_rng(0).random((100, d)).astype(dtype)
    estimator = NearestNeighbors(metric="cosine").fit(np.r_[rows, rows])
    distances, indices = estimator.kneighbors(rows, 3)
    assert indices[:, :2].tolist() == [[row, row + 100] for row in range(100)]
    assert (distances == 0).tolist() == [[True, True, False]] * 100
    assert not estimator.kneighbors(n_neighbors=1)[0].any()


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
