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
    scores, scales = (-exact, exact) if metric == "euclidean" else (exact, torch.ones_like(exact))
    if metric == "inner_product":
        scales = queries.double().norm(dim=1, keepdim=True) * points.double().norm(dim=1)
    chosen, scale = exact.gather(1, indices), scales.gather(1, indices)

    # No point beats one that comes before it by more than 1e-12 of the two's mean scale.
    least, most = scores - 0.5e-12 * scales, scores + 0.5e-12 * scales
    left_out = least.scatter(1, indices, -torch.inf)
    if allowed is not None:
        assert allowed[indices].all()
        left_out = left_out[:, allowed]
    in_order = torch.cat([least.gather(1, indices), left_out.amax(1, keepdim=True)], 1)
    assert (in_order[:, 1:] <= most.gather(1, indices).cummin(1).values).all()

    limits = torch.finfo(values.dtype)
    rounding = limits.eps * chosen.abs().clamp(min=limits.tiny)
    assert ((values - chosen).abs() <= rounding + 1e-13 * scale).all()


def checked_search(points, queries, device, k, metric, allowed=None):
    found = Index(points.to(device), metric).search(queries.to(device), k, allowed)
    assert_contract(found, points, queries, k, metric, allowed)
    return found
