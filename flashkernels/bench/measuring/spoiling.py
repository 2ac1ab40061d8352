"""A guard against calls that do not write their whole result, or that change their input.

To *spoil* a call's last result is to overwrite it with a value that no right result has. An honest
call then writes all of it anew. A result that is a view of an input is left alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from numbers import Number
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels.bench.measuring import arrays
from flashkernels.bench.measuring.arrays import MOST_ARRAYS, TINY, bits, checksum, overlaps
from flashkernels.bench.study import Method, Refusal, StudyError

USE_FRESH = "give it a new argument for each call, as in fresh=lambda: x.clone()"
_CHANGED_SHARE = 1 / 8  # of an array. A call that changes less of it may only be keeping a log


class Summary(NamedTuple):
    """Of a result."""

    checksums: list[bytes | str]
    spoilt: int  # its NaNs, and its integers that have the value with which those are spoilt
    is_whole: bool  # False if it has parts that cannot be read, or too many

    @staticmethod
    def of(output: Any) -> "Summary":
        parts, spoilt = list(islice(arrays.parts_of(output), MOST_ARRAYS + 1)), 0
        checksums: list[bytes | str] = []
        for part in parts[:MOST_ARRAYS]:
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
        return Summary(checksums, spoilt, len(checksums) == len(parts))


@dataclass
class _Watched:
    """What is known of one method."""

    plain: list[tuple[Any, Tensor]]  # the caller's arrays that it reaches, each with its memory
    changed: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # with some of the places
    traces: list[arrays.Trace] = field(default_factory=list)  # of its first result


class Buffers:
    """The memory that the methods of a point read and write. None may have been called yet.

    Attributes:
        written: The caller's arrays that some method has written, and which are thus no inputs.
    """

    def __init__(self, methods: Sequence[Method]) -> None:
        self.written: list[Tensor] = []
        self._known: list[Tensor] = []
        self._of: dict[str, _Watched] = {}
        for method in methods:
            reached = arrays.reached_by(*method.variants.values(), method.fresh)
            plain = [(x, y) for x, y, is_plain in reached if is_plain and y is not None]
            self._known += [x.memory for x in reached if x.memory is not None]
            self._of[method.name] = _Watched(plain[:MOST_ARRAYS])

    @contextmanager
    def learning(self, name: str) -> Iterator[None]:
        """Around a method's first calls, to find which of the caller's arrays it writes."""
        own = self._of[name]
        before = [(arrays.glimpse(memory), _version(array)) for array, memory in own.plain]
        yield
        for (array, memory), (glimpse, version) in zip(own.plain, before, strict=True):
            differs = arrays.glimpse(memory) != glimpse
            if differs.any() or _version(array) != version:
                self.written.append(memory)
            if memory.numel() >= TINY and differs.float().mean() >= _CHANGED_SHARE:
                places = arrays.glimpsed_places(memory)[differs.to(memory.device)]
                own.changed.append((memory, places))

    def remember(self, name: str, output: Any, arguments: tuple[Any, ...]) -> None:
        """Where a method's first result lies, apart from any views of its own `arguments`."""
        given = [x.memory for x in arrays.reached_by(arguments) if x.memory is not None]
        own = [pair for pair in arrays.memories_of(output) if not overlaps(pair[1], given)]
        self._of[name].traces = [arrays.Trace(*pair) for pair in own]

    def has_changed_any(self, name: str) -> bool:
        return bool(self._of[name].changed)

    @contextmanager
    def spoilt(self, name: str) -> Iterator[list[Any]]:
        """Around a later call, whose result goes into the list."""
        own, kept = self._of[name], self._kept_results(name)
        results = [memory for memory in kept if not self._is_input(memory)]
        scratch = [x for x in own.changed if not overlaps(x[0], kept)]
        outputs: list[Any] = []
        with arrays.restored(results) as earlier, arrays.restored([x for x, _ in scratch]) as usual:
            with arrays.writing():
                for memory, places in scratch:
                    _disturb(memory, places)
                # A new array may get the memory of an earlier result, which was right.
                gone = [x for x in own.traces if x.memory(self._known) is None]
                _spoil([*results, *(trace.allocate_again() for trace in gone)])
            yield outputs
            returned = [memory for _, memory in arrays.memories_of(outputs)]
            for memory, original in zip(results, earlier, strict=True):
                if overlaps(memory, returned):
                    self._require_rewritten(name, memory, original)
                    with arrays.writing():
                        original.copy_(memory)  # so that the new result is the one that stays
            for (memory, _), original in zip(scratch, usual, strict=True):
                if _is_still_disturbed(memory, original):
                    raise _in_place(name, memory)

    def writes_a_seeming_view(self, name: str, call: Callable[[], Any]) -> bool:
        """Whether a result that seems to be a view of an input is a buffer that was right already.

        Its last bits are flipped for one call, which does no harm to an input of floats.
        """
        plain = [memory for _, memory in self._of[name].plain if memory.is_floating_point()]
        views = [x for x in self._kept_results(name) if self._is_input(x) and overlaps(x, plain)]
        with arrays.restored(views) as originals:
            flipped = [bits(original) ^ 1 for original in originals]
            with arrays.writing():
                for memory, entries in zip(views, flipped, strict=True):
                    bits(memory).copy_(entries)
            if views:
                call()
            written = [x for x, y in zip(views, flipped, strict=True) if not bits(x).equal(y)]
        self.written += written
        return bool(written)

    def _kept_results(self, name: str) -> list[Tensor]:
        """The arrays of its first result that outlived it: buffers, caches or views of inputs."""
        found = (trace.memory(self._known) for trace in self._of[name].traces)
        return [memory for memory in found if memory is not None]

    def _is_input(self, memory: Tensor) -> bool:
        """The search may have found only some views of an input, so their whole storage counts."""
        storage = memory.untyped_storage().data_ptr()
        is_known = overlaps(memory, self._known) or any(
            x.untyped_storage().data_ptr() == storage for x in self._known
        )
        return is_known and not overlaps(memory, self.written)

    def _require_rewritten(self, name: str, memory: Tensor, original: Tensor) -> None:
        left, size = _count_spoilt(memory), memory.numel()
        if left <= _count_spoilt(original) + _by_chance(memory):
            return
        if left < size:
            raise StudyError(
                f"{name} wrote only {size - left:,} of its result's {size:,} entries. Another "
                "method or an earlier call left the rest in its buffer: write them all each time"
            )
        if overlaps(memory, (changed for changed, _ in self._of[name].changed)):
            raise _in_place(name, memory)
        raise StudyError(
            f"{name} returned an array that it did not write, so it keeps its result from call to "
            f"call. Turn its cache off, or {USE_FRESH}"
        )


