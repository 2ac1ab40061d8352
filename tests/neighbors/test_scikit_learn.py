"""Our estimators beside scikit-learn's, and inside its own."""

import numpy as np
import pytest
import sklearn.neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from flashkernels import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(320, 6)), [300])
RADII = {"minkowski": 1.3, "cosine": 0.1, "haversine": 0.1}  # which leave some rows empty


@pytest.mark.parametrize(
    "kind", [NearestNeighbors, KNeighborsTransformer, RadiusNeighborsTransformer]
)
def test_scikit_learns_own_checks(kind):
    assert {check["status"] for check in check_estimator(kind())} <= {"passed", "skipped"}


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
        ({"metric": "haversine"}, r"takes \(latitude, longitude\), not 6 columns"),
        ({"p": 1}, "p=1 is not supported"),
        ({"metric_params": {"w": 2}}, "metric_params="),
        ({"n_neighbors": 300}, "not its own neighbour"),
    ],
)
def test_what_it_lacks_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**options).fit(X).kneighbors()


def for_metric(rows, metric):
    return rows if rows is None or metric != "haversine" else rows[:, :2] / 4


def assert_same_graph(graph, expected):
    assert (type(graph), graph.shape) == (type(expected), expected.shape)
    np.testing.assert_array_equal(graph.indptr, expected.indptr)
    np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-12)


@pytest.mark.parametrize("metric", RADII)
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "none"])
def test_the_same_neighbours_and_graphs_within_a_radius(metric, queries):
    points, queries = for_metric(X, metric), for_metric(queries, metric)
    ours, theirs = (
        kind(radius=RADII[metric], metric=metric).fit(points)
        for kind in (NearestNeighbors, sklearn.neighbors.NearestNeighbors)
    )
    for radius, sort_results in [(None, True), (None, False), (0, True), (np.inf, True)]:
        found = ours.radius_neighbors(queries, radius, sort_results=sort_results)
        expected = theirs.radius_neighbors(queries, radius, sort_results=True)
        for rows, wanted in zip(found, expected, strict=True):
            assert (rows.dtype, rows.shape) == (object, wanted.shape)
            assert list(map(len, rows)) == list(map(len, wanted))
            np.testing.assert_allclose(np.hstack(rows), np.hstack(wanted), atol=1e-12, strict=True)
    indices = ours.radius_neighbors(queries, np.inf, return_distance=False)
    np.testing.assert_array_equal(np.stack(indices), np.stack(expected[1]))
    for mode in ("connectivity", "distance"):
        assert_same_graph(*(x.radius_neighbors_graph(queries, mode=mode) for x in (ours, theirs)))
    for found, expected in zip(ours.kneighbors(queries), theirs.kneighbors(queries), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("metric", RADII)
def test_a_neighbours_distance_is_a_radius_that_just_reaches_it(metric):
    estimator = NearestNeighbors(40, metric=metric).fit(for_metric(X, metric))
    query = for_metric(QUERIES[:1], metric)
    for before, distance in enumerate(estimator.kneighbors(query)[0][0]):
        for radius, count in [(distance, before + 1), (np.nextafter(distance, 0), before)]:
            assert len(estimator.radius_neighbors(query, radius, False)[0]) == count


@pytest.mark.parametrize("metric", RADII)
def test_copies_are_stored_at_the_distance_zero_but_a_sample_itself_is_not(metric):
    estimator = NearestNeighbors(radius=0, metric=metric).fit(X[[0, 1, 0, 0], :2])
    graph = estimator.radius_neighbors_graph(mode="distance")
    assert graph.indptr.tolist() == [0, 2, 2, 4, 6]
    assert (graph.indices.tolist(), graph.data.tolist()) == ([2, 3, 0, 3, 0, 2], [0] * 6)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("kind", [KNeighborsTransformer, RadiusNeighborsTransformer])
def test_the_same_transforms(kind, mode):
    ours, theirs = kind(mode=mode), getattr(sklearn.neighbors, kind.__name__)(mode=mode)
    assert ours.get_params() == theirs.get_params() | {"device": None}
    assert_same_graph(ours.fit_transform(X), theirs.fit_transform(X))
    assert_same_graph(ours.transform(QUERIES), theirs.transform(QUERIES))
    np.testing.assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.filterwarnings("error")  # such as that a graph is not sorted
@pytest.mark.parametrize(
    ("points", "metric", "eps"),
    [
        (np.random.default_rng(0).integers(25, size=(300, 2)), "euclidean", 1),  # edges and copies
        (X[:, :2] / 4, "haversine", 0.04),
    ],
)
def test_dbscan_in_a_pipeline(points, metric, eps):
    pipeline = make_pipeline(
        RadiusNeighborsTransformer(radius=eps, metric=metric), DBSCAN(eps, metric="precomputed")
    )
    expected = DBSCAN(eps, metric=metric).fit_predict(points)
    assert expected.max() > 2
    np.testing.assert_array_equal(pipeline.fit_predict(points), expected)


def test_tsne_in_a_pipeline():
    options = {"perplexity": 5, "init": "random", "random_state": 0, "max_iter": 250}
    pipeline = make_pipeline(
        KNeighborsTransformer(n_neighbors=16), TSNE(metric="precomputed", **options)
    )
    with threadpool_limits(1):  # t-SNE magnifies any change in the order of its sums
        found, expected = (x.fit_transform(X[:40]) for x in (pipeline, TSNE(**options)))
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("transformer", "kind", "size"),
    [
        (KNeighborsTransformer(n_neighbors=7), sklearn.neighbors.KNeighborsClassifier, 7),
        (RadiusNeighborsTransformer(radius=3), sklearn.neighbors.RadiusNeighborsClassifier, 3),
    ],
)
def test_classifiers_in_a_pipeline(transformer, kind, size):
    pipeline = make_pipeline(transformer, kind(size, weights="distance", metric="precomputed"))
    found, expected = (
        x.fit(X, X[:, 0] > 0).predict_proba(QUERIES)
        for x in (pipeline, kind(size, weights="distance"))
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NearestNeighbors(radius=None).fit(X).radius_neighbors(), "radius must be"),
        (lambda: NearestNeighbors(metric="cosine").fit(X).radius_neighbors(X, -1), "0 or more"),
        (lambda: NearestNeighbors().fit(X).radius_neighbors_graph(mode="x"), "mode must be"),
        (lambda: NearestNeighbors().radius_neighbors(X), "not fitted"),
        (lambda: RadiusNeighborsTransformer(radius=-1).fit(X), "radius must be"),
        (lambda: KNeighborsTransformer(mode="x").fit(X), "mode must be"),
        (lambda: KNeighborsTransformer(n_neighbors=None).fit(X), "n_neighbors must be"),
    ],
)
def test_bad_radii_and_modes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
