"""PyKeOps, imported by one process at a time."""

import fcntl
from functools import cache
from pathlib import Path
from typing import Any


@cache
def lazy_tensor() -> Any:
    """Its first import on a machine compiles a library, and takes no lock while it does."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        from pykeops.torch import LazyTensor
    return LazyTensor
