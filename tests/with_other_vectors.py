"""Check the CPU's sweep and searches with AVX2's vectors if it has AVX-512, and vice versa."""

from itertools import product

import torch

from flashkernels._runtime import simd

if __name__ == "__main__":
    simd.VECTOR_BYTES = {64: 256, 256: 64}[simd.VECTOR_BYTES]  # before any kernel reads it

    from flashkernels._pairs.search import plan
    from flashkernels._pairs.sums.plan import forced
    from tests.kde.contract import check_kernel
    from tests.neighbors.contract import checked_search

    data = 5 * torch.randn(700, 2, generator=torch.Generator().manual_seed(0))
    for schedule, kernel, precision in product(
        ("all_pairs", "tree"), ("gaussian", "epanechnikov"), ("float32", "float64")
    ):
        with forced(schedule=schedule):
            check_kernel(data, data[:300] + 0.1, 1.0, kernel, precision)
    with forced(arithmetic="local float32"):
        check_kernel(data, data[:300] + 0.1, 1.0, "gaussian", "float32")
    for search, k in product(("shortlist", "tree"), (1, 5, 100)):
        with plan.forced(search):
            checked_search(data, data[:100] + 0.1, "cpu", k, "euclidean")
    print("within the contract")
