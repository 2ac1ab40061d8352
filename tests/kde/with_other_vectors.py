"""Check the CPU's sweep with the vectors of AVX2 if this processor has AVX-512, and vice versa."""

import torch

from flashkernels._runtime import simd

if __name__ == "__main__":
    simd.VECTOR_BYTES = {64: 256, 256: 64}[simd.VECTOR_BYTES]  # before any kernel reads it

    from flashkernels._pairs.sums.problem import Tuning
    from flashkernels.kde import _inputs
    from tests.kde.contract import check_kernel

    data = 5 * torch.randn(700, 2, generator=torch.Generator().manual_seed(0))
    for schedule in ("all_pairs", "near_tiles"):
        _inputs._TUNINGS["auto"] = Tuning(schedule=schedule)
        for kernel in ("gaussian", "epanechnikov"):
            for precision in ("float32", "float64"):
                check_kernel(data, data[:300] + 0.1, 1.0, kernel, precision)
    print("within the contract")
