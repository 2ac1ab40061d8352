"""Makes a worker import the commit's code and not the working tree's, and checks that it did."""

import json
import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from flashkernels.bench.measuring import native
from flashkernels.bench.provenance import Provenance
from flashkernels.bench.study import StudyError
from flashkernels.bench.tracking.repository import Failure, Repository, Worktree

_COMPILED = re.compile(r".*\.(so(\.\d+)*|dylib|dll|pyd|o|a|cubin|fatbin)")
_PROGRAM_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # on Linux and on macOS
_LINKED_CODE = (
    "--link would lend every commit the same {path}, which is code, so no change to it would show. "
    "Make it at each commit, as with `--build make`, and link only data. If it is another's and "
    "never changes, copy it in that command"
)


def search_path(repository: Repository, tree: Worktree) -> list[Path]:
    """The worktree's counterpart of each folder of the repository that Python imports from."""
    folders = [Path(entry).resolve() for entry in sys.path]
    # An editable install may use an import hook, and add nothing to sys.path.
    for package in _installed_from(repository.top).values():
        for name in (package.read_text("top_level.txt") or "").split():
            if name.isidentifier() and (spec := find_spec(name)):
                places = spec.submodule_search_locations or filter(None, [spec.origin])
                folders += [Path(place).resolve().parent for place in places]
    if (repository.project / "flashkernels" / "__init__.py").exists():  # a clone of the library
        folders.append(repository.project)
    return [
        tree.counterpart(folder)
        for folder in dict.fromkeys(folders)
        if folder.is_relative_to(repository.top) and not _is_of_the_environment(folder)
    ]


def _is_of_the_environment(folder: Path) -> bool:
    """A virtual environment often lies inside the working tree."""
    return any(folder.is_relative_to(Path(x).resolve()) for x in (sys.prefix, sys.base_prefix))


@cache
def _installed_from(top: Path) -> dict[str, metadata.Distribution]:
    """The packages that pip or uv has installed from this directory or below, by name."""
    found = {}
    for package in metadata.distributions():
        url = urlsplit(json.loads(package.read_text("direct_url.json") or "{}").get("url", ""))
        if url.scheme == "file" and Path(url2pathname(url.path)).resolve().is_relative_to(top):
            found[package.name] = package
    return found


def require_no_binary(link: Path) -> None:
    """Before any build, which would write through the link into the working tree."""
    for path in filter(Path.is_file, [link, *link.rglob("*")]):
        if _COMPILED.fullmatch(path.name) or _is_program(path):
            raise StudyError(_LINKED_CODE.format(path=path))


def _is_program(path: Path) -> bool:
    if not os.access(path, os.R_OK | os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) in _PROGRAM_STARTS


def require_own_code(
    used: Provenance, repository: Repository, tree: Worktree, links: Sequence[Path]
) -> None:
    """Refuse a measurement that used the working tree's files, other than data that is linked."""
    if copies := sorted(used.versions.keys() & _installed_from(repository.top).keys()):
        raise StudyError(
            f"the study imports an installed copy of {copies[0]}, which would be the same at every "
            "commit. Install it with `pip install -e`, or put its folder on PYTHONPATH"
        )
    for name in used.sources:
        path = (tree.project / Path(name).expanduser()).resolve()
        is_linked = any(path.is_relative_to(link.resolve()) for link in links)
        if is_linked and path.suffix in (".py", ".sh", *native.SOURCES):
            raise StudyError(_LINKED_CODE.format(path=path))
        if path.is_relative_to(repository.top) and not (is_linked or path.is_relative_to(tree.top)):
            raise Failure(
                f"it used {path}, which is the working tree's and not the commit's. Name that file "
                "by a path relative to the study, or give it to --link if it is data"
            )
