"""The arguments of the keyed container that joins several others."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from flashkernels.jagged._rows import Rows

if TYPE_CHECKING:
    from flashkernels.jagged.keyed import KeyedJaggedTensor


def of_entries(entries: Mapping[str, Rows]) -> dict[str, Any]:
    parts = list(entries.values())
    strides = [part.lengths().shape[0] for part in parts]
    return _tensors(parts) | {
        "keys": list(entries),
        "stride_per_key_per_rank": [[size] for size in strides] if len(set(strides)) > 1 else None,
        "length_per_key": [part.values().shape[0] for part in parts],
    }


def of_containers(containers: Sequence["KeyedJaggedTensor"]) -> dict[str, Any]:
    parts = [part for part in containers if part.keys()] or containers
    keys = [part.keys() for part in parts]
    arguments = _tensors(parts) | {"keys": [key for own in keys for key in own]}
    if _all_or_none("variable strides", [part.variable_stride_per_key() for part in parts]):
        per_rank = [ranks for part in parts for ranks in part.stride_per_key_per_rank()]
        arguments["stride_per_key_per_rank"] = per_rank
    elif len(strides := {part.stride() for part in parts}) > 1:
        raise ValueError(f"cannot join containers whose strides differ: {sorted(strides)}")
    if _all_or_none("inverse indices", [x.inverse_indices_or_none() is not None for x in parts]):
        names, indices = zip(*[part.inverse_indices() for part in parts], strict=True)
        arguments["inverse_indices"] = ([name for own in names for name in own], torch.cat(indices))
    if all(part.length_per_key_or_none() is not None for part in parts):
        arguments["length_per_key"] = [size for part in parts for size in part.length_per_key()]
    return arguments


def _tensors(parts: Sequence[Rows]) -> dict[str, Any]:
    if not parts:
        raise ValueError("there is nothing to join: use KeyedJaggedTensor.empty()")
    weighted = _all_or_none("weights", [part.weights_or_none() is not None for part in parts])
    return {
        "values": _joined([part.values() for part in parts]),
        "weights": _joined([part.weights() for part in parts]) if weighted else None,
        "lengths": _joined([part.lengths() for part in parts]),
    }


def _joined(tensors: list[Tensor]) -> Tensor:
    """An empty tensor has no say in the type, since its own may be only a default."""
    return torch.cat([tensor for tensor in tensors if tensor.shape[0]] or tensors)


def _all_or_none(feature: str, flags: list[bool]) -> bool:
    if any(flags) and not all(flags):
        raise ValueError(f"cannot join containers with {feature} and containers without")
    return all(flags)
