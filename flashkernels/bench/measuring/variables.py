"""Finds the environment variables that a measurement depends on."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

# Libraries and compilers read these, so they count for every study. A * stands for any text.
FOR_SPEED = (
    *("*_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OMP_*", "GOMP_*", "KMP_AFFINITY"),
    *("KMP_BLOCKTIME", "MKL_CBWR", "MKL_DYNAMIC", "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE"),
    *("ATEN_CPU_CAPABILITY", "*_MAX_CPU_ISA", "NPY_DISABLE_CPU_FEATURES"),
    *("GLIBC_TUNABLES", "LD_PRELOAD", "MALLOC_*", "PYTHONMALLOC", "PYTHONOPTIMIZE"),
    *("NUMBA_BOUNDSCHECK", "NUMBA_CPU_*", "NUMBA_DISABLE_JIT", "NUMBA_OPT"),
    *("NUMBA_THREADING_LAYER", "TRITON_DEBUG", "TRITON_F32_DEFAULT", "TRITON_INTERPRET"),
    *("CUDA_LAUNCH_BLOCKING", "CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE"),
    *("PYTORCH_*ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
    *("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE", "TORCHINDUCTOR_MAX_AUTOTUNE*"),
    *("JAX_ENABLE_X64", "JAX_PLATFORMS", "XLA_FLAGS"),
)
# These differ from one shell or job to the next, so they count only where a study declares them.
_OF_THE_SESSION = (
    *("_", "PATH", "PWD", "OLDPWD", "SHELL", "SHLVL", "HOSTNAME", "TMPDIR", "VIRTUAL_ENV"),
    *("COLUMNS", "LINES", "DISPLAY", "*TERM", "TERM_*", "TMUX*", "SSH_*", "XDG_*", "SLURM_*"),
)
_READS_VARIABLES = re.compile(rb"environ|getenv|\A#!")
# $NAME in a script, or a string of capitals in a source or a binary.
_NAME = re.compile(rb"""\$\{?([A-Z][A-Z0-9_]+)|\b([A-Z][A-Z0-9_]+)["'\0]""")


def matching(patterns: Iterable[str], names: Iterable[str]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name, x) for x in patterns)}


def named_in(code: bytes) -> set[str]:
    """Those that a file of code may read. A name too many is harmless, since it is never set."""
    if not _READS_VARIABLES.search(code):
        return set()
    return lasting({(dollar or quoted).decode() for dollar, quoted in _NAME.findall(code)})


def lasting(names: set[str]) -> set[str]:
    return names - matching(_OF_THE_SESSION, names)


class Reads:
    """The names that users' code looks up in `os.environ`, however it spells or builds them."""

    def __init__(self, is_users: Callable[[str], bool]) -> None:
        self.names: set[str] = set()
        self._plain: Any = type(os.environ)
        plain, names = self._plain, self.names
        copying: set[str] = set()

        def is_asked_by_user() -> bool:
            frame: Any = sys._getframe(2)
            while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
                frame = frame.f_back
            return is_users(frame.f_code.co_filename)

        def look_up(environ: Any, name: str) -> str:
            if name in copying:
                copying.remove(name)
            elif name not in names and is_asked_by_user():
                names.add(name)
            return plain.__getitem__(environ, name)

        def list_all(environ: Any) -> Iterator[str]:
            """A copy, as for a subprocess, then looks up every variable, and depends on none."""
            if is_asked_by_user():
                copying.update(plain.__iter__(environ))
            return plain.__iter__(environ)

        self._watched = type("Watched", (plain,), {"__getitem__": look_up, "__iter__": list_all})

    @contextmanager
    def watching(self, is_on: bool = True) -> Iterator[None]:
        """While it is off, `os.environ` is Python's own, and a look-up costs nothing extra."""
        before, os.environ.__class__ = type(os.environ), self._watched if is_on else self._plain
        try:
            yield
        finally:
            os.environ.__class__ = before
