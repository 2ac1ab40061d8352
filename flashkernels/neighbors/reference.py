"""The definitions, in float64 with the whole matrix of pairs: for checking, not for speed."""

import torch
from torch import Tensor

__all__ = ["search", "values"]


def values(points: Tensor, queries: Tensor, metric: str = "euclidean") -> Tensor:
    """The distance, the cosine or the inner product of every pair, (m, n)."""
    points, queries = points.double(), queries.double()
    if metric == "euclidean":
        return torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist")
    if metric == "cosine":
        points, queries = (x / x.norm(dim=1, keepdim=True) for x in (points, queries))
    return queries @ points.T


def search(
    points: Tensor, queries: Tensor, k: int, metric: str = "euclidean"
) -> tuple[Tensor, Tensor]:
    """The values and the indices of each query's k best points, (m, k)."""
    found, indices = values(points, queries, metric).sort(
        dim=1, descending=metric != "euclidean", stable=True
    )
    return found[:, :k], indices[:, :k]
