"""Which of its caller's data a method writes, and a guard against one that changes its input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

from flashkernels.bench.measuring import arrays
from flashkernels.bench.measuring.arrays import MOST_ARRAYS, TINY, bits, checksum
from flashkernels.bench.study import Method, Refusal

USE_FRESH = (
    "give it a new argument for each call, with fresh=x.clone or fresh=x.copy. A function that is "
    "given with add= must leave its task as it is, and compute its result anew"
)
_CHANGED_SHARE = 1 / 8  # of an array. A call that changes less of it may only be keeping a log
_LONGEST_SEQUENCE = 1 << 22  # whose order is watched


class Change(NamedTuple):
    """A plain array of which a call has changed much."""

    memory: Tensor
    places: Tensor  # those among the glimpsed ones that changed


class Writes:
    """Of one method, which has not been called yet.

    Attributes:
        reached: The memory of all the arrays that it refers to.
        plain: That of the first few which lie in its caller's own variables.
        written: Those that its first calls wrote, as far as can be told.
        buffers: The written ones that are no state, and so may be spoilt.
        changes: The plain ones that they changed much.
    """

    def __init__(self, method: Method) -> None:
        self._name, self._calls = method.name, (*method.variants.values(), method.fresh)
        found = arrays.reached_by(*self._calls) if method.guarded else []
        self._tensors = [(x, y) for x, y, _ in found if isinstance(x, Tensor) and y is not None]
        self.reached = [x.memory for x in found if x.memory is not None]
        self.plain = [x.memory for x in found if x.is_plain and x.memory is not None][:MOST_ARRAYS]
        self._sequences = _sequences_of(self._calls) if method.guarded else []
        self.written: list[Tensor] = []
        self.buffers: list[Tensor] = []
        self.changes: list[Change] = []

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Around the method's first calls."""
        glimpses = [arrays.glimpse(memory) for memory in self.plain]
        versions = [_version(tensor) for tensor, _ in self._tensors]
        orders = [_order_of(sequence) for sequence in self._sequences]
        yield
        pairs = zip(self._tensors, versions, strict=True)
        self.written = [memory for (tensor, memory), before in pairs if _version(tensor) != before]
        for memory, before in zip(self.plain, glimpses, strict=True):
            differs = arrays.glimpse(memory) != before
            if differs.any() and not any(memory is x for x in self.written):
                self.written.append(memory)
            if memory.numel() >= TINY and differs.float().mean() >= _CHANGED_SHARE:
                places = arrays.glimpsed_places(memory)[differs.to(memory.device)]
                self.changes.append(Change(memory, places))
        self.buffers = [x for x in self.written if arrays.overlaps(x, self.plain)]
        for sequence, (items, start) in zip(self._sequences, orders, strict=True):
            if (now := _order_of(sequence))[0] == items and now[1] != start:
                raise self.refusal(f"a {type(sequence).__name__} of {len(sequence):,} items")

    def require_unread(
        self, changes: Sequence[Change], call: Callable[[], Any], others: Sequence[Tensor]
    ) -> None:
        """Refuse a method whose next call depends on these changes, unless they are its own state.

        A workspace is written before it is read, so it ends the same whatever it held. State, such
        as a momentum, ends differently each time. `others` is what the other methods reach, and
        `call` gives a summary of the method's result.
        """
        if not changes or not arrays.are_small(self.written):
            return
        with arrays.restored(self.written):
            before, result = [checksum(memory) for memory, _ in changes], call()
            steady = [x for x, y in zip(changes, before, strict=True) if checksum(x.memory) == y]
            with arrays.writing():
                for memory, places in steady:  # by a value that it holds, which is safe as an index
                    bits(memory).put_(places, bits(memory).max().expand(len(places)))
            is_repeatable = call() == result
            for change, usual in zip(changes, before, strict=True):
                is_steady = any(change is x for x in steady)
                is_shared = not is_repeatable and arrays.overlaps(change.memory, others)
                if (is_steady or is_shared) and checksum(change.memory) != usual:
                    raise self.refusal(f"an array of shape {tuple(change.memory.shape)}")

    def refusal(self, what: str) -> Refusal:
        return Refusal(
            f"{self._name} reads and changes in place {what}, so later calls do not get the input "
            f"that the first one got. Make that input again, and {USE_FRESH}"
        )


def _version(tensor: Tensor) -> int:
    """The count of torch's own writes, which tells of one that leaves every entry as it was."""
    return 0 if tensor.is_inference() else tensor._version


def _sequences_of(calls: Sequence[Any]) -> list[Any]:
    """The caller's lists and tables, which a call could sort."""
    found = (x for x, is_plain in arrays.objects_of(*calls) if is_plain)
    sequences = (x for x in found if isinstance(x, list | pd.Series | pd.DataFrame))
    return [x for x in sequences if TINY <= len(x) <= _LONGEST_SEQUENCE][:MOST_ARRAYS]


def _order_of(sequence: Any) -> tuple[int, list[int]]:
    """A number for its items in any order, and one for each of the first."""
    if isinstance(sequence, list):
        return sum(map(id, sequence)), list(map(id, sequence[:TINY]))
    try:
        rows = pd.util.hash_pandas_object(sequence, index=False).to_numpy()
    except TypeError:  # its cells cannot be hashed
        return 0, []
    return int(rows.sum()), rows[:TINY].tolist()
