"""Small replies from a kernel to the host."""

import threading
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray


class Mailbox:
    """Host memory that a kernel writes directly. Unlike a copy, it waits for no later kernel."""

    def __init__(self, size: int, on_gpu: bool) -> None:
        self.tensor = torch.zeros(size, dtype=torch.float32, device="cpu", pin_memory=on_gpu)
        self._values = self.tensor.numpy()
        self._written = torch.Event("cuda") if on_gpu else None  # or else in Triton's interpreter

    def clear(self) -> None:
        """For a kernel that writes only if it has something to report."""
        self._values.fill(0)

    def post(self) -> None:
        """Call this right after launching the kernel that writes."""
        if self._written is not None:
            self._written.record()

    def collect(self, count: int) -> NDArray[np.float32]:
        """A view, which the mailbox's next use overwrites."""
        if self._written is not None:
            self._written.synchronize()
        return self._values[:count]


def mailbox(device: int, size: int) -> Mailbox:
    """This thread's mailbox for at least `size` floats. Collect from it before the next use."""
    return _mailbox(threading.get_ident(), device, size.bit_length())


@lru_cache(maxsize=64)
def _mailbox(thread: int, device: int, log2_size: int) -> Mailbox:
    return Mailbox(1 << log2_size, device >= 0)
