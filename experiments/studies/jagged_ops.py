"""`permute`, `to_padded_dense` and an `EmbeddingBagCollection`, beside TorchRec and plain torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import jagged as plain
from experiments.data.features import IDS, LONGEST, features
from experiments.studies import _jagged
from experiments.studies._jagged import OURS, TORCHREC
from flashkernels import JaggedTensor, KeyedJaggedTensor
from flashkernels.bench import Call, Case, Method, Unsupported

_DIMENSION = 16
# An operation's use of either container, and its form in plain torch, which both give a list of
# tensors; and its argument.
_Forms = tuple[Callable[[Any], list[Tensor]], Call, Any]


def _permute(arguments: dict[str, Any]) -> _Forms:
    order = torch.randperm(len(arguments["keys"]), generator=torch.Generator()).tolist()

    def use(container: Any) -> list[Tensor]:
        permuted = container.permute(order)
        return [permuted.lengths(), permuted.values(), permuted.weights()]

    return use, partial(plain.permute, arguments, order), order


def _padded(arguments: dict[str, Any]) -> _Forms:
    """All keys' rows as one jagged tensor, whose offsets are known."""
    values = arguments["values"]
    offsets = JaggedTensor(values, lengths=arguments["lengths"]).offsets()
    ours = JaggedTensor(values, offsets=offsets)
    theirs = cache(ours.to_torchrec)

    def use(container: Any) -> list[Tensor]:
        rows = ours if isinstance(container, KeyedJaggedTensor) else theirs()
        return [rows.to_padded_dense(LONGEST)]

    return use, lambda: [plain.padded(values, offsets, LONGEST)], LONGEST


def _pooled(arguments: dict[str, Any]) -> _Forms:
    """TorchRec's module, given either container. Multiples of 1/8 make every sum exact."""
    device = arguments["values"].device
    arguments["weights"].mul_(8).floor_().div_(8)
    table = torch.randint(8, (IDS, _DIMENSION), generator=torch.Generator()).float().to(device)

    @cache
    def module() -> Any:
        try:
            from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
        except ModuleNotFoundError:
            raise Unsupported("the module is TorchRec's, which is not installed") from None
        config = EmbeddingBagConfig(IDS, _DIMENSION, "table", feature_names=arguments["keys"])
        bags = EmbeddingBagCollection([config], is_weighted=True, device=device)
        bags.requires_grad_(False).embedding_bags["table"].weight.copy_(table)
        return bags

    def use(container: Any) -> list[Tensor]:
        return [module()(container).values()]

    return use, lambda: [plain.pooled(arguments, table)], table


_OPERATIONS = {"permute": _permute, "to_padded_dense": _padded, "embedding_bags": _pooled}


@dataclass
class Point:
    operation: str
    keys: int
    batch: int

    def __post_init__(self) -> None:
        _jagged.check_sizes(self.keys, self.batch)
        if self.operation not in _OPERATIONS:
            raise ValueError(f"operation must be one of {', '.join(_OPERATIONS)}")


def case(point: Point, seed: int, device: torch.device) -> Case:
    arguments = features(point.keys, point.batch, True, False, seed, device)
    use, in_torch, argument = _OPERATIONS[point.operation](arguments)
    methods = {name: _jagged.on_fresh_containers(name, arguments, use) for name in (OURS, TORCHREC)}
    methods["torch"] = Method("torch", in_torch)
    expected = in_torch()

    def assess(name: str, output: Any) -> dict[str, float]:
        """Plain torch is the reference here, so it has no error of its own."""
        return {} if name == "torch" else _jagged.errors(output, expected)

    count = len(arguments["values"])
    size = 12 * count + sum(x.nbytes for x in expected)
    task = _jagged.Task(point.operation, **arguments, argument=argument)
    challenge = _jagged.challenge(task, lambda: expected)
    return Case(list(methods.values()), assess, count, size, challenge=challenge)
