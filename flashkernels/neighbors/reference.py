"""The definitions, in float64 with the whole matrix of pairs: for checking, not for speed."""

import torch
from torch import Tensor

__all__ = ["radius_search", "search", "values"]

_DISTANCES = ("euclidean", "haversine")


def values(points: Tensor, queries: Tensor, metric: str = "euclidean") -> Tensor:
    """The distance, the cosine or the inner product of every pair, (m, n)."""
    points, queries = points.double(), queries.double()
    if metric == "euclidean":
        return torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist")
    if metric == "haversine":
        north, east = ((points - queries[:, None]) / 2).sin().square().unbind(2)
        haversines = north + points[:, 0].cos() * queries[:, :1].cos() * east
        return 2 * haversines.clamp(0, 1).sqrt().asin()
    if metric == "cosine":
        points, queries = (x / x.norm(dim=1, keepdim=True) for x in (points, queries))
    return queries @ points.T


def search(
    points: Tensor, queries: Tensor, k: int, metric: str = "euclidean"
) -> tuple[Tensor, Tensor]:
    """The values and the indices of each query's k best points, (m, k)."""
    found, indices = values(points, queries, metric).sort(
        dim=1, descending=metric not in _DISTANCES, stable=True
    )
    return found[:, :k], indices[:, :k]


def radius_search(
    points: Tensor, queries: Tensor, radius: float, metric: str = "euclidean"
) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets, the values and the indices of each query's points within the radius."""
    found, indices = search(points, queries, len(points), metric)
    is_inside = found <= radius if metric in _DISTANCES else found >= radius
    offsets = torch.cat([indices.new_zeros(1), is_inside.sum(1).cumsum(0)])
    return offsets, found[is_inside], indices[is_inside]