def _in_place(name: str, memory: Tensor) -> Refusal:
    return Refusal(
        f"{name} reads and changes in place an array of shape {tuple(memory.shape)}, so later "
        f"calls do not get the input that the first one got. Instead, {USE_FRESH}"
    )


def _version(array: Any) -> int:
    """The count of torch's own writes, which tells of one that leaves every entry as it was."""
    return array._version if isinstance(array, Tensor) and not array.is_inference() else 0


def _spoil(memories: Sequence[Tensor]) -> None:
    for memory in memories:
        bits(memory).fill_(_spoilt_bits(memory))


def _spoilt_bits(memory: Tensor) -> int:
    """All ones are a NaN in every type of float. For integers it is a large negative number."""
    if memory.dtype == torch.bool:
        return 1
    return -1 if memory.is_floating_point() else torch.iinfo(bits(memory).dtype).min // 3


def _by_chance(memory: Tensor) -> int:
    """More entries than random integers would have with the spoilt value."""
    expected = 0 if memory.is_floating_point() else memory.numel() / 256**memory.itemsize
    return int(4 * expected + 4) if expected > 1e-5 else 0


def _count_spoilt(memory: Tensor) -> int:
    if not memory.is_floating_point():
        return int((bits(memory) == _spoilt_bits(memory)).count_nonzero())
    is_clean = memory.itemsize > 1 and not memory.sum().isnan()  # which is quicker to tell
    return 0 if is_clean else int(memory.isnan().sum())


def _disturb(memory: Tensor, places: Tensor) -> None:
    """Integers may be indices, so they get a value that the array holds already."""
    value = (
        _spoilt_bits(memory) if memory.is_floating_point() else int(bits(memory).take(places[0]))
    )
    bits(memory).put_(places, bits(memory).new_full(places.shape, value))


def _is_still_disturbed(memory: Tensor, original: Tensor) -> bool:
    """A workspace is written before it is read, and so ends as it did before."""
    if memory.is_floating_point():
        return _count_spoilt(memory) > _count_spoilt(original)
    return checksum(memory) != checksum(original)
