"""The torch operations of a call. On a GPU, the host's time for a small call is mostly theirs."""

from torch.utils._python_dispatch import TorchDispatchMode


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))

    @property
    def waits(self):
        """Those that make the host wait for a value, other than by a copy."""
        return [name for name in self.names if name in ("_local_scalar_dense", "nonzero")]
