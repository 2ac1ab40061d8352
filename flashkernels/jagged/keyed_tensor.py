"""Dense features side by side, by key."""

from __future__ import annotations  # so that help() shows the types by their short names

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from flashkernels._runtime.devices import Device
from flashkernels.jagged._rows import register
from flashkernels.jagged._torchrec import Traceable, constant_node

__all__ = ["KeyedTensor"]


class KeyedTensor(metaclass=Traceable):
    """One tensor that is cut by key along an axis, with TorchRec's names, arguments and results.

    Args:
        keys: The features' names.
        length_per_key: The size of each along `key_dim`.
        values: All of them, joined along `key_dim`.
        offset_per_key, index_per_key: TorchRec's caches. They are accepted, and derived anew.
    """

    __fx_create_arg__ = constant_node

    def __init__(
        self,
        keys: Sequence[str],
        length_per_key: Sequence[int],
        values: Tensor,
        key_dim: int = 1,
        offset_per_key: Sequence[int] | None = None,
        index_per_key: Mapping[str, int] | None = None,
    ) -> None:
        self._hold(keys, length_per_key, values, key_dim)
        if len(self._keys) != len(self._sizes):
            raise ValueError(
                f"there are {len(self._keys)} keys, but length_per_key has {len(self._sizes)}"
            )
        if self._keys and sum(self._sizes) != values.shape[key_dim]:
            raise ValueError(
                f"length_per_key adds up to {sum(self._sizes)}, "
                f"but values has {values.shape[key_dim]} along axis {key_dim}"
            )

    def _hold(self, keys: Sequence[str], sizes: Sequence[int], values: Any, key_dim: int) -> None:
        self._keys, self._sizes, self._key_dim = list(keys), list(sizes), key_dim
        self._values: Tensor = values
        self._offset_per_key: list[int] | None = None
        self._index_per_key: dict[str, int] | None = None

    @staticmethod
    def from_tensor_list(
        keys: Sequence[str], tensors: Sequence[Tensor], key_dim: int = 1, cat_dim: int = 1
    ) -> KeyedTensor:
        sizes = [tensor.shape[key_dim] for tensor in tensors]
        return KeyedTensor(keys, sizes, torch.cat(list(tensors), cat_dim), key_dim)

    @staticmethod
    def regroup(
        keyed_tensors: Sequence[KeyedTensor], groups: Sequence[Sequence[str]]
    ) -> list[Tensor]:
        """For each group of keys, their tensors joined in that order."""
        joined = _regrouped(keyed_tensors, groups)
        return [joined[index] for index in range(len(groups))]  # a list in a symbolic trace too

    @staticmethod
    def regroup_as_dict(
        keyed_tensors: Sequence[KeyedTensor], groups: Sequence[Sequence[str]], keys: Sequence[str]
    ) -> dict[str, Tensor]:
        """The same, with a name in `keys` for each group."""
        if len(keys) != len(groups):
            raise ValueError(f"there are {len(groups)} groups, but {len(keys)} keys for them")
        return dict(zip(keys, KeyedTensor.regroup(keyed_tensors, groups), strict=True))

    def to_torchrec(self) -> Any:
        """A `torchrec.KeyedTensor` that shares this tensor."""
        import torchrec

        return torchrec.KeyedTensor(self._keys, self._sizes, self._values, self._key_dim)

    def keys(self) -> list[str]:
        return self._keys

    def values(self) -> Tensor:
        return self._values

    def key_dim(self) -> int:
        return self._key_dim

    def device(self) -> torch.device:
        return self._values.device

    def size_in_bytes(self) -> int:
        return self._values.nbytes

    def length_per_key(self) -> list[int]:
        return self._sizes

    def offset_per_key(self) -> list[int]:
        """0, then where each key ends."""
        if self._offset_per_key is None:
            self._offset_per_key = [0, *accumulate(self._sizes)]
        return self._offset_per_key

    def _key_indices(self) -> dict[str, int]:
        """TorchRec's `regroup` calls this too."""
        if self._index_per_key is None:
            self._index_per_key = {key: index for index, key in enumerate(self._keys)}
        return self._index_per_key

    def __getitem__(self, key: str) -> Tensor:
        index = self._key_indices().get(key)
        if index is None:
            shared = [name for name in self._keys if name.startswith(f"{key}@")]
            raise KeyError(
                f"several tables look up {key!r}: use one of {shared}" if shared else key
            )
        return self._values.narrow(self._key_dim, self.offset_per_key()[index], self._sizes[index])

    def to_dict(self) -> dict[str, Tensor]:
        """A view for each key."""
        views = self._values.split_with_sizes(self._sizes, self._key_dim) if self._keys else ()
        return dict(zip(self._keys, views, strict=True))

    def to(self, device: Device, non_blocking: bool = False) -> KeyedTensor:
        values = self._values.to(torch.device(device), non_blocking=non_blocking)
        return KeyedTensor(self._keys, self._sizes, values, self._key_dim)

    def record_stream(self, stream: torch.Stream) -> None:
        """Keep the tensor's memory from reuse until the work now queued on `stream` is done."""
        self._values.record_stream(stream)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyedTensor, (self._keys, self._sizes, self._values, self._key_dim)

    def __repr__(self) -> str:
        shape = list(getattr(self._values, "shape", ()))  # a pytree may hold anything
        return f"<KeyedTensor: {len(self._keys)} keys, values {shape}>"

    def _leaves(self) -> dict[str, Tensor]:
        return {"values": self._values}

    def _context(self) -> tuple[Any, ...]:
        return tuple(self._keys), tuple(self._sizes), self._key_dim

    @staticmethod
    def _rebuilt(leaves: dict[str, Any], context: tuple[Any, ...]) -> KeyedTensor:
        (keys, sizes, key_dim), rebuilt = context, KeyedTensor.__new__(KeyedTensor)
        rebuilt._hold(keys, sizes, leaves["values"], key_dim)
        return rebuilt


register(KeyedTensor)


@torch.fx.wrap
def _regrouped(
    keyed_tensors: Sequence[KeyedTensor], groups: Sequence[Sequence[str]]
) -> list[Tensor]:
    tensors = {key: x for keyed in keyed_tensors for key, x in keyed.to_dict().items()}
    axis = keyed_tensors[0].key_dim()
    return [torch.cat([tensors[key] for key in group], axis) for group in groups]
