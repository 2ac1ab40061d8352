"""The torch operations of a call. On a GPU, the host's time for a small call is mostly theirs."""

import sys

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class Operations(TorchDispatchMode):
    """`in_sweeps` counts those that a sweep makes for itself, which differ by back end."""

    def __init__(self, in_sweeps=True):
        super().__init__()
        self.names, self._in_sweeps = [], in_sweeps
        self.most_floats = 0  # in a result that is no view

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if self._in_sweeps or not _is_in_a_sweep():
            self.names.append(function.overloadpacket.__name__)
        if isinstance(result, Tensor) and result.is_floating_point() and not function.is_view:
            self.most_floats = max(self.most_floats, result.numel())
        return result

    @property
    def waits(self):
        """Those that make the host wait for a value, other than by a copy."""
        return [name for name in self.names if name in ("_local_scalar_dense", "nonzero")]


def _is_in_a_sweep():
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "sweep":
        frame = frame.f_back
    return frame is not None
