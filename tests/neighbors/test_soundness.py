"""Every row keeps the contract, on inputs that are drawn to break a bound."""

import numpy as np
import pytest
import torch

from flashkernels._pairs.search import plan
from flashkernels._runtime import devices
from flashkernels.neighbors import Index
from tests import hostile
from tests.conftest import is_interpreted
from tests.neighbors.contract import METRICS, assert_contract

# Few, since each compiles on a GPU.
WIDTHS = {"shortlist": [1, 20], "8-bit shortlist": [130, 130], "tree": [1, 20]}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("search", ["shortlist", "8-bit shortlist", "tree"])
def test_each_search(request, device, search, metric):
    if search == "8-bit shortlist" and not devices.uses_triton(torch.device(device)):
        pytest.skip("only a GPU has the 8-bit screen")
    is_slow, widths = is_interpreted(request), WIDTHS[search]
    for seed in hostile.seeds(4 if is_slow else 60):
        rng = np.random.default_rng(seed)
        n, m = (int(rng.integers(20, 600)), 4) if is_slow else (int(rng.integers(20, 3000)), 40)
        points, queries, *_ = hostile.draw(seed, n, m, widths[seed % 4 > 0])
        if metric == "cosine":
            points, queries = (x.where(x.any(1, keepdim=True), 1) for x in (points, queries))
        if metric == "inner_product":  # whose values float32 may not hold
            queries = queries.double()
        allowed = torch.from_numpy(rng.random(n) < rng.random()) if rng.random() < 0.4 else None
        if allowed is not None:
            allowed[rng.integers(n)] = True
        k = min(int(rng.choice([1, 2, 10, 100])), n if allowed is None else int(allowed.sum()))

        # Each addition that is small beside the last is searched apart, about a centre of its own.
        first, *others = points.to(device).tensor_split([n - n // 6, n - 1][: rng.integers(3)])
        index = Index(first, metric)
        for part in others:
            index.add(part)
        with plan.forced(search):
            found = index.search(queries.to(device), k, allowed)
        try:
            assert_contract(found, points, queries, k, metric, allowed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        hostile.count(f"{metric} {search}, {request.node.callspec.params['device']}", m, m)
