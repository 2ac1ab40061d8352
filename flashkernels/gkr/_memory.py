"""Large new buffers."""

import math

import numpy as np
import torch
from torch import Tensor

_HUGE_WORDS, _LINE_WORDS = 1 << 23, 16


def new_words(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """An int32 tensor that is yet to be filled, and that starts on a cache line.

    From 32 MiB on, the host's memory is new from the system, and so is zero at no cost. NumPy asks
    Linux for huge pages, which torch does not, and the first write then takes a sixth as long.
    """
    count = math.prod(shape)
    if device.type != "cpu" or count < _HUGE_WORDS:
        return torch.empty(shape, dtype=torch.int32, device=device)
    words = np.zeros(count + _LINE_WORDS, np.int32)
    first = -words.ctypes.data // 4 % _LINE_WORDS
    return torch.from_numpy(words[first : first + count].reshape(shape))
