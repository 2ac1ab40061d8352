"""Which files and packages produced a result, and whether they are still the same."""

import ast
import hashlib
import json
import platform
import subprocess
from collections.abc import Mapping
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
        sources: Each file's fingerprint. A name starts with "flashkernels/" in the library, is
            relative in the project, and is absolute elsewhere.
        versions: Each package's, or None for a module that was looked for and is not installed.
    """

    sources: dict[str, str]
    versions: dict[str, str | None]

    @staticmethod
    def of_row(row: Mapping[str, Any]) -> "Provenance":
        return Provenance(json.loads(row["sources"]), json.loads(row["versions"]))

    def columns(self, settings: Mapping[str, Any]) -> dict[str, str]:
        sources, versions = (json.dumps(field, sort_keys=True) for field in self)
        digest = short_hash([settings, self.sources])
        return {"sources": sources, "versions": versions, "source_digest": digest}

    def change(self, project: Project, on_this_machine: bool = True) -> str | None:
        """A clause on the first thing that is different now, or None if nothing is.

        A run from another machine is judged by the project's and the library's files alone.
        """
        if not self.sources:
            return "the code has changed since"
        for name, recorded in self.sources.items():
            counts = on_this_machine or not Path(name).is_absolute()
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
    return (path.relative_to(LIBRARY.parent) if path.is_relative_to(LIBRARY) else path).as_posix()


def _located(name: str, project: Project) -> Path:
    return (LIBRARY.parent if name.startswith("flashkernels/") else project.root) / name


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
    """The project's commit, with "-dirty" if it has edits, or None outside a checkout."""
    if not (project.root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        found = subprocess.check_output(command, cwd=project.root, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        return None
    return found.decode().strip()
