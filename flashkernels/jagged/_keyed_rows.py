"""What a keyed container knows of its keys: their rows, their sizes, and whether those agree."""

from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from flashkernels.jagged import reference
from flashkernels.jagged._entries import Split
from flashkernels.jagged._layout import Layout
from flashkernels.jagged._rows import Rows, require_beside, whole_numbers

Inverse = tuple[list[str], Tensor]


class KeyedRows(Rows):
    """Each key's number of values is counted when first needed, and kept."""

    def _arrange(self, layout: Layout, inverse: Inverse | None, sizes: Any = None) -> None:
        self._layout, self._inverse = layout, inverse
        self._length_per_key = None if sizes is None else whole_numbers("length_per_key", sizes)
        self._offset_per_key: list[int] | None = None
        self._index_per_key: dict[str, int] | None = None
        self._bounds: list[int] | None = None
        self._split: Split | None = None
        self._repeats_agree = False  # whether a key is known to have the same rows in each place

    def keys(self) -> list[str]:
        return list(self._layout.keys)

    def stride(self) -> int:
        """The batch size. With variable strides, that of the inverse indices, or the largest."""
        return self._layout.stride

    def stride_per_key(self) -> list[int]:
        return self._layout.strides()

    def stride_per_key_per_rank(self) -> list[list[int]]:
        """Empty for a fixed stride."""
        return [list(ranks) for ranks in self._layout.per_rank or ()]

    def variable_stride_per_key(self) -> bool:
        return self._layout.per_rank is not None

    def lengths_offset_per_key(self) -> list[int]:
        """0, then where each key's rows end."""
        if self._bounds is None:
            self._bounds = self._layout.bounds()
        return self._bounds

    def index_per_key(self) -> dict[str, int]:
        if self._index_per_key is None:
            self._index_per_key = {key: index for index, key in enumerate(self._layout.keys)}
        return self._index_per_key

    def inverse_indices(self) -> Inverse:
        if self._inverse is None:
            raise ValueError("there are no inverse indices: use inverse_indices_or_none()")
        return self._inverse

    def inverse_indices_or_none(self) -> Inverse | None:
        return self._inverse

    def length_per_key(self) -> list[int]:
        """Each key's number of values. Waits for the device unless the container is synced."""
        if self._length_per_key is None:
            self._length_per_key = self._counted()
        return self._length_per_key

    def length_per_key_or_none(self) -> list[int] | None:
        return self._length_per_key

    def offset_per_key(self) -> list[int]:
        """0, then where each key's values end. Every cut of the values passes this check."""
        if self._offset_per_key is None:
            sizes, total = self.length_per_key(), self._values.shape[0]
            if torch.compiler.is_compiling():  # where the sizes may be symbols
                return [0, *accumulate(sizes)]
            if min(sizes, default=0) < 0:
                raise ValueError(f"a key's lengths add up to {min(sizes)}")
            if sum(sizes) != total:
                raise ValueError(
                    f"the lengths add up to {sum(sizes)}, but there are {total} values"
                )
            self._offset_per_key = [0, *accumulate(sizes)]
        return self._offset_per_key

    def offset_per_key_or_none(self) -> list[int] | None:
        return self._offset_per_key

    def sync(self) -> Self:
        """Fetch each key's number of values, so that nothing later waits for the device."""
        self.offset_per_key()
        return self

    def unsync(self) -> Self:
        self._arrange(self._layout, self._inverse)
        return self

    def validate(self) -> Self:
        super().validate()
        self._require_true_sizes()
        if self._inverse is not None and self._inverse[1].numel():
            names, indices = self._inverse
            require_beside(self._values, "inverse_indices", indices)
            strides = dict(zip(self._layout.keys, self.stride_per_key(), strict=True))
            for name, least, most in zip(
                names, *(x.tolist() for x in indices.aminmax(dim=1)), strict=True
            ):
                if name in strides and not 0 <= least <= most < strides[name]:
                    raise ValueError(
                        f"an inverse index of {name!r} is outside its {strides[name]} rows"
                    )
        return self

    def _counted(self) -> list[int]:
        """Each key's number of values. The same transfer tells whether the rows are in order."""
        layout, lengths, offsets = self._layout, self.lengths(), self.offsets_or_none()
        if not lengths.shape[0]:
            return [0] * len(layout.keys)
        if lengths.is_meta:  # which has no contents, so the values are shared out as TorchRec does
            share, spare = divmod(self._values.shape[0], len(layout.keys))
            return [share + spare] + [share] * (len(layout.keys) - 1)
        if layout.per_rank is None:
            sizes = lengths.reshape(len(layout.keys), layout.stride).sum(1)
        else:
            sizes = reference.offsets(lengths, torch.int64)[layout.bounds()].diff()
        starts = [] if offsets is None else [offsets[:1]]
        found = torch.cat([sizes, lengths.amin(0, keepdim=True), *starts]).tolist()
        shortest, *start = found[len(layout.keys) :]
        self._require(shortest >= 0, sum(start) == 0)
        return found[: len(layout.keys)]

    def _require_true_sizes(self) -> None:
        claimed, counted = self._length_per_key, self._counted()
        for key, given, found in zip(self._layout.keys, claimed or counted, counted, strict=True):
            if given != found:
                raise ValueError(
                    f"length_per_key has {given} for {key!r}, whose lengths add up to {found}"
                )

    def _require_repeats_agree(self) -> None:
        """A look-up by key shows one of the key's places, and must not hide another's rows."""
        if self._repeats_agree:
            return
        last_places = self.index_per_key()
        for place, key in enumerate(self._layout.keys):
            if (last := last_places[key]) == place:
                continue
            pairs = zip(self._sliced(place, place + 1), self._sliced(last, last + 1), strict=True)
            if not all(x is None or y is None or _same(x, y) for x, y in pairs):
                raise ValueError(
                    f"the key {key!r} has different rows in the places {place} and {last}, so a "
                    "look-up by key would lose some: give them different keys"
                )
        self._repeats_agree = True

    def _sliced(self, start: int, stop: int) -> tuple[Tensor, Tensor | None, Tensor]:
        """The values, weights and lengths of these keys."""
        ends, bounds = self.offset_per_key(), self.lengths_offset_per_key()
        own = slice(ends[start], ends[stop])
        weights = None if self._weights is None else self._weights[own]
        return self._values[own], weights, self.lengths()[bounds[start] : bounds[stop]]


def _same(x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and bool(((x == y) | (x.isnan() & y.isnan())).all())
