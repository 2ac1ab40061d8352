"""scikit-learn's two transformers, whose graphs feed estimators with `metric="precomputed"`."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device
from flashkernels._runtime.options import require_choice, whole_number
from flashkernels.neighbors._estimator_base import MODES, Graph, KNeighborsQueries, RadiusQueries
from flashkernels.neighbors._inputs import radius_of

__all__ = ["KNeighborsTransformer", "RadiusNeighborsTransformer"]


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """Its output has a column for each fitted sample."""

    @property
    def _n_features_out(self) -> int:
        return len(self.index_)


class KNeighborsTransformer(_GraphTransformer, KNeighborsQueries):
    """Rows to a graph of their nearest fitted samples, as scikit-learn's class of this name.

    The other parameters, and the attributes, are those of `NearestNeighbors`.

    Args:
        mode: "distance" stores the distances, and "connectivity" stores 1.
        n_neighbors: How many to find. "distance" finds one more, since a fitted sample is its own
            nearest.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def transform(self, X: Array) -> Graph:
        """A sparse (m, n) matrix with each row's neighbours, nearest first."""
        k = whole_number("n_neighbors", self.n_neighbors, least=1)
        return self.kneighbors_graph(X, k + (self.mode == "distance"), self.mode)

    def _check_options(self) -> None:
        require_choice("mode", self.mode, MODES)
        whole_number("n_neighbors", self.n_neighbors, least=1)


class RadiusNeighborsTransformer(_GraphTransformer, RadiusQueries):
    """Rows to a graph of the fitted samples within a radius, as scikit-learn's class of this name.

    The other parameters, and the attributes, are those of `NearestNeighbors`.

    Args:
        mode: "distance" stores the distances, and "connectivity" stores 1.
        radius: The largest distance of a neighbour.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device | None = None,
    ) -> None:
        self.mode = mode
        self.radius = radius
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def transform(self, X: Array) -> Graph:
        """A sparse (m, n) matrix with each row's neighbours, nearest first."""
        return self.radius_neighbors_graph(X, mode=self.mode)

    def _check_options(self) -> None:
        require_choice("mode", self.mode, MODES)
        radius_of(self.radius, is_distance=True)
