"""A batch of sparse features."""

from __future__ import annotations  # so that help() shows the types by their short names

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, repeat
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from flashkernels._runtime.devices import Device
from flashkernels._runtime.options import whole_number
from flashkernels.jagged import _joining, _ops, _torchrec
from flashkernels.jagged._entries import Entry, Split
from flashkernels.jagged._keyed_rows import Inverse, KeyedRows
from flashkernels.jagged._layout import Layout, checked_layout
from flashkernels.jagged._rows import Rows, register, whole_numbers
from flashkernels.jagged.tensor import JaggedTensor

__all__ = ["KeyedJaggedTensor"]

_PerRank = Sequence[Sequence[int]] | Tensor


class KeyedJaggedTensor(KeyedRows):
    """The rows of several keys, key after key, with TorchRec's names, arguments and results.

    Shapes are checked here, with no wait for the device. `validate()` checks the contents.

    Args:
        keys: The features' names.
        values, weights, lengths, offsets: As for `JaggedTensor`, over all keys' rows.
        stride: The batch size: each key's number of rows.
        stride_per_key_per_rank: For variable strides, numbers for each key that add up to its rows.
        length_per_key: Each key's number of values, if known. Then nothing need wait for it.
        inverse_indices: Keys, and for each a row that maps the whole batch to its own rows.
        stride_per_key, lengths_offset_per_key, offset_per_key, index_per_key, jt_dict: TorchRec's
            caches. They are accepted, and derived anew.
    """

    def __init__(
        self,
        keys: Sequence[str],
        values: Tensor,
        weights: Tensor | None = None,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
        stride: int | None = None,
        stride_per_key_per_rank: _PerRank | None = None,
        stride_per_key: Sequence[int] | None = None,
        length_per_key: Sequence[int] | None = None,
        lengths_offset_per_key: Sequence[int] | None = None,
        offset_per_key: Sequence[int] | None = None,
        index_per_key: Mapping[str, int] | None = None,
        jt_dict: Mapping[str, Any] | None = None,
        inverse_indices: Inverse | None = None,
    ) -> None:
        super().__init__(values, weights, lengths, offsets)
        batch = None
        if inverse_indices is not None:
            names, indices = inverse_indices = (list(inverse_indices[0]), inverse_indices[1])
            if not isinstance(indices, Tensor) or (
                indices.numel() and indices.shape[:-1] != (len(names),)
            ):
                raise ValueError(
                    f"inverse_indices must have a row for each of its {len(names)} keys"
                )
            batch = indices.shape[-1] if indices.numel() else None
        layout = checked_layout(keys, self._row_count(), stride, stride_per_key_per_rank, batch)
        if length_per_key is not None and len(length_per_key) != len(layout.keys):
            raise ValueError(
                f"there are {len(layout.keys)} keys, but length_per_key has {len(length_per_key)}"
            )
        self._arrange(layout, inverse_indices, length_per_key)

    @staticmethod
    def from_lengths_sync(
        keys: Sequence[str],
        values: Tensor,
        lengths: Tensor,
        weights: Tensor | None = None,
        stride: int | None = None,
        stride_per_key_per_rank: _PerRank | None = None,
        inverse_indices: Inverse | None = None,
    ) -> KeyedJaggedTensor:
        arguments = (values, weights, lengths, None, stride, stride_per_key_per_rank)
        return KeyedJaggedTensor(keys, *arguments, inverse_indices=inverse_indices).sync()

    @staticmethod
    def from_offsets_sync(
        keys: Sequence[str],
        values: Tensor,
        offsets: Tensor,
        weights: Tensor | None = None,
        stride: int | None = None,
        stride_per_key_per_rank: _PerRank | None = None,
        inverse_indices: Inverse | None = None,
    ) -> KeyedJaggedTensor:
        arguments = (values, weights, None, offsets, stride, stride_per_key_per_rank)
        return KeyedJaggedTensor(keys, *arguments, inverse_indices=inverse_indices).sync()

    @staticmethod
    def from_jt_dict(jt_dict: Mapping[str, JaggedTensor]) -> KeyedJaggedTensor:
        """Synced, with no wait. The strides are variable if the entries' numbers of rows differ."""
        return _from_jt_dict(jt_dict)

    @staticmethod
    def concat(kjt_list: Sequence[KeyedJaggedTensor]) -> KeyedJaggedTensor:
        """The keys of all. They may share no key, and need one stride unless any has variable."""
        return _concat(kjt_list)

    @staticmethod
    def empty(
        is_weighted: bool = False,
        device: Device | None = None,
        values_dtype: torch.dtype | None = None,
        weights_dtype: torch.dtype | None = None,
        lengths_dtype: torch.dtype = torch.int32,
    ) -> KeyedJaggedTensor:
        """No keys."""
        rows = JaggedTensor.empty(is_weighted, device, values_dtype, weights_dtype, lengths_dtype)
        return KeyedJaggedTensor([], rows.values(), rows.weights_or_none(), rows.lengths())

    @staticmethod
    def empty_like(kjt: KeyedJaggedTensor, device: Device | None = None) -> KeyedJaggedTensor:
        """No keys, with the same types and strides. With a `device`, room there for `copy_`."""
        return _empty_like(kjt, device)

    @staticmethod
    def from_torchrec(keyed: Any) -> KeyedJaggedTensor:
        """Shares the tensors of a `torchrec.KeyedJaggedTensor`."""
        return _from_torchrec(keyed)

    def to_torchrec(self) -> Any:
        """A `torchrec.KeyedJaggedTensor` that shares these tensors."""
        import torchrec

        return torchrec.KeyedJaggedTensor(*_arguments(self, Rows._tensors(self)))

    def to_dict(self, compute_offsets: bool = True) -> dict[str, JaggedTensor]:
        """A `JaggedTensor` for each key, whose offsets start at 0.

        Entries make their views when read. On a GPU the offsets of all keys take one launch: now,
        or with `compute_offsets=False` at the first call of any entry's `offsets()`.
        """
        keys = self._layout.keys
        if not keys:
            return {}
        entries: Iterable[JaggedTensor]
        if torch.compiler.is_compiling():
            entries = self._cut().plain_entries(compute_offsets)
        else:
            if self._split is None:
                self._split = self._cut()
            if compute_offsets:
                self._split.ask_for_offsets()
            entries = map(Entry, repeat(self._split), range(len(keys)))
        by_key = dict(zip(keys, entries, strict=False))
        if len(by_key) < len(keys):
            self._require_repeats_agree()
        return by_key

    def __getitem__(self, key: str) -> JaggedTensor:
        indices = self.index_per_key()
        if len(indices) < len(self._layout.keys):
            self._require_repeats_agree()
        return JaggedTensor(*self._sliced(indices[key], indices[key] + 1))

    def split(self, segments: Sequence[int]) -> list[KeyedJaggedTensor]:
        """Views of consecutive groups of this many keys. A part has no inverse indices."""
        stops, keys = (
            list(accumulate([whole_number("a segment", n) for n in segments])),
            len(self._layout.keys),
        )
        if stops and stops[-1] > keys:
            raise ValueError(f"the segments add up to {stops[-1]}, but there are {keys} keys")
        sizes = self.length_per_key()

        def part(start: int, stop: int) -> KeyedJaggedTensor:
            layout = self._layout.chosen(range(start, stop))
            values, weights, lengths = self._sliced(start, stop)
            cut = KeyedJaggedTensor(
                values=values,
                weights=weights,
                lengths=lengths,
                length_per_key=sizes[start:stop],
                **layout,
            )
            cut._repeats_agree = self._repeats_agree
            return cut

        spans = zip([0, *stops], stops, strict=False)
        return [self if stop - start == keys else part(start, stop) for start, stop in spans]

    def permute(
        self, indices: Sequence[int], indices_tensor: Tensor | None = None
    ) -> KeyedJaggedTensor:
        """A copy with the keys at these positions, which may repeat, and no inverse indices.

        `indices_tensor` is accepted as in TorchRec, and not needed.
        """
        order, keys = whole_numbers("indices", indices), len(self._layout.keys)
        if order and not 0 <= min(order) <= max(order) < keys:
            raise ValueError(f"indices must lie between 0 and {keys - 1}, the last key")
        flat = [self._values] if self._weights is None else [self._values, self._weights]
        sizes = self.sync().length_per_key()
        groups = [
            _ops.Segments([self.lengths()], self._layout.strides() if keys else []),
            _ops.Segments(flat, sizes),
        ]
        lengths, values, *weights = _ops.gather_segments(groups, order)
        permuted = KeyedJaggedTensor(
            values=values,
            weights=weights[0] if weights else None,
            lengths=lengths,
            length_per_key=[sizes[index] for index in order],
            **self._layout.chosen(order),
        )
        permuted._repeats_agree = self._repeats_agree or len(set(self._layout.keys)) == keys
        return permuted

    def to(
        self, device: Device, non_blocking: bool = False, dtype: torch.dtype | None = None
    ) -> KeyedJaggedTensor:
        """On `device`, and still synced. As in TorchRec, `dtype` applies to the weights alone."""
        moved = self._moved(device, non_blocking)
        if dtype is not None and moved._weights is not None:
            moved._weights = moved._weights.to(dtype)
        return moved

    def copy_(self, kjt: KeyedJaggedTensor, non_blocking: bool = False) -> Self:
        """Take the contents of a container with the same keys and shapes, in place."""
        theirs = kjt if isinstance(kjt, KeyedJaggedTensor) else self.from_torchrec(kjt)
        inverses = [x.inverse_indices_or_none() or (None, None) for x in (self, theirs)]
        if theirs.keys() != self.keys() or inverses[0][0] != inverses[1][0]:
            raise ValueError("copy_ needs the same keys, and inverse indices for the same keys")
        self._copy(theirs, non_blocking, inverse_indices=(inverses[0][1], inverses[1][1]))
        self._arrange(theirs._layout, self._inverse, theirs._length_per_key)
        return self

    def flatten_lengths(self) -> KeyedJaggedTensor:
        """Synced, with flat lengths and no offsets. Unlike TorchRec's, it keeps inverse indices."""
        tensors = self._values, self._weights, self.lengths(), None
        return KeyedJaggedTensor(*_arguments(self.sync(), tensors))

    def clear_storage(self) -> int:
        """Free the tensors' memory, under any views of it too, and return its size in bytes."""
        tensors = [x for x in Rows._tensors(self) if x is not None]
        size = sum(tensor.nbytes for tensor in tensors)
        self._hold_mapped(self, lambda tensor: tensor.new_empty(0))
        self._arrange(self._layout, self._inverse)
        for storage in (tensor.untyped_storage() for tensor in tensors):
            if storage.resizable():
                storage.resize_(0)
        return size

    if not TYPE_CHECKING:  # where it would make every attribute seem to exist

        def __getattr__(self, name: str) -> Any:
            raise _torchrec.missing(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyedJaggedTensor, _arguments(self, self._given_tensors())

    def __repr__(self) -> str:
        keys = self._layout.keys
        names = ", ".join([*map(repr, keys[:6]), *["..."] * (len(keys) > 6)])
        return f"<KeyedJaggedTensor: {len(keys)} keys [{names}], {self._summary()}>"

    def _cut(self) -> Split:
        tensors = (self._values, self._weights, self.lengths())
        return Split(*tensors, self.sync().length_per_key(), self._layout)

    def _tensors(self) -> tuple[Tensor | None, ...]:
        offsets = None if self._split is None else self._split.offsets
        inverse = None if self._inverse is None else self._inverse[1]
        return *super()._tensors(), inverse, None if offsets is None else offsets.whole

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Any:
        mapped = KeyedJaggedTensor.__new__(KeyedJaggedTensor)
        mapped._hold_mapped(self, function)
        inverse = None if self._inverse is None else (self._inverse[0], function(self._inverse[1]))
        mapped._arrange(self._layout, inverse, self._length_per_key)
        mapped._offset_per_key, mapped._repeats_agree = self._offset_per_key, self._repeats_agree
        return mapped

    @property
    def _inverse_indices(self) -> Tensor:
        """The leaf of that name in a pytree."""
        return self.inverse_indices()[1]

    def _leaves(self) -> dict[str, Tensor]:
        inverse = {} if self._inverse is None else {"inverse_indices": self._inverse[1]}
        return super()._leaves() | inverse

    def _context(self) -> tuple[Any, ...]:
        """Not `length_per_key`, which would give each batch a structure of its own."""
        return tuple(self._layout), None if self._inverse is None else tuple(self._inverse[0])

    @staticmethod
    def _rebuilt(leaves: dict[str, Any], context: tuple[Any, ...]) -> KeyedJaggedTensor:
        (layout, names), rebuilt = context, KeyedJaggedTensor.__new__(KeyedJaggedTensor)
        inverse = None if names is None else (list(names), leaves.pop("inverse_indices"))
        rebuilt._hold(**leaves)
        rebuilt._arrange(Layout(*layout), inverse)
        return rebuilt


register(KeyedJaggedTensor)


@torch.fx.wrap
def _from_jt_dict(jt_dict: Mapping[str, JaggedTensor]) -> KeyedJaggedTensor:
    joined = KeyedJaggedTensor(**_joining.of_entries(jt_dict)).sync()
    if joined.device().type == "cpu" and not torch.compiler.is_compiling():
        joined._require_true_sizes()  # where that needs no wait
    return joined


@torch.fx.wrap
def _concat(kjt_list: Sequence[KeyedJaggedTensor]) -> KeyedJaggedTensor:
    return KeyedJaggedTensor(**_joining.of_containers(kjt_list))


@torch.fx.wrap
def _empty_like(kjt: KeyedJaggedTensor, device: Device | None) -> KeyedJaggedTensor:
    if device is not None:
        return kjt._mapped(lambda tensor: torch.empty_like(tensor, device=device))
    rows = JaggedTensor.empty_like(kjt)
    tensors = rows.values(), rows.weights_or_none(), rows.lengths()
    if kjt.variable_stride_per_key():
        return KeyedJaggedTensor(
            [], *tensors, stride_per_key_per_rank=kjt.stride_per_key_per_rank()
        )
    return KeyedJaggedTensor([], *tensors, stride=kjt.stride())


@torch.fx.wrap
def _from_torchrec(keyed: Any) -> KeyedJaggedTensor:
    return KeyedJaggedTensor(*_arguments(keyed, Rows._tensors(keyed)))


def _arguments(keyed: Any, tensors: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """The constructor's, in order, from our container or from TorchRec's."""
    per_rank = keyed.stride_per_key_per_rank() if keyed.variable_stride_per_key() else None
    strides = (keyed.stride(), per_rank, None)
    caches = (keyed.length_per_key_or_none(), None, None, None, None)
    return keyed.keys(), *tensors, *strides, *caches, keyed.inverse_indices_or_none()
