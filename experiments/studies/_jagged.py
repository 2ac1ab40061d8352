"""What the jagged studies share: fresh containers, and the exact check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import flashkernels
from flashkernels.bench import Challenge, Method, Unsupported

OURS, TORCHREC = "flashkernels", "TorchRec"


def check_sizes(keys: int, batch: int) -> None:
    if keys < 1 or batch < 1:
        raise ValueError("keys and batch must be 1 or more")


@dataclass(frozen=True)
class Task:
    """A batch as bare tensors, key after key, and what to do with it. See docs/bench.md."""

    operation: str
    keys: list[str]
    values: Tensor
    weights: Tensor | None
    lengths: Tensor
    length_per_key: list[int]
    stride_per_key_per_rank: list[list[int]] | None
    argument: Any  # the keys to read, the new order, the padded width, or the table or tables


def on_fresh_containers(name: str, arguments: dict[str, Any], use: Callable[[Any], Any]) -> Method:
    """`use` on a synced container that no call has seen, since both kinds keep their results."""

    @cache
    def kind() -> Any:
        library = import_module("torchrec") if name.startswith(TORCHREC) else flashkernels
        return library.KeyedJaggedTensor

    def call(container: Any) -> Any:
        try:
            return use(container)
        except NotImplementedError as error:
            if name.startswith(TORCHREC) and "fbgemm" in str(error):
                raise Unsupported("this needs fbgemm's build for CUDA") from None
            raise

    return Method(name, call, ours=name.startswith(OURS), fresh=lambda: kind()(**arguments).sync())


def challenge(task: Task, expected: Callable[[], Sequence[Tensor]]) -> Challenge:
    """For a function that returns a list of tensors."""

    def assess(found: Sequence[Tensor]) -> dict[str, float]:
        right = expected()
        shapes, wanted = ([tuple(x.shape) for x in tensors] for tensors in (found, right))
        if shapes != wanted:
            raise ValueError(f"its tensors' shapes begin {shapes[:4]}, and not {wanted[:4]}")
        return errors([torch.as_tensor(x).to(task.values.device) for x in found], right)

    return Challenge(task, assess)


def errors(found: Sequence[Tensor], expected: Sequence[Tensor]) -> dict[str, float]:
    wrong = [not torch.equal(x, y) for x, y in zip(found, expected, strict=True)]
    share = sum(wrong) / max(len(wrong), 1)
    return {"error_share": share, "error_contract": torch.inf if share else 0.0}
