"""Launch a kernel twice on a stand-in GPU, and print what its driver was given each time."""

import json

import torch
import triton
import triton.language as tl

from flashkernels._runtime.launch import kernel
from tests import stand_in_gpu


@kernel(sizes="count", unaligned="source")
def double(source, unused, target, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at, at < count), at < count)


if __name__ == "__main__":
    loaded, launches = stand_in_gpu.install(90)
    compilations = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: compilations.append(not cache_hit)
    source, target = torch.ones(8), torch.ones(8)
    for _ in range(2):
        double.launch((3, 2), BLOCK=8, count=5, target=target, unused=None, source=source)

    def plain(launch):
        """Without the three arguments for profilers, and with addresses for tensors."""
        return [x.data_ptr() if torch.is_tensor(x) else x for x in launch[:6] + launch[9:]]

    report = {
        "launches": list(map(plain, launches)),
        "is_direct": [not any(map(torch.is_tensor, launch)) for launch in launches],
        "arguments": [source.data_ptr(), None, target.data_ptr(), 5, 8],
        "compilations": sum(compilations),
        "fuses": loaded[0].metadata.enable_fp_fusion,
    }
    print(json.dumps(report))
