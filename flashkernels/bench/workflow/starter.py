"""Writes a new project: the files under `example/`, and the bundled project's general ones."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from flashkernels.bench.project import Project
from flashkernels.bench.study import StudyError

_EXAMPLE = Path(__file__).with_name("example")
_BORROWED = ("Snakefile", "profiles/default/config.yaml", "conf/scale/*.yaml")
_PACKAGES = ("experiments", "experiments/studies", "plots", "plots/studies")


def write_project(directory: Path) -> None:
    """It overwrites nothing."""
    if directory.exists() and not directory.is_dir():
        raise StudyError(f"{directory} is not a directory")
    ours = Project.bundled().root
    found = [(_EXAMPLE, path) for path in _EXAMPLE.rglob("*.*") if "__pycache__" not in path.parts]
    found += [(ours, path) for pattern in _BORROWED for path in ours.glob(pattern)]
    contents = {directory / path.relative_to(home): path.read_bytes() for home, path in found}
    contents |= {directory / package / "__init__.py": b"" for package in _PACKAGES}
    if taken := [path for path in contents if path.exists()]:
        raise StudyError(
            f"{min(taken)} exists already, so nothing was written: name a new directory"
        )
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise StudyError(f"cannot write {error.filename}: {error.strerror}") from None


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels init", description="Write a small project for a kernel of your own."
    )
    parser.add_argument("directory", metavar="DIR", type=Path)
    directory = parser.parse_args(words).directory
    write_project(directory)
    command = shlex.join(["flashkernels", "reproduce", str(directory), "--scale", "smoke"])
    print(f"Wrote a project in {directory}. Its README.md says what is where. Next:\n  {command}")
    return 0
