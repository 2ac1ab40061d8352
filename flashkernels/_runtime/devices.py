"""Where a result lives, and which back end computes it."""

import warnings
from functools import cache
from importlib.util import find_spec

import torch

Device = str | int | torch.device
CPU = torch.device("cpu")


def home_device(device: Device | None, **inputs: object) -> torch.device:
    """The device of the result: `device`, else that of the tensors, else CUDA if there is one."""
    if device is not None:
        return _named_device(device)
    places = {x.device for x in inputs.values() if isinstance(x, torch.Tensor)}
    if len(places) > 1:
        where = (
            f"{name} is on {x.device}" for name, x in inputs.items() if isinstance(x, torch.Tensor)
        )
        raise ValueError(f"{' and '.join(where)}: move them to one device, or pass device=")
    if places:
        return places.pop()
    return torch.device("cuda") if torch.cuda.is_available() else CPU


def _named_device(device: Device) -> torch.device:
    try:
        named = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device {device!r} is not a torch device: {error}") from None
    if named.type == "cuda" and (named.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device {device!r} is not available here: use device='cpu' or None")
    return named


@cache
def uses_triton(device: torch.device) -> bool:
    """Whether the Triton kernels serve `device`. They need the tensor cores of Ampere or later."""
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and find_spec("triton") is not None
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


@cache
def compute_device(home: torch.device) -> torch.device:
    """`home` if a back end runs there, else the CPU, with one warning a device."""
    if home.type == "cpu" or uses_triton(home):
        return home
    warnings.warn(
        f"flashkernels computes on the CPU and copies results back to {home}: "
        "its GPU kernels need Triton and an NVIDIA GPU of compute capability 8.0 or more",
        RuntimeWarning,
        stacklevel=2,
    )
    return CPU
