"""Run under `torchrun`: every rank compares the group's answers with those for the whole data."""

import pickle
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from flashkernels import kde, neighbors


def shard(rows, group):
    """Uneven, and with three ranks the second is empty."""
    cuts = {1: [], 3: [7, 7]}[group.size()]
    return rows.tensor_split(cuts)[group.rank()]


def densities(group, device):
    data, queries, weights = (
        torch.rand(60, 2, device=device),
        torch.rand(9, 2, device=device),
        torch.rand(60, device=device) ** 9,
    )
    queries[0] = 50
    own, own_weights = shard(data, group), shard(weights, group)
    found = kde.log_density(own, queries, 0.1, group=group)
    torch.testing.assert_close(
        found, kde.reference.log_density(data, queries, 0.1).float(), atol=1e-3, rtol=1e-5
    )
    for options in ({"laplace": True}, {"kernel": "tophat", "bounds": (0, 1)}):
        options |= {"precision": "float64"}
        found = kde.density(own, queries, 0.1, weights=own_weights, group=group, **options)
        torch.testing.assert_close(
            found, kde.density(data, queries, 0.1, weights=weights, **options)
        )

    counts = (100 * data).short()
    moved = kde.debias(shard(counts, group), 9, group=group)
    torch.testing.assert_close(moved, shard(kde.debias(counts, 9), group), atol=1e-3, rtol=0)

    weights[:7] = 0
    for h, w in [(0.1, None), (torch.tensor([[0.02, 0.01], [0.01, 0.03]]), weights)]:
        own_weights = None if w is None else shard(w, group)
        moved = kde.debias(own, h, weights=own_weights, score_bandwidth=0.2, group=group)
        expected = shard(kde.reference.debias(data, h, w, 0.2), group)
        torch.testing.assert_close(moved, expected.float(), atol=1e-5, rtol=0)


def searches(group, device):
    points, queries = (
        torch.randint(1, 4, (60, 3)).float().to(device),
        torch.randn(9, 3, device=device),
    )
    allowed = torch.rand(60) < 0.7
    for metric in ("euclidean", "inner_product"):
        whole = neighbors.Index(points, metric)
        index = neighbors.Index(shard(points[:30], group), metric, group=group)
        index.add(shard(points[30:], group))
        own = torch.cat([shard(half, group) for half in allowed.chunk(2)])
        assert len(index) == 60
        torch.testing.assert_close(index.search(queries, 60), whole.search(queries, 60))
        torch.testing.assert_close(index.search(queries, 5, own), whole.search(queries, 5, allowed))
    with pytest.raises(ValueError, match="cannot be pickled"):
        pickle.dumps(index)


def faults(group, device):
    """Each is on the last rank alone, and the group goes on working after it."""
    x, is_last = torch.rand(5, 2, device=device), group.rank() == group.size() - 1
    bad, index = x / 0 if is_last else x, neighbors.Index(x, group=group)
    calls = [
        (lambda: kde.log_density(bad, x, 1, group=group), "data contains infinity"),
        (lambda: kde.density(x, bad, 1, group=group), "queries contains infinity"),
        (lambda: kde.debias(bad, 1, group=group), "data contains infinity"),
        (lambda: kde.debias(x + is_last, 1, bounds=(0, 1), group=group), "outside the bounds"),
        (lambda: kde.debias(x[:0], 1, group=group), "empty, or has no weight, on every rank"),
        (lambda: kde.density(x, x, "scott" if is_last else 1, group=group), "not as a rule"),
        (lambda: neighbors.Index(bad, group=group), "contains infinity"),
        (lambda: index.add(bad), "contains infinity"),
        (lambda: index.search(bad, 1), "contains infinity"),
        (lambda: index.search(x, 16), "all ranks have only"),
    ]
    if group.size() > 1:
        calls += [
            (lambda: kde.density(x, x + is_last, 1, group=group), "the same queries"),
            (lambda: kde.debias(x, 1 + is_last, group=group), "the same bandwidth"),
            (lambda: kde.debias(x[:, is_last:], 1, group=group), "columns of data"),
            (lambda: index.search(x, 1 + is_last), "the same k"),
        ]
    for call, message in calls:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotImplementedError, match="no gradients"):
        kde.debias(x.clone().requires_grad_(is_last), 1, group=group)
    assert len(index) == 5 * group.size()


if __name__ == "__main__":
    dist.init_process_group(sys.argv[1], timeout=timedelta(seconds=200))
    torch.manual_seed(0)
    for part in (densities, searches, faults):
        part(dist.group.WORLD, "cuda" if sys.argv[1] == "nccl" else "cpu")
    print("agrees", flush=True)
    dist.destroy_process_group()
