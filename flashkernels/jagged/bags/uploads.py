"""Small tables of numbers on a device, which a CUDA graph may come to hold by their addresses."""

import threading
from collections import OrderedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.devices import back_end

_MOST_KEPT = 64
_recent: OrderedDict[tuple[object, ...], Tensor] = OrderedDict()
_lock = threading.Lock()
_in_graphs: dict[int, Tensor] = {}  # never freed, since nothing tells when a graph is


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def require_warmed_up(device: torch.device) -> None:
    """Before a copy from the host, which a graph cannot hold."""
    if is_capturing(device):
        raise RuntimeError(
            "before a CUDA graph captures embedding bags, run the same calls once outside it, "
            "on a batch with the same keys and strides"
        )


def held(*tensors: Tensor) -> None:
    """For tensors that a launch is about to read, and that were made before any capture."""
    if is_capturing(tensors[0].device):
        _in_graphs.update((id(x), x) for x in tensors)


def uploaded(numbers: NDArray[np.int64], like: Tensor) -> Tensor:
    """With no wait for the device. Nothing may write to it."""
    if not like.is_cuda:
        return torch.from_numpy(numbers)
    name = numbers.tobytes(), numbers.shape, like.device
    with _lock:
        if (found := _recent.pop(name, None)) is None:
            require_warmed_up(like.device)
            found = back_end("jagged", like.device).upload(torch.from_numpy(numbers), like)
        _recent[name] = found
        if len(_recent) > _MOST_KEPT:
            _recent.popitem(last=False)
    held(found)
    return found
