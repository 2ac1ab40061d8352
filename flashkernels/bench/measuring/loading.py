"""Watches which files, packages and variables a worker uses, so that a change to any is noticed."""

import os
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from flashkernels.bench import provenance
from flashkernels.bench.measuring import native, variables
from flashkernels.bench.project import LIBRARY, Project
from flashkernels.bench.provenance import Provenance

# Of the library's harness and command line, only these decide what a row holds,
_DECIDING = ("bench/statistics.py", "bench/study.py", "bench/measuring/")
# except for these modules of measuring/, which arrange the work.
_ARRANGING = (
    *("__init__", "autotuning", "command", "config", "loading", "messages", "native", "needs"),
    *("profiling", "progress", "race", "rehearsal", "supervisor", "variables", "worker"),
)
_DEEPEST = 4  # C and CUDA sources are looked for so many folders deep
_TEMPORARY = ("tempfile.mkdtemp", "tempfile.mkstemp")
_EVENTS = native.EVENTS | {"open", *_TEMPORARY}
_EDITED = "edited while it ran"  # in place of a fingerprint, so that no file matches it


@cache
def packages_by_module() -> Mapping[str, Sequence[str]]:
    """It takes about a second, so a supervisor finds it once for all of its workers."""
    return metadata.packages_distributions()


