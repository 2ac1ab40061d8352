"""PyKeOps, imported by one process at a time."""

from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock


@cache
def lazy_tensor() -> Any:
    """Its first import on a machine compiles a library, and takes no lock while it does."""
    with FileLock(Path.home() / ".cache" / "keops.lock"):  # beside that library's folder
        from pykeops.torch import LazyTensor
    return LazyTensor
