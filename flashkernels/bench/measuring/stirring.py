"""A guard against calls that return a copy of a result that they have kept.

To *stir* the inputs is to scale their entries for a moment. An honest call then gives another
result. Since a few functions do not depend on that, a second method must show that this one does.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from numbers import Number, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels.bench.measuring import arrays
from flashkernels.bench.measuring.spoiling import Buffers, Summary
from flashkernels.bench.measuring.writes import USE_FRESH
from flashkernels.bench.study import Method, StudyError


class Stirred(NamedTuple):
    """A method that has been sampled."""

    method: Method
    call: Callable[[], Any]
    first: Summary  # of its first result
    is_quick: bool  # whether one more call costs next to nothing


class _Part(NamedTuple):
    """Of a result."""

    checksum: bytes | str
    values: Tensor  # a glimpse of them, in float64


class _Holdings(NamedTuple):
    """The data that a method reaches, apart from results and from what some method writes."""

    plain: dict[Any, list[Tensor]]  # the caller's arrays, by their content
    has_more: bool  # whether there is other data, which cannot be stirred


def keepers(stirred: Sequence[Stirred], buffers: Buffers) -> Iterator[tuple[str, StudyError]]:
    """The quick methods of whose result some part stays as it was, each with what to tell of it."""
    stirred = [x for x in stirred if x.method.guarded and x.first.is_whole and not x.first.spoilt]
    if len(stirred) < 2 or not any(x.is_quick for x in stirred):
        return
    inputs, unprepared = _shared_inputs(stirred, buffers.written)
    suspects = [x for x in stirred if x.is_quick and x.method.name in unprepared]
    results = [memory for x in stirred for memory in buffers.kept_results(x.method.name)]
    touched = [*inputs, *buffers.written, *results]
    if not suspects or not arrays.are_small(touched):
        return
    with arrays.restored(touched):
        with arrays.writing():
            for memory in inputs:
                memory.mul_(_factors(memory))
        found = {x.method.name: _parts_of(x.call) for x in suspects}
        unmoved = {x.method.name: _unmoved(x.first, found[x.method.name]) for x in suspects}
        if not any(unmoved.values()):
            return
        others = [x for x in stirred if not unmoved.get(x.method.name)] or stirred
        witness = min(others, key=lambda x: not x.is_quick)
        moved = _parts_of(witness.call)
    with arrays.restored(touched):
        other, usual = witness.method.name, _parts_of(witness.call)
    for name, places in unmoved.items():
        if len(found[name]) == len(usual) == len(moved) and any(
            _agree(found[name][i], usual[i]) and not _agree(moved[i], usual[i]) for i in places
        ):
            yield name, StudyError(
                f"{name} gave the same result when its inputs were changed, and {other} did "
                f"not, so it keeps its result between calls. Turn its cache off, or {USE_FRESH}"
            )  # fmt: skip


def _shared_inputs(
    stirred: Sequence[Stirred], written: Sequence[Tensor]
) -> tuple[list[Tensor], set[str]]:
    """The caller's arrays of floats whose content several methods have, and the methods to suspect.

    A method that has data of its own too is not one, since it may have made that from the inputs.
    """
    results = {checksum for x in stirred for checksum in x.first.checksums}
    holdings = {x.method.name: _holdings(x.method, results, written) for x in stirred}
    holders = Counter(content for own in holdings.values() for content in own.plain)
    inputs: list[Tensor] = []
    unprepared = set()
    for name, (plain, has_more) in holdings.items():
        shared = [x for content in plain if holders[content] > 1 for x in plain[content]]
        floats = [x for x in shared if x.is_floating_point() and x.itemsize > 1]
        for memory in floats:
            if not arrays.overlaps(memory, inputs):
                inputs.append(memory)
        own = (x for content in plain if holders[content] == 1 for x in plain[content])
        if floats and not has_more and all(x.numel() < arrays.TINY for x in own):
            unprepared.add(name)
    return inputs, unprepared


def _holdings(method: Method, results: set[bytes | str], written: Sequence[Tensor]) -> _Holdings:
    """As they are now, with whatever its calls have prepared."""
    calls = (*method.variants.values(), method.fresh)
    reached = [x for x in arrays.reached_by(*calls) if len(x.array.shape)]
    if len(reached) > arrays.MOST_ARRAYS:
        return _Holdings({}, has_more=True)
    plain: dict[Any, list[Tensor]] = {}
    has_more = any(_is_data(x) for x, _ in arrays.objects_of(*calls))
    for array, memory, is_plain in reached:
        is_data = math.prod(array.shape) >= arrays.TINY
        if memory is None or not arrays.are_small([memory]):
            has_more |= is_data
        elif (
            not arrays.overlaps(memory, written) and (own := arrays.checksum(memory)) not in results
        ):
            has_more |= is_data and not is_plain
            if is_plain:
                plain.setdefault((memory.shape, memory.dtype, own), []).append(memory)
    return _Holdings(plain, has_more)


def _is_data(value: Any) -> bool:
    """Whether it holds many numbers without being an array, as a list or bytes can."""
    if isinstance(value, list | tuple):
        return len(value) >= arrays.TINY and isinstance(value[0], Number | list | tuple)
    with suppress(TypeError, ValueError, BufferError):
        return not arrays.is_array(value) and memoryview(value).nbytes >= 4 * arrays.TINY
    return False


def _factors(memory: Tensor) -> Tensor:
    """From a half to 1, for each place along the first axis and the last. Signs and ranges stay."""
    generator = torch.Generator().manual_seed(0)
    rows, columns = (
        torch.rand(size, generator=generator, device="cpu").mul_(0.29).add_(0.71).to(memory)
        for size in (memory.shape[0], memory.shape[-1])
    )
    return rows.view(-1, *[1] * (memory.ndim - 1)) * columns


def _parts_of(call: Callable[[], Any]) -> list[_Part]:
    """Of its result. It has none if it refuses the stirred inputs, which it must have looked at."""
    try:
        output = call()
    except Exception:
        return []
    parts = islice(arrays.parts_of(output), arrays.MOST_ARRAYS)
    return list(map(_Part, Summary.of(output).checksums, map(_values_of, parts)))


def _values_of(part: Any) -> Tensor:
    if arrays.is_array(part) and (memory := arrays.memory_of(part)) is not None:
        return arrays.glimpse(memory).view(memory.dtype).double()
    return torch.tensor([float(part)] if isinstance(part, Real) else [], device="cpu").double()


def _unmoved(first: Summary, parts: Sequence[_Part]) -> list[int]:
    pairs = enumerate(zip(first.checksums, parts, strict=False))
    return [place for place, (before, now) in pairs if before == now.checksum and len(now.values)]


def _agree(first: _Part, second: _Part) -> bool:
    """Apart from rounding, even that of 16 bits."""
    x, y = (part.values.nan_to_num(0, 0, 0) for part in (first, second))
    return x.shape == y.shape and bool((x - y).norm() <= 0.01 * y.norm())
