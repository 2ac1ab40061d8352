"""Where a result lives, and which back end computes it.

A call's *home* is the device on which the caller expects its result. It is computed there if a
back end runs there, and otherwise on the CPU.
"""

import math
import os
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from flashkernels._runtime.forks import cuda_is_usable, prepare_for_forks

Device = str | int | torch.device
CPU = torch.device("cpu")

_WITHOUT_FLOAT64 = ("mps",)
_NO_SWITCH = nullcontext()
_cached_import = cache(import_module)

prepare_for_forks()  # here, because every family imports this module


def home_device(device: Device | None, **inputs: object) -> torch.device:
    """The device of the result: `device`, else that of the tensors, else CUDA if there is one."""
    if device is not None:
        return _named_device(device)
    places = {x.device for x in inputs.values() if isinstance(x, Tensor)}
    if len(places) > 1:
        where = (f"{name} is on {x.device}" for name, x in inputs.items() if isinstance(x, Tensor))
        raise ValueError(f"{' and '.join(where)}: move them to one device, or pass device=")
    if places:
        return places.pop()
    return torch.device("cuda") if cuda_is_usable() else CPU


def _named_device(device: Device) -> torch.device:
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device {device!r} is not a torch device: {error}") from None
    if not is_present(named):
        forked = torch.cuda.is_available() and not cuda_is_usable()
        where = "in a forked process (start it with 'spawn')" if forked else "here"
        raise ValueError(f"device {device!r} is not available {where}: use device='cpu' or None")
    return named


def is_present(device: torch.device) -> bool:
    """False for a GPU that this process cannot use, such as one that a pickle names."""
    if device.type == "cuda":
        return cuda_is_usable() and (device.index or 0) < torch.cuda.device_count()
    return device.type != "mps" or torch.backends.mps.is_available()


@cache
def uses_triton(device: torch.device) -> bool:
    """Whether the Triton kernels serve `device`. They need the tensor cores of Ampere or later."""
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def has_back_end(device: torch.device) -> bool:
    return device.type == "cpu" or uses_triton(device)


def back_end(family: str, device: torch.device) -> Any:
    """The `gpu` or the `cpu` module of a family such as "kde", for a device that has one."""
    return _cached_import(f"flashkernels.{family}.{'gpu' if uses_triton(device) else 'cpu'}")


@cache
def compute_device(home: torch.device) -> torch.device:
    """`home` if a back end runs there, else the CPU, with one warning a device."""
    if has_back_end(home):
        return home
    warnings.warn(
        f"flashkernels computes on the CPU and copies results back to {home}: "
        "its GPU kernels need Triton and an NVIDIA GPU of compute capability 8.0 or more",
        RuntimeWarning,
        stacklevel=2,
    )
    return CPU


def float64_device(device: torch.device) -> torch.device:
    """`device`, or the CPU if it has no float64, as Apple's GPUs have none."""
    return CPU if device.type in _WITHOUT_FLOAT64 else device


def delivered(result: Tensor, home: torch.device) -> Tensor:
    """`result` at home, unless it is in double precision and that device has none."""
    if result.device == home:
        return result
    is_double = result.dtype in (torch.float64, torch.complex128)
    return result.to(float64_device(home) if is_double else home)


def on_device_of(tensor: Tensor) -> AbstractContextManager[object]:
    """Makes a tensor's GPU the current one, where kernels are launched."""
    index = tensor.get_device()
    is_elsewhere = index >= 0 and index != torch.cuda.current_device()
    return torch.cuda.device(index) if is_elsewhere else _NO_SWITCH


def require_memory(what: str, size: int, device: torch.device) -> None:
    """Refuse `size` bytes that exceed all of a device's memory, before an allocator sees them."""
    if size > 1 << 30 and size > (limit := _total_memory(device)):
        raise ValueError(
            f"{what} would take {size / 2**30:,.0f} GiB, and the limit is the "
            f"{limit / 2**30:,.0f} GiB of memory on {device}"
        )


def _total_memory(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "meta" or not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
