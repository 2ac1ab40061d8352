"""scikit-learn's `NearestNeighbors`, on the index."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Any, NoReturn, Self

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
from flashkernels.neighbors.index import Index, Metric

__all__ = ["NearestNeighbors"]

_EUCLIDEAN = ("euclidean", "l2", "minkowski", "p")


class NearestNeighbors(BaseEstimator):
    """Exact neighbours, with the interface of `sklearn.neighbors.NearestNeighbors`.

    Equally distant neighbours come in the order of their indices.

    Args:
        n_neighbors: How many to find, unless a call says otherwise.
        metric: "minkowski" with p = 2, "euclidean", "l2", or "cosine", whose distance is 1 less the
            cosine. Any other is refused.
        p, metric_params: Only 2, and None or `{"p": 2}`.
        radius, algorithm, leaf_size, n_jobs: Accepted and unused. There is no tree and no search by
            radius, and the CPU's threads are torch's.
        device: Where to compute. The default is CUDA if there is one.

    Attributes:
        index_: The `neighbors.Index` of the fitted data.
        n_samples_fit_, n_features_in_, effective_metric_, effective_metric_params_: As in
            scikit-learn.
    """

    def __init__(
        self,
        n_neighbors: int | None = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "index_")

    def fit(self, X: Array, y: object = None) -> Self:
        """Index the rows of `X`, (n, d). `y` is ignored."""
        self.__dict__.pop("index_", None)  # a fit that fails must not leave half of the last one
        if self.n_neighbors is not None:
            whole_number("n_neighbors", self.n_neighbors, least=1)
        require_choice("algorithm", self.algorithm, ("auto", "ball_tree", "brute", "kd_tree"))
        metric, is_minkowski = self._index_metric(), self.metric == "minkowski"
        self.effective_metric_ = metric if is_minkowski else self.metric
        self.effective_metric_params_ = {} if is_minkowski else dict(self.metric_params or {})
        points = validated(self, X, fitting=True)
        self.n_samples_fit_ = len(points)
        self.index_ = Index(with_remainders(X, points), metric, self.device)
        return self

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
        if X is None:
            queries = self.index_._whole_points()
        else:
            queries = with_remainders(X, validated(self, X, fitting=False))
        found = self.index_._search(queries, k + (X is None), None, in_double=True)
        values, indices = (x.cpu().numpy() for x in found)
        if X is None:
            others = _all_but_itself(indices)
            values, indices = (x[others].reshape(-1, k) for x in (values, indices))
        distances = 1 - values if self.effective_metric_ == "cosine" else values
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Array | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> scipy.sparse.csr_matrix | scipy.sparse.csr_array:
        """A sparse (m, n) matrix with each row's neighbours, nearest first: 1 or their distance.

        It is a `csr_array` if scikit-learn's `sparse_interface` is set to "sparray".
        """
        require_choice("mode", mode, ("connectivity", "distance"))
        distances, indices = self.kneighbors(X, n_neighbors)
        (m, k), entries = (
            indices.shape,
            distances if mode == "distance" else np.ones_like(distances),
        )
        layout = (entries.ravel(), indices.ravel(), np.arange(m + 1) * k)
        wants_array = sklearn.get_config().get("sparse_interface") == "sparray"
        kind = scipy.sparse.csr_array if wants_array else scipy.sparse.csr_matrix
        return kind(layout, shape=(m, self.n_samples_fit_))

    def radius_neighbors(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("radius_neighbors is not supported: only kneighbors is")

    def radius_neighbors_graph(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("radius_neighbors_graph is not supported: use kneighbors_graph")

    def _index_metric(self) -> Metric:
        require_choice("metric", self.metric, (*_EUCLIDEAN, "cosine"))
        if self.metric_params not in (None, {}, {"p": 2}):
            raise ValueError(f"metric_params={self.metric_params!r} is not supported")
        if self.metric in ("minkowski", "p") and self.p != 2 and not self.metric_params:
            raise ValueError(f"p={self.p!r} is not supported: only p=2, the Euclidean distance, is")
        return "cosine" if self.metric == "cosine" else "euclidean"


def _all_but_itself(indices: NDArray[Any]) -> NDArray[np.bool_]:
    """A row that does not list itself has too many copies for that, and loses its last one."""
    others = indices != np.arange(len(indices))[:, None]
    others[others.all(1), -1] = False
    return others
