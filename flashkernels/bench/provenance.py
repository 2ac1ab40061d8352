"""Which files, packages and variables produced a result, and whether they are still the same."""

import ast
import hashlib
import json
import os
import platform
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from flashkernels.bench.project import LIBRARY, Project

_WITH_DOCSTRINGS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)

# The fingerprints of Python files, by the digest of their bytes. A job is given its parent's, or
# each would spend most of a second on parsing the same files.
KNOWN: dict[bytes, str] = {}


class Provenance(NamedTuple):
    """What a study had loaded when it measured a row.

    Attributes:
        sources: Each file's fingerprint. A name starts with "flashkernels/" in the library, and
            is otherwise relative to the project or, after "~/", to the home directory.
        versions: Each package's, or None for a module that was looked for and is not installed.
        variables: The fingerprint of each environment variable, or None for one that is not set.
    """

    sources: dict[str, str]
    versions: dict[str, str | None]
    variables: dict[str, str | None]

    @staticmethod
    def of(
        project: Project,
        files: Iterable[Path],
        names: Iterable[str],
        environment: Mapping[str, str],
    ) -> "Provenance":
        """Of these files, and of the variables with these names, as they are now."""
        sources = {name_of(path, project): fingerprint(path) or "unreadable" for path in files}
        return Provenance(sources, {}, {name: of_variable(name, environment) for name in names})

    @staticmethod
    def of_row(row: Mapping[str, Any]) -> "Provenance":
        texts = map(row.get, Provenance._fields)
        return Provenance(*(json.loads(x) if isinstance(x, str) else {} for x in texts))

    def __or__(self, other: "Provenance") -> "Provenance":
        return Provenance(
            self.sources | other.sources,
            self.versions | other.versions,
            self.variables | other.variables,
        )

    def covers(self, other: "Provenance") -> bool:
        """Whether it lists every file and variable that the other does."""
        has_files = self.sources.keys() >= other.sources.keys()
        return has_files and self.variables.keys() >= other.variables.keys()

    def columns(self, settings: Mapping[str, Any]) -> dict[str, str]:
        texts = {name: json.dumps(field, sort_keys=True) for name, field in self._asdict().items()}
        return texts | {"source_digest": short_hash([settings, self.sources])}

    def holds_in(self, environment: Mapping[str, str]) -> bool:
        """Whether its variables have the same values there.

        That decides whether to measure again. It makes no report stale, since the shell that draws
        a result need not be the one that measured it.
        """
        return all(of_variable(name, environment) == x for name, x in self.variables.items())

    def change(self, project: Project, on_this_machine: bool = True) -> str | None:
        """A clause on the first thing that is different now, or None if nothing is.

        A run from another machine is judged by the project's and the library's files alone.
        """
        if not self.sources:
            return "the code has changed since"
        for name, recorded in self.sources.items():
            is_outside = name.startswith(("../", "~/")) or Path(name).is_absolute()
            counts = on_this_machine or not is_outside
            if counts and fingerprint(_located(name, project)) != recorded:
                path = Path(name)
                folder = f"{path.parent.name}/" * (path.stem == "__init__")
                return f"{folder}{path.name} has changed since"
        for name, version in self.versions.items() if on_this_machine else ():
            if version is None and find_spec(name) is not None:
                return f"{name} has been installed since"
            if version is not None and package_version(name) != version:
                return f"{name} is no longer at version {version}"
        return None


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def name_of(path: Path, project: Project) -> str:
    if path.is_relative_to(project.root):  # in a checkout, so is the library
        return path.relative_to(project.root).as_posix()
    if path.is_relative_to(LIBRARY):
        return path.relative_to(LIBRARY.parent).as_posix()
    if _home() != _home().parent and _home() in set(path.parents) - set(project.root.parents):
        return f"~/{path.relative_to(_home()).as_posix()}"
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        path = Path(os.path.relpath(path, project.root))
    return path.as_posix()


def _home() -> Path:
    return Path(os.path.expanduser("~")).resolve()  # noqa: PTH111, as Path.home may raise


def _located(name: str, project: Project) -> Path:
    if name.startswith("~/"):
        return _home() / name[2:]
    return (LIBRARY.parent if name.startswith("flashkernels/") else project.root) / name


def of_variable(name: str, environment: Mapping[str, str]) -> str | None:
    """A hash, since the value may be a secret. A name with a * stands for all that it matches."""
    names = [x for x in environment if fnmatchcase(x, name)] if "*" in name else [name]
    values = {x: environment[x] for x in names if x in environment}
    return short_hash(values) if values else None


def fingerprint(path: Path) -> str | None:
    """Of a file's bytes or, for Python, of what it does. None if it cannot be read."""
    try:
        if path.suffix == ".py":
            return _of_python(path.read_bytes())
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except (OSError, SyntaxError, ValueError):
        return None


def _of_python(source: bytes) -> str:
    if (digest := hashlib.sha256(source).digest()) not in KNOWN:
        KNOWN[digest] = short_hash(_meaning(ast.parse(source)))
    return KNOWN[digest]


def _meaning(node: Any) -> Any:
    """A syntax tree without docstrings or annotations, in a form that every Python version gives.

    Nor does it have the import that defers them.
    An annotation that makes a Triton argument a `constexpr` stays.
    """
    if isinstance(node, list):
        return [_meaning(item) for item in node if getattr(item, "module", None) != "__future__"]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: value for name, value in ast.iter_fields(node) if value not in (None, [])}
    for name in ("annotation", "returns"):
        if name in fields and "constexpr" not in ast.dump(fields[name]):
            del fields[name]
    if isinstance(node, _WITH_DOCSTRINGS):
        fields["body"] = node.body[ast.get_docstring(node) is not None :]
    if isinstance(node, ast.JoinedStr):  # some versions add empty pieces
        fields["values"] = [piece for piece in node.values if getattr(piece, "value", None) != ""]
    return [type(node).__name__, {name: _meaning(value) for name, value in fields.items()}]


@cache
def package_version(name: str) -> str | None:
    """One that pip built from a directory or a repository can change under the same number."""
    if name == "python":
        return platform.python_version()
    try:
        package = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    if "archive_info" in (package.read_text("direct_url.json") or "archive_info"):
        return package.version
    return f"{package.version}+{short_hash(package.read_text('RECORD'))[:8]}"


def commit(project: Project) -> str | None:
    """That of the repository which holds the project, with "-dirty" if it has edits, or None.

    A repository that only lies around it, as one may around an installed package, does not count.
    """

    def git(*words: str) -> str:
        found = subprocess.check_output(
            ["git", *words], cwd=project.root, stderr=subprocess.DEVNULL
        )
        return found.decode(errors="replace").strip()

    with suppress(OSError, subprocess.CalledProcessError):
        if (project.root / ".git").exists() or git("ls-files", "conf/study"):
            return git("describe", "--always", "--dirty", "--abbrev=12", "--exclude=*")
    return None
