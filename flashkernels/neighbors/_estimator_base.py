"""What the scikit-learn estimators share: the fit, and the two kinds of query."""

from __future__ import annotations  # so that help() shows the types by their short names

from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
import scipy.sparse
import sklearn
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device
from flashkernels._runtime.estimators import validated, with_remainders
from flashkernels._runtime.options import require_choice, whole_number
from flashkernels.neighbors._inputs import radius_of
from flashkernels.neighbors.index import AnyMetric, Index

Graph: TypeAlias = scipy.sparse.csr_matrix | scipy.sparse.csr_array
MODES = ("connectivity", "distance")

_METRICS: dict[str, AnyMetric] = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "minkowski": "euclidean",
    "p": "euclidean",
    "cosine": "cosine",
    "haversine": "haversine",
}
_COSINE_ROUNDING = 2.0**-50  # more than is lost between a cosine and 1 less it


class IndexEstimator(BaseEstimator):
    """An estimator whose fit is an index."""

    def __init__(
        self, algorithm: str, leaf_size: int, metric: str, p: float,
        metric_params: dict[str, Any] | None, n_jobs: int | None, device: Device | None,
    ) -> None:  # fmt: skip
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "index_")

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        """None are left once "minkowski" has become "euclidean"."""
        return dict(self.metric_params or {}) if self.effective_metric_ == self.metric else {}

    def fit(self, X: Array, y: object = None) -> Self:
        """Index the rows of `X`, (n, d). `y` is ignored."""
        self.__dict__.pop("index_", None)  # a fit that fails must not leave half of the last one
        self._check_options()
        require_choice("algorithm", self.algorithm, ("auto", "ball_tree", "brute", "kd_tree"))
        metric = self._index_metric()
        self.effective_metric_ = metric if self.metric == "minkowski" else self.metric
        points = validated(self, X, fitting=True)
        self.n_samples_fit_ = len(points)
        self.index_ = Index(with_remainders(X, points), metric, self.device)
        return self

    def _check_options(self) -> None:
        """Those that a subclass adds."""

    def _index_metric(self) -> AnyMetric:
        require_choice("metric", self.metric, _METRICS)
        if self.metric_params not in (None, {}, {"p": 2}):
            raise ValueError(f"metric_params={self.metric_params!r} is not supported")
        if self.metric in ("minkowski", "p") and self.p != 2 and not self.metric_params:
            raise ValueError(f"p={self.p!r} is not supported: only p=2, the Euclidean distance, is")
        return _METRICS[self.metric]

    def _queries(self, X: Array | None) -> Array:
        if X is None:
            return self.index_._whole_points()
        return with_remainders(X, validated(self, X, fitting=False))

    def _graph(
        self, offsets: NDArray[Any], distances: NDArray[Any], indices: NDArray[Any], mode: str
    ) -> Graph:
        entries = distances if mode == "distance" else np.ones_like(distances)
        wants_array = sklearn.get_config().get("sparse_interface") == "sparray"
        kind = scipy.sparse.csr_array if wants_array else scipy.sparse.csr_matrix
        return kind((entries, indices, offsets), shape=(len(offsets) - 1, self.n_samples_fit_))


class KNeighborsQueries(IndexEstimator):
    """Queries for a number of neighbours."""

    n_neighbors: int | None

    def kneighbors(
        self, X: Array | None = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances, in float64, and the indices of each row's neighbours, (m, k).

        Without `X`, the rows are the fitted ones, and none is its own neighbour.
        """
        check_is_fitted(self)
        asked = self.n_neighbors if n_neighbors is None else n_neighbors
        k, most = whole_number("n_neighbors", asked, least=1), self.n_samples_fit_ - (X is None)
        if k > most:
            raise ValueError(
                f"n_neighbors is {k}, but n_samples_fit = {self.n_samples_fit_}"
                + ", and a sample is not its own neighbour" * (X is None)
            )
        found = self.index_._search(self._queries(X), k + (X is None), None, in_double=True)
        values, indices = (x.cpu().numpy() for x in found)
        if X is None:
            others = _all_but_itself(indices)
            values, indices = (x[others].reshape(-1, k) for x in (values, indices))
        distances = 1 - values if self.effective_metric_ == "cosine" else values
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Array | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Graph:
        """A sparse (m, n) matrix with each row's neighbours, nearest first: 1 or their distance.

        It is a `csr_array` if scikit-learn's `sparse_interface` is set to "sparray".
        """
        require_choice("mode", mode, MODES)
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(len(indices) + 1) * indices.shape[1]
        return self._graph(offsets, distances.ravel(), indices.ravel(), mode)


class RadiusQueries(IndexEstimator):
    """Queries for all the neighbours within a distance."""

    radius: float

    def radius_neighbors(
        self,
        X: Array | None = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The distances, in float64, and the indices of each row's neighbours within the radius.

        Each is an array of m arrays. A neighbour at exactly the radius is inside. The nearest come
        first, whatever `sort_results` is. Without `X`, the rows are the fitted ones, and none is
        its own neighbour.
        """
        offsets, distances, indices = self._within(X, radius)
        if return_distance:
            return _by_row(distances, offsets), _by_row(indices, offsets)
        return _by_row(indices, offsets)

    def radius_neighbors_graph(
        self,
        X: Array | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Graph:
        """A sparse (m, n) matrix with what `radius_neighbors` finds: 1 or the distance.

        A distance of 0 is stored too. The type is as for `NearestNeighbors.kneighbors_graph`.
        """
        require_choice("mode", mode, MODES)
        return self._graph(*self._within(X, radius), mode)

    def _within(
        self, X: Array | None, radius: float | None
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The offsets, the distances and the indices."""
        check_is_fitted(self)
        radius = radius_of(self.radius if radius is None else radius, is_distance=True)
        is_cosine = self.effective_metric_ == "cosine"
        limit = 1 - radius - _COSINE_ROUNDING if is_cosine else radius
        found = self.index_._radius_search(self._queries(X), limit, None, in_double=True)
        offsets, distances, indices = (x.cpu().numpy() for x in found)
        if is_cosine:
            np.subtract(1, distances, out=distances)
        is_dropped = distances > radius
        if X is None:
            is_dropped |= indices == np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        if not is_dropped.any():
            return offsets, distances, indices
        offsets = offsets - np.flatnonzero(is_dropped).searchsorted(offsets)
        return offsets, distances[~is_dropped], indices[~is_dropped]


def _by_row(entries: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.object_]:
    rows = (entries[start:stop] for start, stop in pairwise(offsets.tolist()))
    return np.fromiter(rows, object, len(offsets) - 1)


def _all_but_itself(indices: NDArray[Any]) -> NDArray[np.bool_]:
    """A row that does not list itself has too many copies for that, and loses its last one."""
    others = indices != np.arange(len(indices))[:, None]
    others[others.all(1), -1] = False
    return others
