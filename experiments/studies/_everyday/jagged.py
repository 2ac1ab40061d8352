"""Keyed jagged tensors. Each call gets a container that no call has seen."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import jagged as plain
from experiments.data.features import LONGEST, features
from experiments.studies import _jagged, to_dict_offsets
from experiments.studies._everyday.kind import OURS, Kind, against, exactly, keeping
from experiments.studies._jagged import TORCHREC
from flashkernels import jagged
from flashkernels.bench import Case, Method


def _on_containers(arguments: dict[str, Any], use: Callable[[Any], Any]) -> list[Method]:
    return [_jagged.on_fresh_containers(name, arguments, use) for name in (OURS, TORCHREC)]


def to_dict(seed: int, device: torch.device, keys: int, batch: int) -> Case:
    """And the reading of every key's values, lengths and offsets."""
    point = to_dict_offsets.Point("all", "fixed", False, batch, keys)
    return keeping(to_dict_offsets.case(point, seed, device), TORCHREC, f"{TORCHREC}, no offsets")


def permute(seed: int, device: torch.device, keys: int, batch: int) -> Case:
    arguments = features(keys, batch, True, False, seed, device)
    order = torch.randperm(keys, generator=torch.Generator().manual_seed(seed)).tolist()
    sizes = {"lengths": [batch] * keys} | dict.fromkeys(
        ("values", "weights"), arguments["length_per_key"]
    )
    expected = [jagged.reference.gather_segments(arguments[x], sizes[x], order) for x in sizes]

    def use(container: Any) -> list[Tensor]:
        permuted = container.permute(order)
        return [getattr(permuted, name)() for name in sizes]

    ours, torchrec = _on_containers(arguments, use)
    peers = [torchrec, Method("torch", partial(plain.permute, arguments, order))]
    return against(ours, peers, lambda found: _jagged.errors(found, expected))


def pad_a_key(seed: int, device: torch.device, keys: int, batch: int) -> Case:
    """`container[key].to_padded_dense(width)`, for the last key."""
    arguments = features(keys, batch, False, False, seed, device)
    first = sum(arguments["length_per_key"][:-1])

    def padded(pad: Callable[..., Tensor]) -> Tensor:
        offsets = jagged.reference.offsets(arguments["lengths"][-batch:], torch.int64)
        return pad(arguments["values"][first:], offsets, LONGEST)

    key, expected = arguments["keys"][-1], padded(partial(jagged.reference.padded, padding=0))
    ours, torchrec = _on_containers(arguments, lambda x: x[key].to_padded_dense(LONGEST))
    peers = [torchrec, Method("torch", partial(padded, plain.padded))]
    return against(ours, peers, partial(exactly, expected=expected))


def regroup(seed: int, device: torch.device, keys: int, batch: int, width: int) -> Case:
    """Two modules' pooled rows, whose keys go to two groups by turns."""
    generator = torch.Generator(device).manual_seed(seed)
    pooled = torch.randn(2, batch, keys * width, generator=generator, device=device)
    names = [[f"{module}{key}" for key in range(keys)] for module in "ab"]
    groups = [(names[0] + names[1])[first::2] for first in (0, 1)]
    by_key = pooled.transpose(0, 1).reshape(batch, 2 * keys, width)
    expected = [by_key[:, first::2].flatten(1) for first in (0, 1)]

    def method(name: str, library: str) -> Method:
        def fresh() -> list[Any]:
            kind = import_module(library).KeyedTensor
            return [kind(own, [width] * keys, x) for own, x in zip(names, pooled, strict=True)]

        return Method(name, lambda x: x[0].regroup(x, groups), ours=name == OURS, fresh=fresh)

    def in_torch() -> list[Tensor]:
        parts = [part for x in pooled for part in x.split(width, 1)]
        return [torch.cat(parts[first::2], 1) for first in (0, 1)]

    peers = [Method("torch", in_torch)]
    peers += [method(TORCHREC, "torchrec")] * (device.type == "cpu")  # a GPU needs fbgemm's build
    ours = method(OURS, "flashkernels.jagged")
    return against(ours, peers, lambda found: _jagged.errors(found, expected))


KINDS = {
    "to_dict": Kind(to_dict, {"keys": 300, "batch": 1024}, {"keys": 4, "batch": 128}),
    "permute": Kind(permute, {"keys": 26, "batch": 2048}),
    "pad_a_key": Kind(pad_a_key, {"keys": 26, "batch": 2048}),
    "regroup": Kind(regroup, {"keys": 26, "batch": 2048, "width": 64}),
}
