"""`to_dict` with and without offsets, ours and TorchRec's, then the reading of its entries."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from experiments.data.features import features
from experiments.studies import _jagged
from experiments.studies._jagged import OURS, TORCHREC
from flashkernels.bench import Case

_READS = {"none": slice(0), "one": slice(-1, None), "all": slice(None)}


@dataclass
class Point:
    read: str
    strides: str
    weighted: bool
    batch: int
    keys: int

    def __post_init__(self) -> None:
        _jagged.check_sizes(self.keys, self.batch)
        if self.read not in _READS or self.strides not in ("fixed", "variable"):
            raise ValueError("read must be none, one or all, and strides fixed or variable")


def case(point: Point, seed: int, device: torch.device) -> Case:
    variable = point.strides == "variable"
    arguments = features(point.keys, point.batch, point.weighted, variable, seed, device)
    keys = arguments["keys"]
    wanted = keys[_READS[point.read]]

    def use(compute_offsets: bool, container: Any) -> Any:
        entries = container.to_dict(compute_offsets=compute_offsets)
        return entries, [_read(entries[key], point.weighted) for key in wanted]

    methods = {
        name: _jagged.on_fresh_containers(name, arguments, partial(use, flag))
        for library in (OURS, TORCHREC)
        for name, flag in ((library, True), (f"{library}, no offsets", False))
    }

    def expected(read: list[str]) -> list[Tensor]:
        """The values, lengths, offsets and any weights of each of these keys in turn."""
        sizes, per_rank = arguments["length_per_key"], arguments["stride_per_key_per_rank"]
        lengths = arguments["lengths"].split([sum(x) for x in per_rank or ()] or point.batch)
        values = arguments["values"].split(sizes)
        weights = arguments["weights"].split(sizes) if point.weighted else None
        found = []
        for index in map({key: index for index, key in enumerate(keys)}.__getitem__, read):
            offsets = torch.cat([lengths[index].new_zeros(1), lengths[index].cumsum(0)])
            found += [
                values[index],
                lengths[index],
                offsets,
                *([weights[index]] if weights else []),
            ]
        return found

    def assess(name: str, output: Any) -> dict[str, float]:
        """Every entry is checked, whether it was read or not."""
        entries, read = output
        found = [x for entry in entries.values() for x in (entry.values(), entry.lengths())]
        found += [entry.weights() for entry in entries.values() if point.weighted]
        whole, step = everything(), 3 + point.weighted
        right = [x for index, x in enumerate(whole) if index % step < 2]
        right += whole[3::step] if point.weighted else []
        found += [x for tensors in read for x in tensors if x is not None]
        return _jagged.errors(found, right + expected(wanted))

    everything, rows = cache(partial(expected, keys)), len(arguments["lengths"])
    task = _jagged.Task("to_dict", **arguments, argument=wanted)
    challenge = _jagged.challenge(task, partial(expected, wanted))
    return Case(list(methods.values()), assess, rows, 8 * rows, challenge=challenge)


def _read(entry: Any, weighted: bool) -> tuple[Tensor | None, ...]:
    return entry.values(), entry.lengths(), entry.offsets(), entry.weights() if weighted else None
