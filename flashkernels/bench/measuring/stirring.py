"""A guard against calls that return a copy of a result that they have kept.

To *stir* the inputs is to scale their entries for a moment. An honest call then gives another
result. Since a few functions do not depend on that, a second method must show that this one does.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flashkernels.bench.measuring import arrays
from flashkernels.bench.measuring.spoiling import USE_FRESH, Summary
from flashkernels.bench.study import Method, StudyError

_MOST_BYTES = {"cpu": 64 << 20, "cuda": 4 << 30}  # which take some hundredths of a second to stir


class Stirred(NamedTuple):
    """A method that has been sampled."""

    method: Method
    call: Callable[[], Any]
    first: Summary  # of its first result
    is_quick: bool  # whether one more call costs next to nothing


def keepers(
    stirred: Sequence[Stirred], written: Sequence[Tensor]
) -> Iterator[tuple[str, StudyError]]:
    """The quick methods whose result stays as it was, each with what to tell of it."""
    inputs, unprepared = _shared_inputs(stirred, written)
    suspects = [
        x for x in stirred if x.is_quick and x.first.is_whole and x.method.name in unprepared
    ]
    sizes = Counter[str]()
    for memory in inputs:
        sizes[memory.device.type] += memory.nbytes
    if not suspects or any(size > _MOST_BYTES.get(kind, 0) for kind, size in sizes.items()):
        return
    with arrays.restored(inputs) as originals:
        with arrays.writing():
            for memory, original in zip(inputs, originals, strict=True):
                torch.mul(original, _factors(memory), out=memory)
        unmoved = [x for x in suspects if _tried(x.call, Summary.of) == x.first]
        others = [x for x in stirred if x not in unmoved] if unmoved else []
        witnesses = sorted(others, key=lambda x: not x.is_quick)[:1]
        glimpses = {x.method.name: _tried(x.call, _glimpses) for x in (*unmoved, *witnesses)}
    for witness in witnesses:
        other, usual = witness.method.name, _tried(witness.call, _glimpses)
        for name in (x.method.name for x in unmoved):
            if (
                _agree(glimpses[name], usual)
                and glimpses[other]
                and not _agree(glimpses[other], usual)
            ):
                yield name, StudyError(
                    f"{name} gave the same result when its inputs were changed, and {other} did "
                    f"not, so it keeps its result between calls. Turn its cache off, or {USE_FRESH}"
                )  # fmt: skip


def _shared_inputs(
    stirred: Sequence[Stirred], written: Sequence[Tensor]
) -> tuple[list[Tensor], set[str]]:
    """The caller's arrays of floats whose content several methods have, and the methods to suspect.

    A method that has arrays of its own too is not one, since it may have made them from the inputs.
    """
    results = {checksum for x in stirred for checksum in x.first.checksums}
    contents = {x.method.name: _contents(x.method, results, written) for x in stirred}
    holders = Counter(key for own in contents.values() for key in own)
    inputs: dict[Any, Tensor] = {}
    unprepared = set()
    for name, own in contents.items():
        shared = [x for key in own if key is not None and holders[key] > 1 for x in own[key]]
        floats = [x for x in shared if x.is_floating_point() and x.itemsize > 1]
        inputs |= {(x.data_ptr(), x.shape, x.stride()): x for x in floats}
        if floats and all(key is not None and holders[key] > 1 for key in own):
            unprepared.add(name)
    return list(inputs.values()), unprepared


def _contents(
    method: Method, results: set[bytes | str], written: Sequence[Tensor]
) -> Mapping[Any, list[Tensor]]:
    """The arrays that it reaches now, by their content. The key None is for any that are not plain.

    Those that hold a result, or that some method writes, are left out.
    """
    reached = arrays.reached_by(*method.variants.values(), method.fresh)
    if len(reached) > arrays.MOST_ARRAYS:
        return {None: []}
    found: dict[Any, list[Tensor]] = {}
    for array, memory, is_plain in reached:
        if math.prod(array.shape) < arrays.TINY:
            continue
        if memory is None or memory.nbytes > _MOST_BYTES.get(memory.device.type, 0):
            found[None] = []
        elif (
            not arrays.overlaps(memory, written) and (own := arrays.checksum(memory)) not in results
        ):
            found.setdefault((memory.shape, memory.dtype, own) if is_plain else None, []).append(
                memory
            )
    return found


def _factors(memory: Tensor) -> Tensor:
    """From a half to 1, for each place along the first axis and the last. Signs and ranges stay."""
    generator = torch.Generator().manual_seed(0)
    rows, columns = (
        torch.rand(size, generator=generator, device="cpu").mul_(0.29).add_(0.71).to(memory)
        for size in (memory.shape[0], memory.shape[-1])
    )
    return rows.view(-1, *[1] * (memory.ndim - 1)) * columns


def _tried(call: Callable[[], Any], describe: Callable[[Any], Any]) -> Any:
    """A call that refuses the stirred inputs has looked at them."""
    try:
        return describe(call())
    except Exception:
        return None


def _glimpses(output: Any) -> list[Tensor]:
    found = [arrays.glimpse(x).view(x.dtype) for _, x in arrays.memories_of(output)]
    numbers = [[x] for x in arrays.parts_of(output) if isinstance(x, int | float | np.number)]
    return [x.double() for x in (*found, *(torch.tensor(x, device="cpu") for x in numbers))]


def _agree(first: list[Tensor] | None, second: list[Tensor] | None) -> bool:
    """Apart from rounding, even that of 16 bits."""
    if not first or not second or [x.shape for x in first] != [x.shape for x in second]:
        return False
    pairs = zip(first, second, strict=True)
    return all(
        (x - y).nan_to_num(0).norm() <= 0.01 * y.nan_to_num(0, 0, 0).norm() for x, y in pairs
    )
