"""The most that a device can move and compute, as measured on it, and times that beat that."""

from collections.abc import Callable
from functools import cache, partial

import torch

from flashkernels.bench.measuring.processes import own_cores
from flashkernels.bench.measuring.timing import Stopwatch

# By the device: the bytes of a copy, which no cache holds, and the side of a product.
_SIZES = {"cuda": (1 << 29, 8192), "cpu": (1 << 28, 1536)}
_SMOKE_SIZES, _SMOKE_SECONDS = (1 << 22, 256), 0.1  # on a CPU whose methods get less time than this
# A read is faster than a copy, and writes can end in a cache, but neither by this much.
_BEYOND_A_COPY = 3
_CORE_GBPS = 640  # two loads of 64 bytes in each cycle, at 5 GHz


@cache
def measured(device: str, seconds_per_method: float) -> dict[str, float]:
    """The `ceiling_*` columns, each from the fastest of a few calls."""
    stopwatch = Stopwatch(device)
    is_smoke = device == "cpu" and seconds_per_method < _SMOKE_SECONDS
    size, side = _SMOKE_SIZES if is_smoke else _SIZES[device]

    def per_second(work: float, call: Callable[[], object]) -> float:
        return 1e3 * work / min(stopwatch.time(call, tuple).ms for _ in range(4))

    source, target = torch.ones(2, size // 4, device=device)
    found = {"ceiling_gbps": per_second(2 * size, partial(target.copy_, source)) / 1e9}
    del source, target
    types = {"ceiling_tflops": torch.float32, "ceiling_half_tflops": torch.float16}
    for name, dtype in list(types.items())[: 1 + (device == "cuda")]:
        x = torch.randn(side, side, generator=torch.Generator(device), device=device, dtype=dtype)
        found[name] = per_second(2 * side**3, partial(torch.mm, x, x.T)) / 1e12
    return found


def doubt(size: float, ms: float, device: str, copy_gbps: float) -> str | None:
    """A clause, if moving `size` bytes in this time is beyond the device.

    A GPU's cache is flushed before each sample. A CPU's is not, and can hold a small problem.
    """
    is_cached = device == "cpu" and size <= 2 * _SIZES["cpu"][0]
    most = _CORE_GBPS * len(own_cores()) if is_cached else _BEYOND_A_COPY * copy_gbps
    if size <= most * 1e6 * ms or not ms:
        return None
    return f"moves {size / ms / 1e6:,.0f} GB/s, which this device cannot"