class Loaded:
    """Every imported module counts, and in the `folders` every file that is read or is C or CUDA.

    Those are the project's own, and any that holds a function given with `add=`. Libraries and
    programs count wherever they lie. So does what the study has `declared`.

    Attributes:
        reads: To be switched on for the code whose variables should count.
    """

    def __init__(
        self,
        project: Project,
        packages: Mapping[str, Sequence[str]],
        folders: Iterable[Path],
        ignored: Iterable[Path],
        declared: Provenance,
        environment: Mapping[str, str],
    ) -> None:
        self._declared, self._environment = declared, environment
        self._project, self._packages, self._started = project, packages, time.time_ns()
        self._folders = [project.root, *(x for x in folders if x != x.parent)]
        self._ignored = [path.resolve() for path in ignored]
        self._installed = [Path(sysconfig.get_path("stdlib")).resolve()] + [
            folder
            for folder in (Path(entry).resolve() for entry in sys.path)
            if folder != project.root and any(folder.glob("*.dist-info"))
        ]
        self._found = Provenance({}, {"python": provenance.package_version("python")}, {})
        self._is_users_code = cache(self._is_of_no_package)
        self._native = native.Native(self._is_users_code)
        self.reads = variables.Reads(self._is_users_code)
        self._variables = set(variables.FOR_SPEED)
        self._seen: set[str] = {"__main__", "__mp_main__", "sitecustomize"}
        self._read = {str(x) for folder in self._folders for x in self._native_sources(folder)}
        self._written: set[str] = set()
        sys.addaudithook(self._audit)

    def note_failure(self, error: BaseException | None) -> None:
        """A method that lacked a module is measured again once that is installed."""
        while error is not None:
            if isinstance(error, ModuleNotFoundError) and (error.name or ".").isidentifier():
                self._found.versions[str(error.name)] = None
            error = error.__context__

    def so_far(self) -> Provenance:
        written = {Path(name).resolve() for name in list(self._written)}
        for path in {*self._new_modules(), *self._new_files()} - written:
            self._add(path, self._started)
        for path, used in self._native.files():
            is_left_out = not written.isdisjoint([path, *path.parents]) or _within(
                path, self._ignored
            )
            if self._is_users_code(str(path)) and not is_left_out:
                self._add(path, self._started if used is None else used)
        for path in written:  # such as a cache, which was read before it was written
            self._found.sources.pop(provenance.name_of(path, self._project), None)
        names = self._variables | variables.lasting(set(self.reads.names))
        values = {name: provenance.of_variable(name, self._environment) for name in sorted(names)}
        return self._declared | self._found._replace(variables=values)

    def _add(self, path: Path, used: int) -> None:
        """A file that has been in use since this time."""
        name = provenance.name_of(path, self._project)
        if name in self._found.sources or not (found := provenance.fingerprint(path)):
            return
        is_edited = used < path.stat().st_mtime_ns <= time.time_ns()
        self._found.sources[name] = _EDITED if is_edited else found
        if _is_code(path) and self._is_users_code(str(path)):
            code = path.read_bytes()
            self._variables |= variables.named_in(code)
            self._native.uses_cffi |= b"cffi" in code

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS:
            return
        if event in native.EVENTS:
            self._native.note(event, arguments)
        elif isinstance(arguments[0], str | os.PathLike):
            name = os.fsdecode(arguments[0])
            if event in _TEMPORARY or arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._written.add(name)
            elif name not in self._read:
                self._read.add(name)
                if name.endswith(native.SOURCES):
                    self._native.note_source(name)

    def _is_of_no_package(self, file: str) -> bool:
        path = Path(file).resolve()
        if path.is_relative_to(LIBRARY):
            return path.is_relative_to(LIBRARY / "_workflow")  # our own studies, in a wheel
        return not file.startswith("<") and not _within(path, self._installed)

    def _native_sources(self, folder: Path, depth: int = _DEEPEST) -> Iterator[Path]:
        for path in filter(self._is_users, folder.glob("*")):
            if path.suffix in native.SOURCES:
                yield path
            elif depth > 1 and path.is_dir() and not (path / "pyvenv.cfg").exists():
                yield from self._native_sources(path, depth - 1)

    def _new_modules(self) -> Iterator[Path]:
        """The files of those that belong to no installed package. Those that do give a version."""
        names = sys.modules.keys() - self._seen
        self._seen |= names
        tops = {name.partition(".")[0] for name in names}
        installed = {top for top in tops - {"flashkernels"} if self._is_installed(top)}
        for package in (x for top in installed for x in self._packages.get(top, ())):
            if version := provenance.package_version(package):
                self._found.versions[package] = version
        for name in names:
            path = None if name.partition(".")[0] in installed else _file_of(name)
            if path and self._counts(path):
                yield path

    def _is_installed(self, top: str) -> bool:
        path = _file_of(top)
        return top in self._packages if path is None else _within(path, self._installed)

    def _counts(self, module: Path) -> bool:
        if module.is_relative_to(LIBRARY) and not module.is_relative_to(LIBRARY / "_workflow"):
            name = module.relative_to(LIBRARY).as_posix()
            if name.startswith("bench/"):
                return name.startswith(_DECIDING) and module.stem not in _ARRANGING
            return "/" in name
        # A compiled module from elsewhere may be one that a peer has built. `Native` can tell.
        is_python = module.suffix == ".py" and not _within(module, self._installed)
        return is_python or self._is_users(module)

    def _new_files(self) -> Iterator[Path]:
        names, self._read = self._read, set()
        for path in (Path(name).resolve() for name in names if not name.endswith(".pyc")):
            if not path.is_relative_to(LIBRARY) and self._is_users(path) and path.is_file():
                yield path

    def _is_users(self, path: Path) -> bool:
        inside = [path.relative_to(x).parts for x in self._folders if path.is_relative_to(x)]
        is_visible = any(not _is_hidden(parts) for parts in inside)
        return is_visible and not _within(path, self._installed + self._ignored)


def _file_of(module: str) -> Path | None:
    """Read from its dictionary, since a lazy module would import something to answer."""
    name = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(name).resolve() if isinstance(name, str) else None


def _is_code(path: Path) -> bool:
    suffixes = {".py", ".sh", ".so", ".dylib", ".dll", *native.SOURCES}
    return not suffixes.isdisjoint(path.suffixes) or os.access(path, os.X_OK)


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _is_hidden(parts: Iterable[str]) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in parts)
