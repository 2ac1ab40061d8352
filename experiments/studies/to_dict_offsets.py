"""`to_dict` with and without offsets, ours and TorchRec's, then the reading of its entries."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from experiments.data.features import features
from experiments.harness.study import Case
from experiments.studies import _jagged
from experiments.studies._jagged import OURS, TORCHREC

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

    def assess(name: str, output: Any) -> dict[str, float]:
        _, (entries, _) = output
        found = [entry.values() for entry in entries.values()]
        expected = list(arguments["values"].split(arguments["length_per_key"]))
        if point.weighted:
            found += [entry.weights() for entry in entries.values()]
            expected += arguments["weights"].split(arguments["length_per_key"])
        strides = [sum(ranks) for ranks in arguments["stride_per_key_per_rank"] or ()]
        for key, lengths in zip(
            keys, arguments["lengths"].split(strides or point.batch), strict=True
        ):
            found.append(entries[key].lengths())
            expected.append(lengths)
            if key in wanted:
                found.append(entries[key].offsets())
                expected.append(torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]))
        call: Any = methods[name].call
        return _jagged.errors(found, expected) | _jagged.launches(call, device)

    rows = len(arguments["lengths"])
    return Case(list(methods.values()), assess, rows, 8 * rows)


def _read(entry: Any, weighted: bool) -> tuple[Tensor | None, ...]:
    return entry.values(), entry.lengths(), entry.offsets(), entry.weights() if weighted else None
