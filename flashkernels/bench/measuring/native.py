"""Finds the compiled libraries that users' code loads, and the programs that it runs."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

# A compiler reads these, where Python cannot see it.
SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".cubin")
# Python's audit events that `Native.note` takes.
EVENTS = frozenset({"ctypes.dlopen", "import", "os.system", "os.posix_spawn", "subprocess.Popen"})
# The operating system's and the GPU's own, which differ between a cluster's nodes.
_SYSTEM = (
    *("/bin/", "/sbin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/sbin/", "/usr/lib", "/System/"),
    *("/usr/local/cuda", "/usr/local/nvidia/", "/dev/", "/proc/", "/sys/", "/.singularity.d/"),
)
_MAPS = Path("/proc/self/maps")


class _Command(NamedTuple):
    words: tuple[str, ...]
    directory: Path
    search_path: str | None


class Native:
    """What an installed package loads or runs for itself is left out: its version stands for it.

    Attributes:
        uses_cffi: Set it if users' code does, since cffi raises no audit event.
    """

    def __init__(self, is_users: Callable[[str], bool]) -> None:
        self.uses_cffi, self._is_users = False, is_users
        self._libraries: dict[str, int] = {}  # with the time of their first use, as are commands
        self._commands: dict[_Command, int] = {}
        self._of_packages = {str(path) for path, _ in _mapped_libraries()}
        self._sources: set[str] = set()
        self._outputs: set[Path] = set()
        self._resolved: set[_Command] = set()

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        """One of `EVENTS`. The files are looked for later, off the clock."""
        if event in ("ctypes.dlopen", "import"):
            name = arguments[event == "import"]  # only a compiled module's import names a file
            if name and (name := os.fsdecode(name)) not in self._libraries:
                name = str(Path(name).absolute()) if os.sep in name else name
                if self._is_asked_by_user():
                    self._libraries.setdefault(name, time.time_ns())
                else:
                    self._of_packages.add(name)
            return
        words, directory, environment = arguments[0], None, None
        if event == "subprocess.Popen":
            program, words, directory, environment = arguments
            words = [program, *words[1:]] if isinstance(words, list) else words
        elif event == "os.posix_spawn":
            words = [arguments[0], *arguments[1][1:]]
        words = ["sh", "-c", words] if isinstance(words, str | bytes) else words
        search_path = environment.get("PATH") if environment else None
        directory = Path(os.fsdecode(directory or ".")).absolute()
        command = _Command(tuple(map(os.fsdecode, words)), directory, search_path)
        if command not in self._commands and self._is_asked_by_user():
            self._commands[command] = time.time_ns()

    def note_source(self, name: str) -> None:
        """One that was opened, as `torch.utils.cpp_extension.load` does."""
        if name not in self._sources and self._is_asked_by_user():
            self._sources.add(name)

    def files(self) -> Iterator[tuple[Path, int | None]]:
        """Each with the time of its first use, if that is known: a study may build it first."""
        found = [*self._loaded(), *self._run(), *((Path(x), None) for x in list(self._sources))]
        for path, used in ((path.resolve(), used) for path, used in found):
            if not str(path).startswith(_SYSTEM) and path != Path(sys.executable).resolve():
                yield path, used

    def _loaded(self) -> Iterator[tuple[Path, int]]:
        libraries = dict(self._libraries)
        yield from ((Path(name), used) for name, used in libraries.items() if os.sep in name)
        if not self.uses_cffi and all(self._is_a_packages(name) for name in libraries):
            return
        # Linux also lists those that were found by name, and those that a library is linked to.
        others = {Path(name).resolve() for name in list(self._of_packages)}
        for path, is_replaced in _mapped_libraries():
            if path not in others:
                yield path, 0 if is_replaced else time.time_ns()

    def _is_a_packages(self, library: str) -> bool:
        return os.sep in library and not self._is_users(library)

    def _run(self) -> Iterator[tuple[Path, int]]:
        """Each program, and the files among its arguments, such as a script, but for its output."""
        commands = {x: used for x, used in list(self._commands.items()) if x not in self._resolved}
        self._resolved.update(commands)
        for command, used in commands.items():
            words = list(command.words)
            if words[1:2] == ["-c"] and len(words) > 2:
                with suppress(ValueError):
                    words[2:3] = shlex.split(words[2])
            for place, word in enumerate(words):
                if (path := _file_named(word, command, is_program=place == 0)) is None:
                    continue
                if place and path.stat().st_mtime_ns > used - 10**7:  # files' clocks lag by a tick
                    self._outputs.add(path)
                if not place or path not in self._outputs:
                    yield path, used

    def _is_asked_by_user(self) -> bool:
        frame: Any = sys._getframe(3)  # past the audit hook
        while frame.f_back and _is_go_between(frame):
            frame = frame.f_back
        return self._is_users(frame.f_code.co_filename)


def _is_go_between(frame: FrameType) -> bool:
    """The standard library and the loaders of torch and NumPy act for their callers."""
    module = str(frame.f_globals.get("__name__"))
    is_loader = frame.f_code.co_name == "load_library" or "cpp_extension" in module
    return is_loader or module.partition(".")[0] in sys.stdlib_module_names


def _file_named(word: str, command: _Command, is_program: bool) -> Path | None:
    here = command.directory / word
    found = None if os.sep in word else shutil.which(word, path=command.search_path)
    names = (found, here) if is_program else (here, found)
    # Path.is_file would raise for a word that is too long to be a name.
    return next((Path(x) for x in names if x and os.path.isfile(x)), None)  # noqa: PTH113


def _mapped_libraries() -> set[tuple[Path, bool]]:
    """The files whose code this process can run, and whether each has been replaced since."""
    lines = os.fsdecode(_MAPS.read_bytes()).splitlines() if _MAPS.exists() else []
    entries = (line.split(maxsplit=5) for line in lines)
    names = {x[5] for x in entries if len(x) == 6 and "x" in x[1] and x[5].startswith("/")}
    return {(Path(x.removesuffix(" (deleted)")), x.endswith(" (deleted)")) for x in names}
