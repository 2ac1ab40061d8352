"""A guard against calls that do not write their whole result.

To *spoil* a call's last result is to overwrite it with a value that no right result has. An honest
call then writes all of it anew. A result that is a view of an input is left alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from numbers import Number
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels.bench.measuring import arrays
from flashkernels.bench.measuring.arrays import MOST_ARRAYS, bits, checksum, overlaps
from flashkernels.bench.measuring.writes import USE_FRESH, Writes
from flashkernels.bench.study import Method, StudyError

_MOST_NUMBERS = 100_000  # of Python's own, in a result's lists


class Summary(NamedTuple):
    """Of a result."""

    checksums: list[bytes | str]
    spoilt: int  # its NaNs, and its integers that have the value with which those are spoilt
    is_whole: bool  # False if it has parts that cannot be read, or too many

    @staticmethod
    def of(output: Any) -> "Summary":
        rest, spoilt = arrays.parts_of(output), 0
        parts = list(islice(rest, MOST_ARRAYS))
        checksums: list[bytes | str] = []
        for part in parts:
            if arrays.is_array(part) and (memory := arrays.memory_of(part)) is not None:
                checksums.append(checksum(memory))
                # A flag or a byte has no value to spare.
                count = (
                    _count_spoilt(memory)
                    if memory.is_floating_point() or memory.itemsize > 2
                    else 0
                )
                spoilt += count if count > _by_chance(memory) else 0
            elif isinstance(part, Number | str | None):
                checksums.append(repr(part))
                spoilt += bool(part != part)
        is_whole = len(checksums) == len(parts)
        if further := list(islice(rest, _MOST_NUMBERS)):
            is_whole &= len(further) < _MOST_NUMBERS and set(map(type, further)) <= {int, float}
            checksums.append(repr(further) if is_whole else "")
        return Summary(checksums, spoilt, is_whole)


class Buffers:
    """The memory that the methods of a point read and write. None may have been called yet.

    Attributes:
        writes: Each method's, by its name.
    """

    def __init__(self, methods: Sequence[Method]) -> None:
        self._methods = {method.name: method for method in methods}
        self.writes = {method.name: Writes(method) for method in methods}
        self._known = [memory for own in self.writes.values() for memory in own.reached]
        self._traces: dict[str, list[arrays.Trace]] = {name: [] for name in self._methods}

    @property
    def written(self) -> list[Tensor]:
        return [memory for own in self.writes.values() for memory in own.written]

    def remember(self, name: str, output: Any, arguments: tuple[Any, ...]) -> None:
        """Where a method's first result lies, apart from views of its arguments, and gradients."""
        if not (method := self._methods[name]).guarded:
            return
        spared = [x.memory for x in arrays.reached_by(arguments) if x.memory is not None]
        reached = (x.array for x in arrays.reached_by(*method.variants.values()))
        leaves = (x for x in reached if isinstance(x, Tensor) and x.is_leaf)
        spared += [memory for _, memory in arrays.memories_of([x.grad for x in leaves])]
        own = [pair for pair in arrays.memories_of(output) if not overlaps(pair[1], spared)]
        self._traces[name] = [arrays.Trace(*pair) for pair in own]

    def require_input_kept(self, name: str, call: Callable[[], Any]) -> None:
        """As far as it changes arrays that are not its result, which spoiling will judge."""
        own, results = self.writes[name], self.kept_results(name)
        changes = [x for x in own.changes if not overlaps(x.memory, results)]
        others = [x for writes in self.writes.values() if writes is not own for x in writes.plain]
        is_given = self._methods[name].fresh is not None  # then its results differ by right
        own.require_unread(changes, lambda: Summary.of(call()), [] if is_given else others)

    @contextmanager
    def spoilt(self, name: str) -> Iterator[list[Any]]:
        """Around a later call, whose result goes into the list."""
        results = [x for x in self.kept_results(name) if not self._may_be_read(name, x)]
        # A call that reads its result would carry the spoilt value into all else that it writes.
        at_risk = self.writes[name].written if results else []
        at_risk = at_risk if arrays.are_small(at_risk) else []
        outputs: list[Any] = []
        with arrays.restored(at_risk, only_on_error=True), arrays.restored(results) as originals:
            with arrays.writing():
                for memory in results:  # but not its zeros, which may be a constant border
                    bits(memory).masked_fill_(bits(memory) != 0, _spoilt_bits(memory))
                # A new array may get the memory of an earlier result, which was right.
                gone = [x for x in self._traces[name] if x.memory(self._known) is None]
                _spoil([trace.allocate_again() for trace in gone])
            yield outputs
            returned = [memory for _, memory in arrays.memories_of(outputs)]
            for memory, original in zip(results, originals, strict=True):
                if overlaps(memory, returned):
                    self._require_rewritten(name, memory, original)
                    with arrays.writing():
                        original.copy_(memory)  # so that the new result is the one that stays

    def finds_more_buffers(self, name: str, call: Callable[[], Any]) -> bool:
        """Whether a result that was not spoilt, in case it is read, turns out to be written.

        Its last bits are flipped for one call, which does no harm to an input of floats.
        """
        own = self.writes[name]
        unsure = [
            memory
            for memory in self.kept_results(name)
            if memory.is_floating_point() and self._may_be_read(name, memory)
            if overlaps(memory, own.plain) or not overlaps(memory, self._known)
        ]
        if not unsure:
            return False
        with arrays.restored(unsure) as originals:
            flipped = [bits(original) ^ 1 for original in originals]
            with arrays.writing():
                for memory, entries in zip(unsure, flipped, strict=True):
                    bits(memory).copy_(entries)
            call()
            written = [x for x, y in zip(unsure, flipped, strict=True) if not bits(x).equal(y)]
        own.written += written
        own.buffers += written
        return bool(written)

    def kept_results(self, name: str) -> list[Tensor]:
        """The arrays of its first result that outlived it: buffers, caches or views of inputs."""
        found = (trace.memory(self._known) for trace in self._traces[name])
        return [memory for memory in found if memory is not None]

    def _may_be_read(self, name: str, memory: Tensor) -> bool:
        """A kept result may be an input or, beside new arrays, a constant such as a grid."""
        if any(overlaps(memory, own.buffers) for own in self.writes.values()):
            return False
        # The search may have found only some views of an input, so their whole storage counts.
        storage = memory.untyped_storage().data_ptr()
        return (
            overlaps(memory, self._known)
            or any(x.untyped_storage().data_ptr() == storage for x in self._known)
            or len(self.kept_results(name)) < len(self._traces[name])
        )

    def _require_rewritten(self, name: str, memory: Tensor, original: Tensor) -> None:
        left, size = _count_spoilt(memory), int(bits(original).count_nonzero())
        if left <= _count_spoilt(original) + _by_chance(memory):
            return
        if left < size:
            raise StudyError(
                f"{name} wrote only {size - left:,} of its result's {size:,} entries. Another "
                "method or an earlier call left the rest in its buffer: write them all each time"
            )
        if overlaps(memory, (change.memory for change in self.writes[name].changes)):
            raise self.writes[name].refusal(f"an array of shape {tuple(memory.shape)}")
        raise StudyError(
            f"{name} returned an array that it did not write, so it keeps its result from call to "
            f"call. If that is a view of its input, make the input beforehand. Else turn its cache "
            f"off, or {USE_FRESH}"
        )


def _spoil(memories: Sequence[Tensor]) -> None:
    for memory in memories:
        bits(memory).fill_(_spoilt_bits(memory))


def _spoilt_bits(memory: Tensor) -> int:
    """All ones are a NaN in every type of float. For integers it is a large negative number."""
    if memory.dtype == torch.bool:
        return 1
    return -1 if memory.is_floating_point() else torch.iinfo(bits(memory).dtype).min // 3


def _by_chance(memory: Tensor) -> int:
    """How many of an array's entries may have the spoilt value just because they are random."""
    expected = 0 if memory.is_floating_point() else memory.numel() / 256**memory.itemsize
    return int(4 * expected + 4) if expected > 1e-5 else 0


def _count_spoilt(memory: Tensor) -> int:
    if not memory.is_floating_point():
        return int((bits(memory) == _spoilt_bits(memory)).count_nonzero())
    is_clean = memory.itemsize > 1 and not memory.sum().isnan()  # which is quicker to tell
    return 0 if is_clean else int(memory.isnan().sum())
