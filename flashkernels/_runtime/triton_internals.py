"""Every use of Triton's private API. tests/runtime fails if a release changes one of them."""

import hashlib
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import triton
from triton import knobs
from triton.runtime.cache import FileCacheManager

from flashkernels._runtime import build_tools

INTERPRETED: bool = knobs.runtime.interpret  # whether kernels run in NumPy, as in tests with no GPU
# The releases whose compiled kernels are known to take the arguments that `direct_launch` passes.
_KNOWN_RELEASES = ("3.6.", "3.7.", "3.8.", "3.9.")

# Takes the grid, the device's index, and the kernel's arguments with addresses for its tensors.
DirectLaunch = Callable[[tuple[int, int], int, tuple[Any, ...]], None]


def direct_launch(compiled: Any) -> DirectLaunch | None:
    """A way to launch again what an ordinary launch returned, if this release allows one."""
    if compiled is None or not triton.__version__.startswith(_KNOWN_RELEASES):
        return None
    run, function, metadata = compiled.run, compiled.function, compiled.packed_metadata
    current_stream = triton.runtime.driver.active.get_current_stream

    def launch(grid: tuple[int, int], device: int, arguments: tuple[Any, ...]) -> None:
        # The three Nones are for profilers: a description of the launch, and two hooks.
        run(*grid, 1, current_stream(device), function, metadata, None, None, None, *arguments)

    return launch


@contextmanager
def naming_missing_tools() -> Iterator[None]:
    """If Triton fails to build its C code, say what to install. A full cache needs no tools."""
    try:
        yield
    except Exception as error:
        modules = (x.f_globals.get("__name__") for x, _ in traceback.walk_tb(error.__traceback__))
        if "triton.runtime.build" in modules and (lack := build_tools.missing()):
            raise RuntimeError(
                f"flashkernels' GPU kernels cannot be built, since Triton needs {lack}"
            ) from error
        raise


@contextmanager
def tolerant_cache() -> Iterator[None]:
    """Compile with `_TolerantCache`, unless the user has chosen a cache manager."""
    if knobs.cache.manager_class is not None:
        yield
        return
    knobs.cache.manager_class = _TolerantCache
    try:
        yield
    finally:
        del knobs.cache.manager_class


class _TolerantCache(FileCacheManager):
    """Triton's cache of one kernel, for which a damaged file is a miss.

    Triton cannot compile without files. Where its folder takes none, they go to a temporary one.
    """

    def __new__(cls, key: str, **purpose: bool) -> Any:
        """Files to `dump` or to `override` with are the user's to edit, so get no checksums."""
        return FileCacheManager(key, **purpose) if purpose else super().__new__(cls)

    def __init__(self, key: str) -> None:
        try:
            super().__init__(key)
        except OSError:
            self._move_to_a_temporary_folder()

    def has_file(self, filename: str) -> bool:
        return _is_intact(Path(self.cache_dir, filename))

    def get_group(self, filename: str) -> dict[str, str] | None:
        group = super().get_group(filename)
        # Triton leaves out a file that has been deleted, and would then fail to find the binary.
        is_whole = group and any(name.endswith(".cubin") for name in group)
        return group if is_whole and all(_is_intact(Path(x)) for x in group.values()) else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        content = data if isinstance(data, bytes) else str(data).encode()
        try:
            return self._put_with_checksum(content, filename)
        except OSError:
            self._move_to_a_temporary_folder()
            return self._put_with_checksum(content, filename)

    def _put_with_checksum(self, content: bytes, filename: str) -> str:
        super().put(hashlib.sha256(content).digest(), f"{filename}.sha256")
        return super().put(content, filename)

    def _move_to_a_temporary_folder(self) -> None:
        self.cache_dir = tempfile.mkdtemp(dir=_temporary_folder().name)


def _is_intact(path: Path) -> bool:
    try:
        return hashlib.sha256(path.read_bytes()).digest() == Path(f"{path}.sha256").read_bytes()
    except OSError:
        return False


@cache
def _temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    """It is deleted when the process ends."""
    return tempfile.TemporaryDirectory(prefix="flashkernels-", ignore_cleanup_errors=True)
