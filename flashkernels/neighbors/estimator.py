"""scikit-learn's `NearestNeighbors`, on the index."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Any

from flashkernels._runtime.devices import Device
from flashkernels._runtime.options import whole_number
from flashkernels.neighbors._estimator_base import KNeighborsQueries, RadiusQueries

__all__ = ["NearestNeighbors"]


class NearestNeighbors(KNeighborsQueries, RadiusQueries):
    """Exact neighbours, with the interface of `sklearn.neighbors.NearestNeighbors`.

    Equally distant neighbours come in the order of their indices.

    Args:
        n_neighbors: How many to find, unless a call says otherwise.
        radius: The largest distance of `radius_neighbors`, unless a call says otherwise.
        metric: "minkowski" with p = 2, "euclidean" or "l2"; "cosine", whose distance is 1 less the
            cosine; or "haversine", for (latitude, longitude) in radians. Any other is refused.
        p, metric_params: Only 2, and None or `{"p": 2}`.
        algorithm, leaf_size, n_jobs: Accepted and unused. The index chooses its own search, and
            the CPU's threads are torch's.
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
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, device)

    def _check_options(self) -> None:
        if self.n_neighbors is not None:
            whole_number("n_neighbors", self.n_neighbors, least=1)
