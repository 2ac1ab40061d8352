"""How a keyed container's rows divide among its keys."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from torch import Tensor

from flashkernels._runtime.options import whole_number


class Layout(NamedTuple):
    """`per_rank` is None for a fixed stride. Otherwise `stride` only reports the batch's size."""

    keys: tuple[str, ...]
    stride: int
    per_rank: tuple[tuple[int, ...], ...] | None

    def strides(self) -> list[int]:
        if self.per_rank is None:
            return [self.stride] * len(self.keys)
        return list(map(sum, self.per_rank))

    def bounds(self) -> list[int]:
        return [0, *accumulate(self.strides())]

    def chosen(self, order: Sequence[int]) -> dict[str, Any]:
        """The constructor's arguments for these keys."""
        per_rank = None if self.per_rank is None else [self.per_rank[i] for i in order]
        keys = [self.keys[i] for i in order]
        return {"keys": keys, "stride": self.stride, "stride_per_key_per_rank": per_rank}


def checked_layout(
    keys: Sequence[str], rows: int, stride: int | None, per_rank: Any, batch: int | None
) -> Layout:
    """`batch` is that of the inverse indices, if there are any."""
    if isinstance(keys, str) or not all(isinstance(key, str) for key in keys):
        raise ValueError("keys must be a list of strings")
    keys, stride = tuple(keys), None if stride is None else whole_number("stride", stride)
    if per_rank is None:
        share = rows // len(keys) if keys else 0
        if rows != len(keys) * (share if stride is None else stride):
            each = "equally" if stride is None else f"into a stride of {stride}"
            raise ValueError(f"{rows} lengths do not divide {each} among {len(keys)} keys")
        return Layout(keys, share if stride is None else stride, None)

    try:
        listed = per_rank.tolist() if isinstance(per_rank, Tensor) else per_rank
        per_rank = tuple(
            [tuple([whole_number("a stride", size) for size in ranks]) for ranks in listed]
        )
    except TypeError:
        raise ValueError(
            "stride_per_key_per_rank must have a list of strides for each key"
        ) from None
    if not keys and not rows:  # as from `empty_like`, which keeps the strides of its original
        return Layout(keys, stride or 0, per_rank)
    strides = [sum(ranks) for ranks in per_rank]
    if len(strides) != len(keys):
        raise ValueError(f"there are {len(keys)} keys, but strides for {len(strides)}")
    if sum(strides) != rows:
        raise ValueError(f"the strides add up to {sum(strides)}, but there are {rows} lengths")
    if stride is None:
        stride = max([0, *strides]) if batch is None else batch
    return Layout(keys, stride, per_rank)
