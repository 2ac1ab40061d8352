"""The arrays that a call can reach or has returned, and quick ways to look at their memory."""

import dataclasses
import gc
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from numbers import Number
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_MOST_OBJECTS, _MOST_ITEMS = 5000, 500  # that are looked at, in all and in one container
MOST_ARRAYS = 48  # of a result, or of those that a call reaches, that are watched
TINY = 16  # an array with fewer entries may be a counter or a constant
_GLIMPSED = 1024  # the entries of an array that stand for it
_COLUMNS = 1021  # of a checksum. A prime, so that rows of any usual length fall on different ones
_SMALL_BYTES = {"cpu": 64 << 20, "cuda": 4 << 30}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_TRANSPARENT = (
    list, tuple, dict, set, deque, partial, type(cache(len)),
    FunctionType, MethodType, BuiltinMethodType, CellType, SimpleNamespace,
)  # fmt: skip

writing = torch.inference_mode  # the one mode in which every kind of tensor can be written


class Reached(NamedTuple):
    """An array that a call refers to.

    It is *plain* if it lies in the caller's own variables. One that is not, such as a model's
    parameter or a library's workspace, is state that a call may change.
    """

    array: Any
    memory: Tensor | None  # as `memory_of` gives it
    is_plain: bool


def is_array(value: Any) -> bool:
    """Of torch, NumPy, CuPy, JAX or any other library that shares its arrays by DLPack."""
    return hasattr(type(value), "__dlpack__")


def memory_of(array: Any) -> Tensor | None:
    """A real tensor that shares an array's memory, or None if there is none that we may write."""
    is_numpys = isinstance(array, np.ndarray) and array.flags.writeable
    if isinstance(array, np.memmap) or hasattr(array, "block_until_ready"):  # a file, or JAX's
        return None
    try:
        if isinstance(array, Tensor):
            tensor = array.data  # whose writes autograd does not count as changes
        elif is_numpys or hasattr(array, "__cuda_array_interface__"):
            tensor = torch.as_tensor(array)
        else:
            return None
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        is_repeated = any(
            x > 1 and not y for x, y in zip(tensor.shape, tensor.stride(), strict=True)
        )
        return tensor if tensor.data_ptr() and not is_repeated and bits(tensor).numel() else None
    except (RuntimeError, TypeError, ValueError):  # such as a sparse tensor, or an array of text
        return None


def reached_by(*calls: Any) -> list[Reached]:
    """The arrays among `objects_of` them."""
    return [
        Reached(x, memory_of(x), is_plain and not getattr(x, "requires_grad", False))
        for x, is_plain in objects_of(*calls)
        if is_array(x)
    ]


def objects_of(*calls: Any) -> Iterator[tuple[Any, bool]]:
    """What they refer to, nearest first, and whether each is plain.

    The search goes through closures, arguments, containers and the global names that the caller's
    own code uses.
    """
    seen: set[int] = set()
    waiting = deque((call, True) for call in calls)
    while waiting and len(seen) < _MOST_OBJECTS:
        value, is_plain = waiting.popleft()
        if id(value) in seen or isinstance(value, type | ModuleType | CodeType | FrameType):
            continue
        seen.add(id(value))
        yield value, is_plain
        if is_array(value):
            continue
        is_plain &= isinstance(value, _TRANSPARENT) or (
            _is_the_callers(type(value).__module__) and not isinstance(value, torch.nn.Module)
        )
        if isinstance(value, FunctionType):
            inner: Sequence[Any] = _used_by(value)
        else:
            inner = value if type(value) in (list, tuple) else gc.get_referents(value)
        objects = (x for x in inner[: 2 * _MOST_ITEMS] if not isinstance(x, str | Number | None))
        waiting.extend((x, is_plain) for x in islice(objects, _MOST_ITEMS))


def _used_by(function: FunctionType) -> list[Any]:
    found = [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]
    if not _is_the_callers(function.__module__):
        return found
    names = list(_names_in(function.__code__))
    found += [function.__globals__.get(name) for name in names]
    for module in [x for x in found if isinstance(x, ModuleType) and _is_the_callers(x.__name__)]:
        found += map(vars(module).get, names)
    return found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_the_callers(module: str | None) -> bool:
    """A project's studies are, even where they were installed."""
    package = str(module).partition(".")[0]
    if package == "flashkernels" or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "experiments" or "-packages" not in path


def parts_of(output: Any) -> Iterator[Any]:
    """What a result holds, through any nesting of sequences, mappings and dataclasses."""
    if type(output) in (int, float):  # which is by far the quickest to tell
        yield output
        return
    if dataclasses.is_dataclass(output) and not isinstance(output, type):
        output = [getattr(output, field.name) for field in dataclasses.fields(output)]
    if isinstance(output, Mapping | list | tuple):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from parts_of(part)
    else:
        yield output


