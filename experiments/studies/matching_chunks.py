"""Time and peak memory against the sizes of the chunks of voxels and of atoms."""

import ctypes
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import matching as peers
from experiments.harness.study import Call, Case, Method
from experiments.studies._matching import PUBLISHED, Oracle, benchmark, check_sizes, cost, ours


@dataclass
class Point:
    voxels: int
    atoms: int
    atom_chunk: int
    voxel_chunk: int

    def __post_init__(self) -> None:
        check_sizes(**vars(self))


def case(point: Point, seed: int, device: torch.device) -> Case:
    task = benchmark(point.voxels, point.atoms, PUBLISHED["rank"], seed, device)
    size, oracle = peers.Chunks(point.voxel_chunk, point.atom_chunk), Oracle(task)
    methods = [
        ours(task, query_chunk_size=size.voxels, dictionary_chunk_size=size.atoms),
        Method("torch max", partial(peers.chunked, task, peers.by_max, size)),
        peers.torchsim(task, [size]),
    ]

    def assess(name: str, indices: Tensor) -> dict[str, Any]:
        columns = oracle.errors(name, indices)
        if device.type == "cpu":
            (call,) = (method.call for method in methods if method.name == name)
            with suppress(OSError, AttributeError):  # it needs Linux and glibc
                columns["metric_resident_bytes"] = _resident_growth(
                    call if callable(call) else call[str(size)]
                )
        return columns

    return Case(methods, assess, *cost(task))


def _resident_growth(call: Call) -> int:
    """How far one more call raises the process's resident memory, at its peak."""

    def status(field: str) -> int:
        (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(kibibytes)

    ctypes.CDLL("libc.so.6").malloc_trim(
        0
    )  # or the call would reuse pages that are already counted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    call()
    return status("VmHWM") - before
