"""Embedding bags with a float32 table for each key: the forward pass, and training steps."""

from functools import partial

import torch

from experiments.studies import embedding_bags
from experiments.studies._bag_training import JOINED
from experiments.studies._everyday.kind import Kind, keeping
from experiments.studies._jagged import TORCHREC
from flashkernels.bench import Case

_IDS, _SKEW = 5, 2 / 3  # the mean in a bag, and the power of their law


def bags(task: str, seed: int, device: torch.device, **sizes: int) -> Case:
    point = embedding_bags.Point(task, "generated", _SKEW, ids=_IDS, **sizes)
    # TorchRec's module launches kernels for each key, which puts it far behind on a GPU.
    others = ["fbgemm"] + [TORCHREC] * (task == "forward") if device.type == "cpu" else []
    return keeping(embedding_bags.case(point, seed, device), JOINED, *others)


_SMALL = {"keys": 4, "batch": 128, "rows": 1000, "width": 16}
_FEW_KEYS = {"keys": 26, "batch": 2048, "rows": 1_000_000, "width": 64}
_MANY_KEYS = {"keys": 300, "batch": 1024, "rows": 20_000, "width": 32}
_TASKS = ("forward", "sgd", "adagrad")
KINDS = {
    f"bags_{task}": Kind(partial(bags, task), _FEW_KEYS, _SMALL, {"rows": 100_000, "width": 32})
    for task in _TASKS
} | {
    f"many_bags_{task}": Kind(partial(bags, task), _MANY_KEYS, on_cpu={"batch": 128, "rows": 5000})
    for task in _TASKS
}
