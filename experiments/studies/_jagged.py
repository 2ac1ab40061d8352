"""What the jagged studies share: fresh containers, the exact check, and the count of launches."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import flashkernels
from experiments.harness.study import Call, Method, Unsupported
from experiments.harness.timing import MOST_SAMPLES

OURS, TORCHREC = "flashkernels", "TorchRec"


def check_sizes(keys: int, batch: int) -> None:
    if keys < 1 or batch < 1:
        raise ValueError("keys and batch must be 1 or more")


def on_fresh_containers(name: str, arguments: dict[str, Any], use: Callable[[Any], Any]) -> Method:
    """`use` on a synced container that no call has seen, since both kinds keep what they compute.

    The first call makes enough of them for every sample and the call that primes it.
    """
    unused: list[Any] = []

    def call() -> Any:
        if not unused:
            library = import_module("torchrec") if name.startswith(TORCHREC) else flashkernels
            kind = library.KeyedJaggedTensor
            unused.extend(kind(**arguments).sync() for _ in range(2 * MOST_SAMPLES + 8))
        container = unused.pop()
        try:
            return container, use(container)  # so that neither is freed before the clock stops
        except NotImplementedError as error:
            if name.startswith(TORCHREC) and "fbgemm" in str(error):
                raise Unsupported("this needs fbgemm's build for CUDA") from None
            raise

    return Method(name, call, ours=name.startswith(OURS))


def errors(found: Sequence[Tensor], expected: Sequence[Tensor]) -> dict[str, float]:
    wrong = [not torch.equal(x, y) for x, y in zip(found, expected, strict=True)]
    share = sum(wrong) / len(wrong)
    return {"error_share": share, "error_contract": torch.inf if share else 0.0}


def launches(call: Call, device: torch.device) -> dict[str, float]:
    """The kernels that one more call runs on a GPU, copies aside."""
    if device.type != "cuda":
        return {}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    names = [event.name for event in profile.events() or () if event.device_type.name == "CUDA"]
    return {
        "metric_launches": sum(not name.startswith(("Memcpy", "Memset", "##")) for name in names)
    }