def memories_of(output: Any) -> list[tuple[Any, Tensor]]:
    """The first arrays of a result that have a `memory_of`, each with that."""
    pairs = ((x, memory_of(x)) for x in islice(parts_of(output), MOST_ARRAYS) if is_array(x))
    return [(array, memory) for array, memory in pairs if memory is not None]


def bits(memory: Tensor) -> Tensor:
    """As signed integers, which every operation takes, and among which a NaN equals itself."""
    return memory.view(_INTEGERS[memory.itemsize])


def overlaps(memory: Tensor, others: Iterable[Tensor]) -> bool:
    """Whether the addresses that it spans include some that one of the others spans."""
    start, end = memory.data_ptr(), _end(memory)
    return any(x.data_ptr() < end and start < _end(x) and x.device == memory.device for x in others)


def _end(memory: Tensor) -> int:
    steps = zip(memory.shape, memory.stride(), strict=True)
    return memory.data_ptr() + (1 + sum((x - 1) * y for x, y in steps)) * memory.itemsize


def checksum(memory: Tensor) -> bytes:
    """It changes with any entry, and with their order. It reads the array once."""
    flat = bits(memory).reshape(-1)
    whole = len(flat) // _COLUMNS * _COLUMNS
    sums = flat[:whole].view(-1, _COLUMNS).sum(0, dtype=flat.dtype)
    return torch.cat([sums, flat[whole:]]).cpu().numpy().tobytes()


def glimpsed_places(memory: Tensor) -> Tensor:
    """Scattered, and the same for every array of this size."""
    size = memory.numel()
    places = np.unique(np.random.default_rng(size).integers(size, size=min(4 * size, _GLIMPSED)))
    return torch.from_numpy(places).to(memory.device)


def glimpse(memory: Tensor) -> Tensor:
    """The bits at those places, on the host."""
    return bits(memory).take(glimpsed_places(memory)).cpu()


@contextmanager
def restored(memories: Sequence[Tensor], only_on_error: bool = False) -> Iterator[list[Tensor]]:
    """Gives copies of them, which are written back at the end."""
    originals = [memory.clone() for memory in memories]
    try:
        yield originals
        if only_on_error:
            memories = originals = []
    finally:
        with writing():
            for memory, original in zip(memories, originals, strict=True):
                memory.copy_(original)


def are_small(memories: Iterable[Tensor]) -> bool:
    """Whether they can be copied in some hundredths of a second."""
    return sum(x.nbytes / _SMALL_BYTES.get(x.device.type, 1) for x in memories) <= 1


class Trace:
    """Where a result's array lay. It keeps nothing alive, and so tells if something else did."""

    def __init__(self, array: Any, memory: Tensor) -> None:
        owner = array
        while isinstance(getattr(owner, "base", None), np.ndarray | Tensor):
            owner = owner.base
        if isinstance(owner, Tensor):
            owner = owner.untyped_storage()
        is_ours = isinstance(owner, torch.UntypedStorage | np.ndarray)
        self._owner = weakref.ref(owner) if is_ours else lambda: None
        self._is_numpys = isinstance(owner, np.ndarray)
        self._start, self._end = memory.data_ptr(), _end(memory)
        self.shape, self._strides = memory.shape, memory.stride()
        self._dtype, self._device = memory.dtype, memory.device

    def memory(self, known: list[Tensor]) -> Tensor | None:
        """If it is still there: with its own owner, or within one of the `known` arrays."""
        owner = self._owner()
        storages = [x.untyped_storage() for x in known if x.device == self._device]
        if isinstance(owner, np.ndarray) and owner.flags.writeable:
            storages.append(torch.from_numpy(owner.ravel("K").view(np.uint8)).untyped_storage())
        elif isinstance(owner, torch.UntypedStorage):
            storages.append(owner)
        for storage in storages:
            offset, rest = divmod(self._start - storage.data_ptr(), self._dtype.itemsize)
            if offset >= 0 and not rest and self._end <= storage.data_ptr() + storage.nbytes():
                empty = torch.empty(0, dtype=self._dtype, device=self._device)
                return empty.set_(storage, offset, self.shape, self._strides)
        return None

    def allocate_again(self) -> Tensor:
        """From the same allocator, which will most likely give it the block that the array had."""
        size = self.shape.numel()
        if self._is_numpys:
            block = np.ones(size * self._dtype.itemsize, np.uint8)
            return torch.from_numpy(block).view(self._dtype)
        return torch.empty(size, dtype=self._dtype, device=self._device)
