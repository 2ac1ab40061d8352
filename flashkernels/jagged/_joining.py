"""The arguments of the keyed container that joins several others."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor


class _Rows(Protocol):
    """What joining reads of either container."""

    def values(self) -> Tensor: ...
    def lengths(self) -> Tensor: ...
    def weights(self) -> Tensor: ...
    def weights_or_none(self) -> Tensor | None: ...


class _Keyed(_Rows, Protocol):
    def keys(self) -> list[str]: ...
    def stride(self) -> int: ...
    def stride_per_key_per_rank(self) -> list[list[int]]: ...
    def variable_stride_per_key(self) -> bool: ...
    def length_per_key(self) -> list[int]: ...
    def length_per_key_or_none(self) -> list[int] | None: ...
    def inverse_indices(self) -> tuple[list[str], Tensor]: ...
    def inverse_indices_or_none(self) -> tuple[list[str], Tensor] | None: ...


def of_entries(entries: Mapping[str, _Rows]) -> dict[str, Any]:
    parts = list(entries.values())
    strides = [part.lengths().shape[0] for part in parts]
    return _tensors(parts) | {
        "keys": list(entries),
        "stride_per_key_per_rank": [[size] for size in strides] if len(set(strides)) > 1 else None,
        "length_per_key": [part.values().shape[0] for part in parts],
    }


def of_containers(containers: Sequence[_Keyed]) -> dict[str, Any]:
    parts = [part for part in containers if part.keys()] or containers
    keys = [part.keys() for part in parts]
    arguments = _tensors(parts) | {"keys": [key for own in keys for key in own]}
    _require_unshared(keys)
    if any(part.variable_stride_per_key() for part in parts):
        arguments["stride_per_key_per_rank"] = _variable_strides(parts)
    elif len(strides := {part.stride() for part in parts}) > 1:
        raise ValueError(f"cannot join containers whose strides differ: {sorted(strides)}")
    else:
        arguments["stride"] = parts[0].stride()  # with no keys, the lengths do not tell it
    if _all_or_none("inverse indices", [x.inverse_indices_or_none() is not None for x in parts]):
        names, indices = zip(*[part.inverse_indices() for part in parts], strict=True)
        arguments["inverse_indices"] = ([name for own in names for name in own], torch.cat(indices))
    if all(part.length_per_key_or_none() is not None for part in parts):
        arguments["length_per_key"] = [size for part in parts for size in part.length_per_key()]
    return arguments


def _require_unshared(keys: list[list[str]]) -> None:
    seen: set[str] = set()
    for own in keys:
        if shared := seen.intersection(own):
            raise ValueError(f"cannot join containers that share the key {min(shared)!r}")
        seen.update(own)


def _variable_strides(parts: Sequence[_Keyed]) -> list[list[int]]:
    """A fixed stride counts as that of one rank."""
    per_rank = [
        ranks
        for part in parts
        for ranks in part.stride_per_key_per_rank() or [[part.stride()]] * len(part.keys())
    ]
    is_mixed = not all(part.variable_stride_per_key() for part in parts)
    if is_mixed and any(len(ranks) != 1 for ranks in per_rank):
        raise ValueError("cannot join a fixed stride and variable strides for several ranks")
    return per_rank


def _tensors(parts: Sequence[_Rows]) -> dict[str, Any]:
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
