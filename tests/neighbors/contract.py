"""The contract, as assertions against `neighbors.reference`."""

import torch

from flashkernels.neighbors import Index, reference

METRICS = ["euclidean", "cosine", "inner_product"]


def assert_contract(found, points, queries, k, metric, allowed=None):
    values, indices = (x.cpu() for x in found)
    assert indices.dtype == torch.int64
    assert indices.shape == values.shape == (len(queries), k)
    assert (indices.sort().values.diff() > 0).all()
    exact = reference.values(points, queries, metric)
    chosen, is_distance = exact.gather(1, indices), metric == "euclidean"
    if allowed is not None:
        assert allowed[indices].all()
        exact = exact[:, allowed]
    scale = chosen if is_distance else torch.ones_like(chosen)
    if metric == "inner_product":
        scale = queries.double().norm(dim=1, keepdim=True) * points.double().norm(dim=1)[indices]
    best = exact.topk(k, largest=not is_distance).values
    assert ((chosen - best).abs() <= 1e-12 * scale).all()
    rounding = torch.finfo(values.dtype).eps * chosen.abs()
    assert ((values - chosen).abs() <= rounding + 1e-13 * scale).all()


def checked_search(points, queries, device, k, metric, allowed=None):
    found = Index(points.to(device), metric).search(queries.to(device), k, allowed)
    assert_contract(found, points, queries, k, metric, allowed)
    return found
